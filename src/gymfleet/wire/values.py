"""Observations, actions and infos as bytes, with every type, dtype and shape intact."""

from __future__ import annotations

import enum
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import msgpack
import numpy as np
from gymnasium.spaces import GraphInstance
from numpy.lib.format import descr_to_dtype, dtype_to_descr

_ARRAY, _SCALAR, _OBJECT_ARRAY, _TUPLE, _GRAPH, _SET, _FROZENSET, _COMPLEX, _BIG_INT = range(9)
_MAX_NESTING = 32


class WireError(ValueError):
    """A value cannot be sent, or bytes are not a message."""


def _refuse(value: object) -> Any:
    raise WireError(f"a {type(value).__module__}.{type(value).__qualname__} cannot be sent between processes")


def encode(value: Any, substitute: Callable[[object], Any] = _refuse) -> bytes:
    """`substitute` is asked for a stand-in for each value that is not plain data."""

    def pack(item: Any, depth: int) -> bytes:
        if depth > _MAX_NESTING:
            raise WireError(f"tuples and arrays are nested more than {_MAX_NESTING} deep")

        def extend(other: Any) -> Any:
            if tagged := _tagged(other):
                return msgpack.ExtType(tagged[0], pack(tagged[1], depth + 1))
            return _as_builtin(other, substitute)

        packer = msgpack.Packer(
            default=extend, strict_types=True, unicode_errors="surrogatepass", buf_size=1024
        )
        packed: bytes = packer.pack(item)
        return packed

    try:
        return pack(value, 0)
    except (ValueError, TypeError) as error:
        raise WireError(str(error)) from None


def decode(data: bytes | bytearray) -> Any:
    try:
        return _unpack(data, 0)
    except (ValueError, TypeError, IndexError, OverflowError, SyntaxError) as error:
        raise WireError(f"not a valid message: {error}") from None


def _tagged(value: Any) -> tuple[int, Any] | None:
    # A masked array is left to be refused or replaced, rather than sent without its mask.
    if isinstance(value, (np.ndarray, np.generic)) and not isinstance(value, np.ma.MaskedArray):
        array = np.asarray(value)
        if array.dtype.hasobject:
            return _OBJECT_ARRAY, [list(array.shape), list(array.flat)]
        dtype = array.dtype.str if array.dtype.names is None else dtype_to_descr(array.dtype)
        return _ARRAY if isinstance(value, np.ndarray) else _SCALAR, [
            dtype,
            list(array.shape),
            array.tobytes(),
        ]
    if isinstance(value, tuple):
        return _GRAPH if isinstance(value, GraphInstance) else _TUPLE, list(value)
    if isinstance(value, (set, frozenset)):
        return _SET if isinstance(value, set) else _FROZENSET, list(value)
    if isinstance(value, complex):
        return _COMPLEX, [value.real, value.imag]
    if type(value) is int:  # msgpack asks only about those beyond 64 bits
        return _BIG_INT, hex(value)
    return None


def _as_builtin(value: Any, substitute: Callable[[object], Any]) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (list, deque, range)):
        return list(value)
    if isinstance(value, str):
        return str(value.value) if isinstance(value, enum.Enum) else str(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value)
    return substitute(value)


def _unpack(data: bytes | bytearray, depth: int) -> Any:
    if depth > _MAX_NESTING:
        raise ValueError("nested too deeply")
    return msgpack.unpackb(
        data,
        ext_hook=lambda tag, payload: _restore(tag, _unpack(payload, depth + 1)),
        strict_map_key=False,
        unicode_errors="surrogatepass",
    )


def _restore(tag: int, parts: Any) -> Any:
    if tag in (_ARRAY, _SCALAR):
        descriptor, shape, data = parts
        # Copied, so that the array is writable and owns its memory.
        array = np.frombuffer(data, descr_to_dtype(descriptor)).reshape(shape).copy()
        return array if tag == _ARRAY else array[()]
    if tag == _OBJECT_ARRAY:
        shape, items = parts
        return np.fromiter(items, object, len(items)).reshape(shape)
    if tag not in _CONTAINERS:
        raise ValueError(f"unknown type tag {tag}")
    return _CONTAINERS[tag](parts)


_CONTAINERS: dict[int, Callable[[Any], Any]] = {
    _TUPLE: tuple,
    _GRAPH: GraphInstance._make,
    _SET: set,
    _FROZENSET: frozenset,
    _COMPLEX: lambda parts: complex(*parts),
    _BIG_INT: lambda digits: int(digits, 16),
}
