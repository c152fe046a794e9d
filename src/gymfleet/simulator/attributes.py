"""Reads, sets and calls an env's attributes for a lease's holder. An error here is the caller's."""

from __future__ import annotations

import traceback
from typing import Any

import gymnasium

from gymfleet.simulator.backends.engine import Env
from gymfleet.simulator.call_effects import call_and_judge
from gymfleet.wire.attributes import ERROR, pack_attribute, unpack_attribute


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
