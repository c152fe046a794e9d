"""Packs rows whose types and shapes repeat, as an env's steps do, many times as fast as `values.encode`.

A *layout* has code of its own, written for one such row as `dataclasses` writes an `__init__`. The code
holds only names made here: keys, dtypes and shapes reach it as variables.
"""

from __future__ import annotations

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import msgpack
import numpy as np

from gymfleet.wire.values import BULK_BYTES, NUMBERS, Buffer, WireError

_TEXT_BYTES = 128
# By name, each type of single value with its code in `struct`.
_SINGLES: dict[str, tuple[type, str]] = {
    "bool": (bool, "?"),
    "int": (int, "q"),
    "float": (float, "d"),
    "str": (str, f"{_TEXT_BYTES}p"),
    **{code: (np.dtype(code).type, "q" if code == "l" else code) for code in "?bBhHiIlfd"},
}
_NAMES = {kind: name for name, (kind, _) in _SINGLES.items()}
_MAX_PARTS = 256
# More rows are packed more quickly as columns.
_MAX_ROWS = 16
_MAX_LAYOUTS = 8
_MAX_PATIENCE = 1024
# A message begins with its tag, and the length of its rows' description.
_START = struct.Struct("<cH")
Rows = Sequence[Sequence[Any]]


class RowCodec:
    """Makes messages of one kind from rows, and learns their layouts. A message describes its own rows."""

    def __init__(self, tag: bytes) -> None:
        """`tag` is the first byte of each message."""
        self.tag = tag
        self._layouts: list[_Layout] = []
        self._misses = 0
        self._patience = 1
        self.pack_one: Callable[[Sequence[Any]], bytes | None] = lambda row: None
        """Does what `pack` does for one row, if that is like the latest rows."""
        self.unpack_one: Callable[[Buffer], list[Any] | None] = lambda data: None
        """Returns the message's row, if it has only one, and that is like the latest rows."""

    def pack(self, rows: Rows) -> bytes | None:
        """Returns None unless the rows are few, and one known layout fits them all."""
        if not 0 < len(rows) <= _MAX_ROWS:
            return None
        for layout in self._layouts:
            if packed := layout.pack(rows):
                self.pack_one = layout.pack_one
                return packed
        self._misses += 1
        if self._misses >= self._patience:
            self._learn(rows[0])
        return None

    def unpack(self, data: Buffer) -> list[list[Any]]:
        """The reverse of `pack`. Raises WireError for anything else."""
        try:
            end = _START.size + _START.unpack_from(data)[1]
            layout = _layout(bytes(data[:end]))
            self.unpack_one = layout.unpack_one
            return layout.unpack(data[end:])
        except (ValueError, TypeError, LookupError, SyntaxError, struct.error) as error:
            raise WireError(f"not valid rows: {error}") from None

    def _learn(self, row: Sequence[Any]) -> None:
        # Making a layout is slow, so it happens ever more rarely for an env whose rows keep changing.
        self._misses = 0
        self._patience = min(2 * self._patience, _MAX_PATIENCE)
        try:
            description = msgpack.packb([_describe(part) for part in row])
            layout = _layout(_START.pack(self.tag, len(description)) + description)
        except (ValueError, RecursionError, SyntaxError, struct.error):
            return
        if layout not in self._layouts:
            self._layouts = [*self._layouts[1 - _MAX_LAYOUTS :], layout]


def _describe(value: Any) -> list[Any]:
    """The value's kind, and what else a layout must know of it. Raises ValueError if it has no fixed size."""
    kind = type(value)
    if value is None:
        return ["none"]
    if kind in _NAMES:
        return [_NAMES[kind]]
    if kind is np.ndarray and value.dtype.kind in NUMBERS and value.nbytes < BULK_BYTES:
        return ["array", value.dtype.str, value.shape]
    if kind in (list, tuple) and len(value) < _MAX_PARTS:
        return [kind.__name__, list(map(_describe, value))]
    # Only text, since the keys 1 and True are equal and not the same.
    if kind is dict and set(map(type, value)) <= {str}:
        return ["dict", list(map(_describe, value.values())), list(value)]
    raise ValueError(f"a {kind.__name__} has no layout")


