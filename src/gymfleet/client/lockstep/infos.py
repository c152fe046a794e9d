"""Every env's info as one dict of arrays and masks. Gymnasium's own way takes a value at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def batch_alike(infos: Sequence[dict[Any, Any]]) -> dict[str, Any] | None:
    """What `VectorEnv._add_info` would make of them, or None unless they are like numbers by like keys."""
    keys = list(infos[0])
    if list(map(list, infos)).count(keys) != len(infos):
        return None
    batch: dict[str, Any] = {}
    for key, values in zip(keys, zip(*map(dict.values, infos), strict=True), strict=True):
        if not isinstance(key, str) or key.startswith("_") or key == "final_obs":
            return None
        if (column := _column(values)) is None:
            return None
        batch[key], batch[f"_{key}"] = column, np.ones(len(infos), np.bool_)
    return batch


def _column(values: Sequence[Any]) -> Any:
    first, kinds = values[0], set(map(type, values))
    if kinds == {np.ndarray}:
        alike = all(value.dtype == first.dtype and value.shape == first.shape for value in values)
        return np.array(values) if alike and not first.dtype.hasobject else None
    # The first one's type is the array's, and floats of any kind fit it alike.
    if kinds <= {float, np.float64} or (len(kinds) == 1 and isinstance(first, int | np.number)):
        return np.array(values, type(first))
    return None
