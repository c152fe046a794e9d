"""Exact copies of values. Envs and policies reuse their arrays, and numpy rounds large integers."""

from collections.abc import Callable
from typing import Any

import numpy as np

_NUMBER_CODES = "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"]
NUMPY_NUMBERS = frozenset(np.dtype(code).type for code in _NUMBER_CODES)
_IMMUTABLE = NUMPY_NUMBERS | {type(None), bool, int, float, str, bytes}
_EXACT_BELOW = np.float64(2**53)  # a plain number would be cast to the array's dtype, and may overflow


def snapshot(value: Any, otherwise: Callable[[Any], Any]) -> Any:
    """Copies arrays, dicts, lists and tuples, all the way down. `otherwise` copies any other type."""
    kind = type(value)
    if kind in _IMMUTABLE:
        return value
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.copy()
    if kind is dict:
        return {
            key if type(key) is str else snapshot(key, otherwise): (
                item if type(item) in _IMMUTABLE else snapshot(item, otherwise)
            )
            for key, item in value.items()
        }
    if kind is list or kind is tuple:
        return kind([snapshot(item, otherwise) for item in value])
    return otherwise(value)


def exact_array(values: Any) -> Any:
    """Converts as `np.array` does, but to an array of objects if no dtype holds the numbers exactly."""
    array = np.array(values)
    if array.dtype.kind not in "fc" or not (np.abs(array) >= _EXACT_BELOW).any():
        return array
    objects = np.array(values, object)
    plain = [item.item() if isinstance(item, (np.generic, np.ndarray)) else item for item in objects.flat]
    integers = [item for item in plain if isinstance(item, int)]
    if len(integers) == len(plain):
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= min(integers) and max(integers) <= np.iinfo(dtype).max:
                return np.array(integers, dtype).reshape(array.shape)
    elif all(float(item) == item for item in integers):
        return array
    return np.array(plain, object).reshape(array.shape)
