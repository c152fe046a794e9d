"""Turns a recipe into an env."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from gymfleet.simulator.pixels import ObservePixels
from gymfleet.simulator.problems import RecipeError, blaming
from gymfleet.wire.lookup import import_callable, import_module, suggestion
from gymfleet.wire.messages import Recipe

Env = gymnasium.Env[Any, Any]


def build_env(recipe: Recipe) -> Env:
    for index, module in enumerate(recipe.imports):
        with blaming(f"spec.env.imports[{index}]"):
            import_module(module)
    env = _from_factory(recipe.factory, recipe) if recipe.factory else _from_id(str(recipe.id), recipe)
    if recipe.observe != "state":
        env = ObservePixels(env, keep_state=recipe.observe == "both")
    for index, (reference, kwargs) in enumerate(recipe.wrappers):
        field = f"spec.env.wrappers[{index}]"
        with blaming(f"{field}.factory"):
            wrapper = import_callable(reference)
        env = _require_env(_call(wrapper, wrapper, (env,), kwargs, field), f"{field}.factory")
    return env


def _from_id(name: str, recipe: Recipe) -> Env:
    module, _, name = name.rpartition(":")
    with blaming("spec.env.id"):
        if module:
            import_module(module)
        if name not in gymnasium.registry:
            raise RecipeError("spec.env.id", _unknown_id(name))
        creator: Any = gymnasium.registry[name].entry_point
        try:
            if isinstance(creator, str):
                import_module(creator.partition(":")[0])
                creator = load_env_creator(creator)
            kwargs = _with_render_mode(recipe, creator)
            if recipe.max_episode_steps:
                kwargs["max_episode_steps"] = recipe.max_episode_steps
            env: Env = _call(gymnasium.make, creator, (name,), kwargs, "spec.env")
        except gymnasium.error.DependencyNotInstalled as error:
            raise RecipeError("spec.env.id", str(error)) from None
    return env


def _unknown_id(name: str) -> str:
    hint = suggestion(name, gymnasium.registry) or "; list the module that registers it in env.imports"
    return f"no env is registered as {name}{hint}"


def _from_factory(reference: str, recipe: Recipe) -> Env:
    with blaming("spec.env.factory"):
        factory = import_callable(reference)
    env = _require_env(
        _call(factory, factory, (), _with_render_mode(recipe, factory), "spec.env"), "spec.env.factory"
    )
    return gymnasium.wrappers.TimeLimit(env, recipe.max_episode_steps) if recipe.max_episode_steps else env


def _with_render_mode(recipe: Recipe, creator: Any) -> dict[str, Any]:
    accepts = any(p.name == "render_mode" or p.kind is p.VAR_KEYWORD for p in _parameters(creator))
    wanted = {"render_mode": "rgb_array"} if recipe.observe != "state" and accepts else {}
    return wanted | recipe.kwargs


def _call(
    function: Callable[..., Any], creator: Any, args: tuple[Any, ...], kwargs: dict[str, Any], field: str
) -> Any:
    """Calls `function`, and blames the manifest if `creator`, which gets the kwargs, rejects their names."""
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        known = [parameter.name for parameter in _parameters(creator)]
        unknown = re.search(r"unexpected keyword argument '(.*?)'", str(error))
        if unknown and unknown[1] in kwargs:
            hint = suggestion(unknown[1], known) or f"; it takes {', '.join(known) or 'none'}"
            raise RecipeError(f"{field}.kwargs.{unknown[1]}", f"no such argument{hint}") from None
        missing = re.search(r"missing \d+ required [\w-]+ arguments?: '(\w+)'", str(error))
        if missing and missing[1] in known and missing[1] not in kwargs:
            raise RecipeError(f"{field}.kwargs", f"{missing[1]} is required") from None
        raise


def _parameters(creator: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(creator).parameters.values())
    except (TypeError, ValueError):  # native callables have no signature
        return []


def _require_env(value: object, field: str) -> Env:
    if not isinstance(value, gymnasium.Env):
        raise RecipeError(field, f"must return a gymnasium.Env, and returned a {type(value).__qualname__}")
    return value
