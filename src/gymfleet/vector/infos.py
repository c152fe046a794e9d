"""Every env's info as one dict of arrays and masks. Gymnasium's own way takes a value at a time."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from gymfleet.wire.snapshot import exact_array


def batch_alike(infos: Sequence[dict[Any, Any]]) -> dict[str, Any] | None:
    """Batches infos as `VectorEnv._add_info` would. Returns None unless all have like keys and numbers."""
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
        with contextlib.suppress(OverflowError):
            return np.array(values, type(first))
    return None


def make_room(batch: dict[Any, Any], key: Any, value: Any, count: int) -> None:
    """Widens `batch[key]` if `value` would not fit, since Gymnasium gives it the first env's type."""
    if key not in batch:
        if type(value) is int and not -(2**63) <= value < 2**63:
            batch[key] = np.zeros(count, np.array(value).dtype)
        return
    column = batch[key]
    if isinstance(column, dict) or column.dtype == object or isinstance(value, dict):
        return
    is_numbers = isinstance(value, int | float | complex | np.number | np.bool_ | np.ndarray)
    if is_numbers and np.shape(value) == column.shape[1:]:
        given = np.asarray(value)
        if given.dtype == column.dtype or _fits(given, column.dtype):
            return
        both = exact_array([*column, given])[:-1]
        if both.dtype.kind in "biufc":
            batch[key] = both
            return
    batch[key] = np.full(count, None, object)
    for at in np.flatnonzero(batch[f"_{key}"]):
        batch[key][at] = column[at]


def _fits(given: Any, dtype: Any) -> bool:
    if given.dtype.kind not in "biuf":
        return False
    with np.errstate(all="ignore"):
        stored = given.astype(dtype)
    # As Python's numbers, which compare exactly.
    pairs = zip(given.ravel().tolist(), stored.ravel().tolist(), strict=True)
    return all(one == other or (one != one and other != other) for one, other in pairs)
