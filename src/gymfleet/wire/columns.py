"""Many like values as one block, which `values` then encodes at the price of one. They come back the same."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

_AS_THEY_ARE, _ARRAYS, _SCALARS, _DICTS = range(4)
_NUMBERS = "biuf"
_MAX_NESTING = 4


def pack_column(values: Sequence[Any], depth: int = 0) -> list[Any]:
    if len(kinds := set(map(type, values))) == 1:
        [kind], first = kinds, values[0]
        if kind is np.ndarray:
            dtype, shape = first.dtype, first.shape
            if dtype.kind in _NUMBERS and all(v.dtype is dtype and v.shape == shape for v in values):
                return [_ARRAYS, dtype.str, [len(values), *shape], b"".join(map(np.ndarray.tobytes, values))]
        elif issubclass(kind, np.generic) and first.dtype.kind in _NUMBERS:
            return [_SCALARS, first.dtype.str, np.array(values, first.dtype).tobytes()]
        elif kind is dict and first and depth < _MAX_NESTING:
            keys = list(first)
            # Only text, since the keys 1 and True are equal and not the same.
            if all(type(key) is str for key in keys) and all(list(value) == keys for value in values):
                columns = zip(*map(dict.values, values), strict=True)
                return [_DICTS, keys, [pack_column(column, depth + 1) for column in columns]]
    return [_AS_THEY_ARE, list(values)]


def unpack_column(packed: list[Any]) -> list[Any]:
    """Raises ValueError or TypeError for anything that `pack_column` did not make."""
    kind, *parts = packed
    if kind == _ARRAYS:
        dtype, shape, data = parts
        block = np.frombuffer(data, dtype).reshape(shape)
        # Copies, so that each is writable and none keeps the others' memory.
        return list(map(np.array, block))
    if kind == _SCALARS:
        dtype, data = parts
        return list(np.frombuffer(data, dtype))
    if kind == _DICTS:
        keys, columns = parts
        return [dict(zip(keys, row, strict=True)) for row in zip(*map(unpack_column, columns), strict=True)]
    [values] = parts
    return list(values)


def pack_rows(rows: Sequence[Sequence[Any]]) -> list[list[Any]]:
    """They are all of one length."""
    return [pack_column(column) for column in zip(*rows, strict=True)]


def unpack_rows(columns: list[list[Any]]) -> list[list[Any]]:
    return list(map(list, zip(*map(unpack_column, columns), strict=True)))
