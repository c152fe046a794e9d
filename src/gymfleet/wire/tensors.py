"""Turns the arrays of torch, JAX and their like into numpy's, without importing those libraries."""

from typing import Any

import numpy as np

from gymfleet.wire.snapshot import snapshot

# What `dtype.isbuiltin` says of a type that another package has given numpy.
_ADDED_TYPE = 2


def as_array(value: Any) -> Any:
    """Converts as `np.asarray` does, also tensors with gradients, on a GPU, of bfloat16 or in lists."""
    try:
        array = np.asarray(value)
    except (TypeError, RuntimeError):
        array = np.asarray(without_tensors(value))
    return array.astype(np.float32) if _is_narrow_float(array) else array


def without_tensors(value: Any) -> Any:
    """A snapshot in which each tensor is a numpy array, or a numpy scalar if it has no axis."""
    return snapshot(value, from_tensor)


def without_gradients(value: Any) -> Any:
    """A snapshot with detached tensors. A tensor with a gradient cannot be copied, and keeps its graph."""
    return snapshot(value, lambda part: part.detach() if _is_torchs(part) else part)


def from_tensor(value: Any) -> Any:
    """A numpy copy of a tensor, with float32 for a type that numpy lacks. Other values stay as they are."""
    if isinstance(value, (np.ndarray, np.generic)):
        return value.astype(np.float32) if _is_narrow_float(value) else value
    if not hasattr(type(value), "__dlpack__"):
        return value
    if _is_torchs(value):
        try:
            value = value.numpy(force=True)
        except TypeError:
            value = value.float().numpy(force=True)
    return from_tensor(np.array(value))[()]


def _is_torchs(value: Any) -> bool:
    return hasattr(type(value), "__torch_function__") and hasattr(type(value), "detach")


def _is_narrow_float(array: Any) -> bool:
    """JAX gives bfloat16 and its relatives to numpy as types of the package ml_dtypes."""
    return bool(array.dtype.isbuiltin == _ADDED_TYPE and array.dtype.type.__module__ == "ml_dtypes")
