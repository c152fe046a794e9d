"""How numbers are written for people, in the terminal, in reports and in a job's status."""

from collections.abc import Sequence

_NAMES_SHOWN = 3


def number(value: float | None) -> str:
    """A number with four significant digits, or a dash for None."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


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
