"""Reads, sets and calls an env's attributes for a lease's holder. An error here is the caller's."""

from __future__ import annotations

import os
import re
import traceback
import types
import zlib
from collections import deque
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from gymfleet.simulator.backends.engine import Env
from gymfleet.wire.attributes import ERROR, pack_attribute, unpack_attribute
from gymfleet.wire.files import files_written

# Called again on a new env, these could overwrite a file, also from native code where that is not seen.
_OUTPUT = re.compile(r"(render|save|dump|write|export|flush)(_|[A-Z]|$)")
_SETTER = re.compile(r"(set|update|change|configure|load|enable|disable|seed)(_|[A-Z]|$)")
_SCALARS = (type(None), bool, int, float, str, bytes, np.generic)
_NOT_STATE = (gymnasium.Space, type, types.ModuleType, types.FunctionType, types.MethodType)
# The look is bounded, since some trainers call a method at every step.
_MOST_VALUES, _MOST_ARRAY_BYTES = 2000, 2**16


def access_attributes(env: Env, verb: str, argument: Any) -> list[Any]:
    """The packed result or error, and whether the env was changed."""
    changed = False
    try:
        if verb == "call":
            result, changed = _call(env, *argument)
        else:
            result, changed = _VERBS[verb](env, argument), verb == "set"
        return [*pack_attribute(result), changed]
    except Exception as error:
        return [*_described(error), changed]


def repeat(env: Env, verb: str, argument: list[Any]) -> list[Any] | None:
    """Makes a change that another env has had. Returns the packed error, if it cannot."""
    try:
        if verb == "set":
            _set(env, argument)
        elif env.has_wrapper_attr(argument[0]):  # it may be another task's
            name, args, kwargs = argument
            env.get_wrapper_attr(name)(*args, **kwargs)
    except Exception as error:
        return _described(error)
    return None


def _described(error: Exception) -> list[Any]:
    details = "".join(traceback.format_exception(error, limit=-20))[-8000:]
    return [ERROR, [type(error).__name__, f"{error!s:.500}", details]]


def _has(env: Env, name: str) -> bool:
    return bool(env.has_wrapper_attr(name))


def _get(env: Env, name: str) -> Any:
    return env.get_wrapper_attr(name)


def _call(env: Env, name: str, args: list[Any], kwargs: dict[str, Any]) -> tuple[Any, bool]:
    found = env.get_wrapper_attr(name)
    return call_and_judge(env, name, found, args, kwargs) if callable(found) else (found, False)


def _set(env: Env, argument: list[Any]) -> None:
    name, packed = argument
    env.set_wrapper_attr(name, unpack_attribute(packed))


def _wrappers(env: Env, _: None) -> list[str]:
    classes: list[type] = []
    while isinstance(env, gymnasium.Wrapper):
        classes += type(env).__mro__
        env = env.env
    return [f"{kind.__module__}.{kind.__qualname__}" for kind in classes]


_VERBS: dict[str, Any] = {"has": _has, "get": _get, "set": _set, "wrappers": _wrappers}


def call_and_judge(
    env: gymnasium.Env[Any, Any], name: str, method: Any, args: Any, kwargs: Any
) -> tuple[Any, bool]:
    """Its result, and whether it counts as a change. An engine's own state cannot be seen from here."""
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
        return result, False  # it was told where to write
    return result, (result is None and not outputs) or _visible_state(env) != before


def _visible_state(env: Any) -> list[Any]:
    """Of all its wrappers, nearest attributes first."""
    waiting = deque([env])
    while isinstance(env, gymnasium.Wrapper):
        env = env.env
        waiting.append(env)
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
