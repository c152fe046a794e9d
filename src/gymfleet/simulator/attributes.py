"""Reads, sets and calls an env's attributes for a lease's holder. An error here is the caller's."""

import os
import re
import types
import zlib
from collections import deque
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from gymfleet.simulator.backends.engine import Env
from gymfleet.simulator.layers import wrappers_of
from gymfleet.simulator.problems import traceback_of
from gymfleet.wire.attributes import ERROR, pack_attribute, unpack_attribute
from gymfleet.wire.files import files_written

# Methods that are never repeated on a new env: they could overwrite a file, even unseen from native code.
_OUTPUT = re.compile(r"(render|save|dump|write|export|flush)(_|[A-Z]|$)")
_SETTER = re.compile(r"(set|update|change|configure|load|enable|disable|seed)(_|[A-Z]|$)")
_SCALARS = (type(None), bool, int, float, str, bytes, np.generic)
_NOT_STATE = (gymnasium.Space, type, types.ModuleType, types.FunctionType, types.MethodType)
# The fingerprint is bounded, since some trainers call a method at every step.
_MOST_VALUES, _MOST_ARRAY_BYTES = 2000, 2**16


def access_attributes(env: Env, verb: str, argument: Any) -> list[Any]:
    """Returns the packed result or error, and whether the env was changed."""
    result: Any = None
    changed = False
    try:
        match verb:
            case "has":
                result = bool(env.has_wrapper_attr(argument))
            case "get":
                result = env.get_wrapper_attr(argument)
            case "set":
                env.set_wrapper_attr(argument[0], unpack_attribute(argument[1]))
                changed = True
            case "call":
                result, changed = _call(env, *argument)
            case "wrappers":
                classes = [kind for wrapper in wrappers_of(env) for kind in type(wrapper).__mro__]
                result = [f"{kind.__module__}.{kind.__qualname__}" for kind in classes]
            case _:
                raise KeyError(verb)
        return [*pack_attribute(result), changed]
    except Exception as error:
        return [*_described(error), changed]


def repeat(env: Env, verb: str, argument: list[Any]) -> list[Any] | None:
    """Repeats a change that was made to another env. Returns the packed error if that fails."""
    try:
        if verb == "set":
            env.set_wrapper_attr(argument[0], unpack_attribute(argument[1]))
        elif env.has_wrapper_attr(argument[0]):  # only another task's env may have the method
            name, args, kwargs = argument
            env.get_wrapper_attr(name)(*args, **kwargs)
    except Exception as error:
        return _described(error)
    return None


def _described(error: Exception) -> list[Any]:
    return [ERROR, [type(error).__name__, f"{error!s:.500}", traceback_of(error)]]


def _call(env: Env, name: str, args: list[Any], kwargs: dict[str, Any]) -> tuple[Any, bool]:
    """Returns the result, and a guess whether the call changed the env: an engine's state is out of sight."""
    method = env.get_wrapper_attr(name)
    if not callable(method):
        return method, False
    if _OUTPUT.match(name):
        return method(*args, **kwargs), False
    if _SETTER.match(name):
        return method(*args, **kwargs), True
    before = _visible_state(env)
    with files_written() as written:
        result = method(*args, **kwargs)
    outputs = [path for path in written if not path.endswith(".pyc") and "__pycache__" not in path]
    named = [os.path.abspath(each) for each in (*args, *kwargs.values()) if isinstance(each, str) and each]
    if any(Path(path).is_relative_to(place) for path in outputs for place in named):
        return result, False  # the call was told where to write, so it is an output
    return result, (result is None and not outputs) or _visible_state(env) != before


def _visible_state(env: Any) -> list[Any]:
    """A fingerprint of the env's and its wrappers' attributes, the least nested first."""
    waiting = deque([env, *(wrapper.env for wrapper in wrappers_of(env))])
    state: list[Any] = []
    seen: set[int] = set()
    while waiting and len(state) < _MOST_VALUES:
        value = waiting.popleft()
        if isinstance(value, _SCALARS):
            state.append(value if value == value else "nan")
        elif isinstance(value, np.ndarray):
            state.append(zlib.crc32(value.flat[: _MOST_ARRAY_BYTES // max(1, value.itemsize)].tobytes()))
        elif id(value) not in seen and not isinstance(value, _NOT_STATE):
            seen.add(id(value))
            parts = _parts(value)
            state.append((id(value), len(parts)))
            waiting.extend(parts[:_MOST_VALUES])
    return state


def _parts(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple, set, deque)):
        return list(value)
    return list((value if isinstance(value, dict) else getattr(value, "__dict__", {})).values())
