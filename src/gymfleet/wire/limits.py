"""Quick tests of an array's numbers. A False may be wrong, and calls for a closer look."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

# Up to these sizes Python's own numbers are quicker than a call of numpy.
_FEW_TO_ADD, _FEW_TO_COMPARE = 64, 16


def all_finite(array: Any) -> bool:
    """Whether no number is NaN or infinite."""
    if array.size <= _FEW_TO_ADD:
        return math.isfinite(sum((array if array.ndim == 1 else array.ravel()).tolist()))
    return bool(np.isfinite(array).all())


def bounds_test(low: Any, high: Any) -> Callable[[Any], bool]:
    """Makes the test of whether an array lies within these bounds. NaN never does."""
    if (low == -np.inf).all() and (high == np.inf).all():
        return all_finite
    are_few = low.ndim == 1 and low.size <= _FEW_TO_COMPARE
    lows, highs = (low.tolist(), high.tolist()) if are_few else ([], [])

    def is_within(array: Any) -> bool:
        if are_few and array.ndim == 1:
            numbers = array.tolist()
            return all(map(operator.le, lows, numbers)) and all(map(operator.le, numbers, highs))
        return bool(((array >= low) & (array <= high)).all())

    return is_within
