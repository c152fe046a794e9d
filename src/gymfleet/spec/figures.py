"""How numbers are written for people, in the terminal, in reports and in a job's status."""

import math
from collections.abc import Callable, Iterable, Sequence

_NAMES_SHOWN = 3
Estimate = tuple[float | None, Sequence[float] | None]
"""A value and its interval."""


def number(value: float | None) -> str:
    """A number with four significant digits, or a dash for None."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def alike(column: Iterable[float | None]) -> Callable[[float | None], str]:
    """Returns a function that writes each number of the column with the same decimals.

    The largest gets four significant digits. The smallest gets two, if two decimals can show those.
    """
    powers = [math.floor(math.log10(abs(value))) for value in column if value and math.isfinite(value)] or [0]
    decimals = max(0, 3 - max(powers), min(1 - min(powers), 2))
    form = f"z,.{decimals}f" if -5 < max(powers) < 15 else ".3e"
    return lambda value: "-" if value is None else format(value, form)


def percent(rate: float | None) -> str:
    """A rate as a percentage, which is never rounded to 0.0% or 100.0%."""
    if rate is None:
        return "-"
    return f"{min(max(rate, 0.001), 0.999) if 1e-12 < rate < 1 - 1e-12 else abs(rate):.1%}"


def span(interval: Sequence[float] | None, of_rate: bool = False) -> str:
    """An interval in words, such as "1.2 to 3.4"."""
    return " to ".join(map(percent if of_rate else number, interval)) if interval else ""


def listed(names: Sequence[str | None]) -> str:
    """The first few tasks, policies or files."""
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(name or "the env" for name in names[:_NAMES_SHOWN]) + more
