"""Arrays that hold numbers exactly. numpy rounds large integers that meet a float, or each other."""

from __future__ import annotations

from typing import Any

import numpy as np

_EXACT_BELOW = np.float64(2**53)  # a plain number would be cast to the array's dtype, and may overflow


def exact_array(values: Any) -> Any:
    """As `np.array`. Numbers that no dtype holds exactly come as an array of objects."""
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
