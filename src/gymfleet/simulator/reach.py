"""Reads, sets and calls an env's attributes for a lease's holder. An error here is the caller's."""

from __future__ import annotations

import traceback
from typing import Any

import gymnasium

from gymfleet.simulator.backends.gymnasium import Env
from gymfleet.wire.attributes import ERROR, pack_attribute, unpack_attribute


def reach(env: Env, verb: str, argument: Any) -> list[Any]:
    try:
        return pack_attribute(_VERBS[verb](env, argument))
    except Exception as error:
        details = "".join(traceback.format_exception(error, limit=-20))[-8000:]
        return [ERROR, [type(error).__name__, f"{error!s:.500}", details]]


def _has(env: Env, name: str) -> bool:
    return bool(env.has_wrapper_attr(name))


def _get(env: Env, name: str) -> Any:
    return env.get_wrapper_attr(name)


def _call(env: Env, argument: list[Any]) -> Any:
    name, args, kwargs = argument
    found = env.get_wrapper_attr(name)
    return found(*args, **kwargs) if callable(found) else found


def _set(env: Env, packed_by_name: dict[str, list[Any]]) -> None:
    for name, packed in packed_by_name.items():
        env.set_wrapper_attr(name, unpack_attribute(packed))


def _wrappers(env: Env, _: None) -> list[str]:
    classes: list[type] = []
    while isinstance(env, gymnasium.Wrapper):
        classes += type(env).__mro__
        env = env.env
    return [f"{kind.__module__}.{kind.__qualname__}" for kind in classes]


_VERBS: dict[str, Any] = {"has": _has, "get": _get, "call": _call, "set": _set, "wrappers": _wrappers}