class _Layout:
    """The functions of a `RowCodec`, for messages that begin with `heading`."""

    def __init__(self, heading: bytes) -> None:
        self._variables: dict[str, Any] = {"ndarray": np.ndarray, "error": struct.error, "heading": heading}
        self._checks: list[str] = []
        # For each field of the struct, its code, the name that it is unpacked to, and what is packed.
        self._fields: list[tuple[str, str, str]] = []
        self._parts = 0
        row = self._container("row", "row", "[{}]", msgpack.unpackb(heading[_START.size :]))
        codes, names, packed = zip(*self._fields, strict=True)
        fields = struct.Struct(f"<{''.join(codes)}")
        if not fields.size:
            raise ValueError("rows without bytes cannot be counted")
        self._variables |= {"fields": fields, "whole": struct.Struct(f"<{len(heading)}s{''.join(codes)}")}
        source = _SOURCE.format(
            checks="\n        ".join(self._checks), packed=", ".join(packed), row=row, names=", ".join(names)
        )
        exec(source, self._variables)
        self.pack: Callable[[Rows], bytes | None] = self._variables["pack"]
        self.unpack: Callable[[Buffer], list[list[Any]]] = self._variables["unpack"]
        self.pack_one, self.unpack_one = self._variables["pack_one"], self._variables["unpack_one"]

    def _part(self, name: str, kind: str, *details: Any) -> str:
        """Adds the code that checks and packs the variable `name`. Returns the code that makes it again."""
        if kind == "none":
            self._require(f"{name} is None")
            return "None"
        if kind == "array":
            return self._array(name, np.dtype(details[0]), tuple(details[1]))
        if kind == "list":
            self._require(f"type({name}) is list")
            return self._container(name, name, "[{}]", *details)
        if kind == "tuple":
            self._require(f"type({name}) is tuple")
            return self._container(name, name, "({})", *details)
        if kind == "dict":
            self._require(f"type({name}) is dict and [*{name}] == {self._variable(details[1])}")
            return self._container(name, f"{name}.values()", "{{{}}}", *details)
        return self._single(name, *_SINGLES[kind])

    def _container(self, name: str, items: str, brackets: str, parts: list[Any], keys: Any = None) -> str:
        if keys is None:
            self._require(f"len({name}) == {len(parts)}")
        names = [f"part{self._parts + at}" for at in range(len(parts))]
        self._parts += len(parts)
        if self._parts > _MAX_PARTS:
            raise ValueError("the row has too many parts")
        if names:
            self._checks.append(f"{', '.join(names)}, = {items}")
        made = [self._part(inner, *part) for inner, part in zip(names, parts, strict=True)]
        if keys is not None:
            made = [f"{self._variable(key)}: {item}" for key, item in zip(keys, made, strict=True)]
        return brackets.format("".join(f"{item}, " for item in made))

    def _array(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...]) -> str:
        if dtype.kind not in NUMBERS:
            raise ValueError(f"an array of {dtype} has no layout")
        its_dtype, its_shape = self._variable(dtype), self._variable(shape)
        self._require(f"type({name}) is ndarray and {name}.dtype == {its_dtype}")
        self._require(f"{name}.shape == {its_shape}")
        self._fields.append((f"{dtype.itemsize * math.prod(shape):d}s", name, f"{name}.tobytes()"))
        return f"ndarray({its_shape}, {its_dtype}, {name}).copy()"

    def _single(self, name: str, kind: type, code: str) -> str:
        its_type = self._variable(kind)
        self._require(f"type({name}) is {its_type}")
        if kind is str:
            self._checks.append(f"{name} = {name}.encode(errors='surrogatepass')")
            self._require(f"len({name}) < {_TEXT_BYTES}")
        self._fields.append((code, name, name))
        if kind is str:
            return f"{name}.decode(errors='surrogatepass')"
        return f"{its_type}({name})" if issubclass(kind, np.generic) else name

    def _require(self, condition: str) -> None:
        self._checks.append(f"if not ({condition}): return None")

    def _variable(self, value: Any) -> str:
        name = f"fixed{len(self._variables)}"
        self._variables[name] = value
        return name


# `error` is raised for an int of more than 64 bits.
_SOURCE = """
def pack(rows):
    packed = [heading]
    for row in rows:
        {checks}
        try:
            packed.append(fields.pack({packed}))
        except error:
            return None
    return b"".join(packed)

def unpack(data):
    return [{row} for {names}, in fields.iter_unpack(data)]

def pack_one(row):
    try:
        {checks}
        return whole.pack(heading, {packed})
    except error:
        return None

def unpack_one(data):
    if len(data) == whole.size:
        start, {names} = whole.unpack(data)
        if start == heading:
            return {row}
"""
_layout = functools.lru_cache(maxsize=256)(_Layout)
