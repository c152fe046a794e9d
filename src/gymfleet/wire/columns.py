"""Packs many like values as one block, which encodes at the price of one value and unpacks unchanged."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gymfleet.wire.values import BULK_BYTES, NUMBERS, Bulk

_AS_THEY_ARE, _ARRAYS, _SCALARS, _DICTS = range(4)
_MAX_NESTING = 4
_DTYPE, _SHAPE = operator.attrgetter("dtype"), operator.attrgetter("shape")


def pack_column(values: Sequence[Any], depth: int = 0) -> list[Any]:
    """Packs like values as one block, and others as a plain list."""
    first: Any = values[0] if values else None
    kind = type(first)
    if kind is np.ndarray:
        dtype, shape = first.dtype, first.shape
        if dtype.kind in NUMBERS and _all(type, values) and _all(_DTYPE, values) and _all(_SHAPE, values):
            data = Bulk(values) if first.nbytes >= BULK_BYTES else b"".join(map(np.ndarray.tobytes, values))
            return [_ARRAYS, dtype.str, [len(values), *shape], data]
    elif kind is dict:
        if first and depth < _MAX_NESTING and _all(type, values):
            keys = list(first)
            # Only text, since the keys 1 and True are equal and not the same.
            if set(map(type, keys)) == {str} and _all(list, values):
                columns = zip(*map(dict.values, values), strict=True)
                return [_DICTS, keys, [pack_column(column, depth + 1) for column in columns]]
    elif isinstance(first, np.generic) and first.dtype.kind in NUMBERS and _all(type, values):
        return [_SCALARS, first.dtype.str, np.fromiter(values, first.dtype, len(values)).tobytes()]
    return [_AS_THEY_ARE, list(values)]


def _all(trait: Callable[[Any], Any], values: Sequence[Any]) -> bool:
    """Whether all the values have the same trait."""
    traits = list(map(trait, values))
    return traits.count(traits[0]) == len(traits)


def unpack_column(packed: list[Any]) -> list[Any]:
    """The reverse of `pack_column`. Raises ValueError or TypeError for anything else."""
    kind = packed[0] if packed else None
    if kind == _ARRAYS:
        _, dtype, shape, data = packed
        block = np.frombuffer(data, dtype).reshape(shape)
        # Copies, so that each is writable and none keeps the others' memory.
        return list(map(np.ndarray.copy if block.ndim > 1 else np.array, block))
    if kind == _SCALARS:
        _, dtype, data = packed
        return list(np.frombuffer(data, dtype))
    if kind == _DICTS:
        _, keys, columns = packed
        return [dict(zip(keys, row, strict=True)) for row in zip(*map(unpack_column, columns), strict=True)]
    _, values = packed
    return list(values)


def pack_rows(rows: Sequence[Sequence[Any]]) -> list[list[Any]]:
    """Packs rows of equal length, column by column."""
    return list(map(pack_column, zip(*rows, strict=True)))


def unpack_rows(columns: list[list[Any]]) -> list[list[Any]]:
    """The reverse of `pack_rows`."""
    return list(map(list, zip(*map(unpack_column, columns), strict=True)))
