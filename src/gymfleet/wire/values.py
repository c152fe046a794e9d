"""Observations, actions and infos as bytes, with every type, dtype and shape intact."""

from __future__ import annotations

import enum
import functools
import math
import struct
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgpack
import numpy as np
from gymnasium.spaces import GraphInstance
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from gymfleet.wire.snapshot import NUMPY_NUMBERS
from gymfleet.wire.tensors import from_tensor

_ARRAY, _SCALAR, _OBJECT_ARRAY, _TUPLE, _GRAPH, _SET, _FROZENSET, _COMPLEX, _BIG_INT, _BULK = range(10)
_MAX_NESTING = 32
NUMBERS = "biuf"
# From this size an array's bytes follow the msgpack, which would copy them several times.
BULK_BYTES = 2**14
# Such a value begins with a byte that msgpack never uses, the length of the msgpack, and that of the rest.
_BULKY, _LENGTHS = 0xC1, struct.Struct("!BQQ")
_SPAN = struct.Struct("!QQ")
_NO_BULK = memoryview(b"")
Buffer = bytes | bytearray | memoryview


class WireError(ValueError):
    """A value cannot be sent, or bytes are not a message."""


class Bulk:
    """The bytes of several numeric arrays, end to end, which are decoded as one memoryview."""

    def __init__(self, arrays: Iterable[Any]) -> None:
        self.parts = [np.ascontiguousarray(array).reshape(-1).view(np.uint8).data for array in arrays]


def _refuse(value: object) -> Any:
    raise WireError(f"a {type(value).__module__}.{type(value).__qualname__} cannot be sent between processes")


def encode(value: Any, substitute: Callable[[object], Any] | None = None) -> bytes:
    """Encodes a value. `substitute` is asked for a stand-in for each part that is not plain data."""
    return b"".join(encode_parts(value, substitute))


def encode_parts(value: Any, substitute: Callable[[object], Any] | None = None) -> list[Buffer]:
    """The parts that `encode` would join. Large arrays are not copied, so send them before they change."""
    encoder = _Encoder(substitute or _refuse)
    try:
        packed = encoder.pack(value)
    except (ValueError, TypeError) as error:
        raise WireError(str(error)) from None
    if not encoder.bulk:
        return [packed]
    return [_LENGTHS.pack(_BULKY, len(packed), encoder.bulk_bytes) + packed, *encoder.bulk]


class _Encoder:
    def __init__(self, substitute: Callable[[object], Any]) -> None:
        self._substitute = substitute
        self._depth = self.bulk_bytes = 0
        self.bulk: list[memoryview] = []

    def pack(self, value: Any) -> bytes:
        packer = msgpack.Packer(
            default=self._extend, strict_types=True, unicode_errors="surrogatepass", buf_size=1024
        )
        packed: bytes = packer.pack(value)
        return packed

    def _extend(self, value: Any) -> Any:
        if type(value) is np.ndarray and value.dtype.kind in NUMBERS and value.nbytes < BULK_BYTES:
            return msgpack.ExtType(_ARRAY, _array_heading(value.dtype, value.shape) + value.tobytes())
        if type(value) in NUMPY_NUMBERS:
            return msgpack.ExtType(_SCALAR, _array_heading(value.dtype, ()) + value.data)
        if type(value) is Bulk:
            start = self.bulk_bytes
            self.bulk += value.parts
            self.bulk_bytes += sum(map(len, value.parts))
            return msgpack.ExtType(_BULK, _SPAN.pack(start, self.bulk_bytes))
        try:  # noqa: SIM105, since `suppress` would slow every tuple and scalar
            value = from_tensor(value)
        except (TypeError, RuntimeError):
            pass  # a sparse tensor, for one, is not plain data
        if not (tagged := _tagged(value)):
            return _as_builtin(value, self._substitute)
        if self._depth >= _MAX_NESTING:
            raise WireError(f"tuples and arrays are nested more than {_MAX_NESTING} deep")
        self._depth += 1
        packed = self.pack(tagged[1])
        self._depth -= 1
        return msgpack.ExtType(tagged[0], packed)


@functools.lru_cache(maxsize=4096)
def _array_heading(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bytes:
    """What msgpack puts before the bytes in [dtype, shape, bytes]."""
    size = dtype.itemsize * math.prod(shape)
    packed: bytes = msgpack.packb([dtype.str, shape, bytes(size)])
    return packed[: len(packed) - size]


def decode(data: Buffer) -> Any:
    """The reverse of `encode`. Raises WireError for anything else."""
    try:
        if not data or data[0] != _BULKY:
            return _unpack(data, 0, _NO_BULK)
        _, packed_bytes, bulk_bytes = _LENGTHS.unpack_from(data)
        rest = memoryview(data)[_LENGTHS.size :]
        if len(rest) != packed_bytes + bulk_bytes:
            raise ValueError("its length differs from the one in its header")
        return _unpack(rest[:packed_bytes], 0, rest[packed_bytes:])
    except (ValueError, TypeError, IndexError, OverflowError, SyntaxError, struct.error) as error:
        raise WireError(f"not a valid message: {error}") from None


def copied(value: Any, substitute: Callable[[object], Any] | None = None) -> Any:
    """The value as another process would receive it."""
    return decode(encode(value, substitute))


def _tagged(value: Any) -> tuple[int, Any] | None:
    # A masked array is left to be refused or replaced, rather than sent without its mask.
    if isinstance(value, (np.ndarray, np.generic)) and not isinstance(value, np.ma.MaskedArray):
        array = np.asarray(value)
        if array.dtype.hasobject:
            return _OBJECT_ARRAY, [list(array.shape), list(array.flat)]
        dtype = array.dtype.str if array.dtype.names is None else dtype_to_descr(array.dtype)
        is_bulk = array.nbytes >= BULK_BYTES and array.dtype.kind in NUMBERS
        data = Bulk([array]) if is_bulk else array.tobytes()
        return _ARRAY if isinstance(value, np.ndarray) else _SCALAR, [dtype, list(array.shape), data]
    if isinstance(value, tuple):
        return _GRAPH if isinstance(value, GraphInstance) else _TUPLE, list(value)
    if isinstance(value, (set, frozenset)):
        return _SET if isinstance(value, set) else _FROZENSET, list(value)
    if isinstance(value, complex):
        return _COMPLEX, [value.real, value.imag]
    if type(value) is int:  # msgpack asks only about integers beyond 64 bits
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


def _unpack(data: Buffer, depth: int, bulk: memoryview) -> Any:
    if depth > _MAX_NESTING + 1:
        raise ValueError("nested too deeply")

    def restore(tag: int, payload: bytes) -> Any:
        if tag == _BULK:
            return bulk[slice(*_SPAN.unpack(payload))]
        return _restore(tag, _unpack(payload, depth + 1, bulk))

    return msgpack.unpackb(data, ext_hook=restore, strict_map_key=False, unicode_errors="surrogatepass")


def _restore(tag: int, parts: Any) -> Any:
    if tag in (_ARRAY, _SCALAR):
        descriptor, shape, data = parts
        # Copied, so that the array is writable and owns its memory.
        array = np.frombuffer(data, descriptor if type(descriptor) is str else descr_to_dtype(descriptor))
        array = array.reshape(shape).copy()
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
