"""Copies of values that their owner may change later, as envs and policies do when they reuse arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

_NUMPY_NUMBERS = (np.dtype(code).type for code in "?" + np.typecodes["AllInteger"] + np.typecodes["AllFloat"])
_IMMUTABLE = frozenset((type(None), bool, int, float, str, bytes, *_NUMPY_NUMBERS))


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
