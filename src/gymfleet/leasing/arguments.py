"""Checks of what users pass to a Fleet, whose errors name the argument."""

import numbers
import operator
from typing import Any


def whole_number(name: str, value: Any, least: int, most: int | None = None) -> int:
    """Returns the value as an int, if it is one within the bounds."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an int, not {value!r:.60}")
    number = operator.index(value)
    if number < least or (most is not None and number > most):
        bounds = f"at least {least}" if most is None else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be {bounds}, not {number}")
    return number


def checked_timeout(value: Any) -> float | None:
    """Returns `wait_timeout` as seconds or None."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"wait_timeout must be seconds or None, not {value!r:.60}")
    if not float(value) >= 0:
        raise ValueError(f"wait_timeout must be at least 0, or None for no limit, not {value}")
    return float(value)


def fraction(name: str, value: Any) -> float:
    """Returns the value as a float, if it is from 0 to 1."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {value!r:.60}")
    if not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be from 0 to 1, not {value}")
    # Ray counts no finer.
    return max(float(value), 1e-4) if value else 0.0
