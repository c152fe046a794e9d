"""Reads, sets and calls the attributes of the envs in some slots."""

import builtins
import functools
from collections.abc import Iterable, Mapping
from typing import Any

from gymfleet.errors import EnvError
from gymfleet.vector.slots import Slots
from gymfleet.wire.attributes import ERROR, METHOD, pack_attribute, unpack_attribute

# Called by name, these methods would change episodes behind the back of the fault handling.
_NOT_BY_NAME = ("reset", "step", "close")
# These errors keep their class, since callers test for them.
_PASSED_ON = ("AttributeError", "NotImplementedError", "TypeError", "ValueError", "KeyError")


def call(slots: Slots, which: Iterable[int], name: str, args: Any, kwargs: Any) -> list[Any]:
    """Calls each env's method. As in Gymnasium, an attribute that cannot be called is returned.

    A call that changes the env is made again in each simulator that takes over.
    """
    if name in _NOT_BY_NAME:
        raise ValueError(f"{name} cannot be called by name; use this env's own {name}()")
    return _access(slots, "call", name, [(slot, [name, list(args), kwargs]) for slot in which])


def has(slots: Slots, which: Iterable[int], name: str) -> bool:
    """Whether all of these envs have the attribute."""
    return all(_access(slots, "has", name, [(slot, name) for slot in which]))


def get(slots: Slots, which: Iterable[int], name: str) -> list[Any]:
    """Reads the attribute of each env. A method comes as a function that calls it."""
    return _access(slots, "get", name, [(slot, name) for slot in which])


def put(slots: Slots, name: str, values: Mapping[int, Any]) -> None:
    """Sets the attribute of each env, and again in each simulator that takes over."""
    if any(map(callable, values.values())):
        raise TypeError(f"{name} cannot be set to a function: only data reaches a simulator")
    _access(slots, "set", name, [(slot, [name, pack_attribute(value)]) for slot, value in values.items()])


def is_wrapped(slots: Slots, which: Iterable[int], wrapper: type) -> list[bool]:
    """Says for each env whether one of its wrappers is of that class."""
    name = f"{wrapper.__module__}.{wrapper.__qualname__}"
    return [name in names for names in _access(slots, "wrappers", name, [(slot, None) for slot in which])]


def _access(slots: Slots, verb: str, name: str, arguments: list[tuple[int, Any]]) -> list[Any]:
    rows = slots.access_attributes(verb, dict(arguments))
    values = []
    for slot, _ in arguments:
        kind, content, _ = rows[slot]
        if kind == ERROR:
            raise _error(name, *content)
        if kind == METHOD and verb == "call":
            raise TypeError(f"{name} returned a function, and only data leaves a simulator")
        method = functools.partial(_call_one, slots, slot, name)
        values.append(method if kind == METHOD else unpack_attribute([kind, content]))
    return values


def _call_one(slots: Slots, slot: int, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return call(slots, [slot], name, args, kwargs)[0]


def _error(name: str, kind: str, message: str, details: str) -> Exception:
    if kind == "WireError":
        return TypeError(f"{name} is not plain data: {message}")
    if kind not in _PASSED_ON:
        return EnvError(f"{name} raised {kind}: {message}", details=details)
    error: Exception = getattr(builtins, kind)(message)
    error.add_note(f"In the simulator:\n{details}")
    return error
