"""Sets a simulator's process up, and gives its envs the checks of every engine that they use."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from gymfleet.simulator.backends.atari import Atari
from gymfleet.simulator.backends.engine import Engine, Env, import_engine
from gymfleet.simulator.backends.metaworld import MetaWorld
from gymfleet.simulator.backends.mujoco import Mujoco
from gymfleet.simulator.backends.pybullet import Pybullet
from gymfleet.simulator.rendering import devices, modes
from gymfleet.simulator.rendering.display import DisplayConnection
from gymfleet.wire.messages import Recipe

_ENGINES: dict[str, type[Engine]] = {
    "mujoco": Mujoco,
    "metaworld": MetaWorld,
    "pybullet": Pybullet,
    "ale_py": Atari,
}
# The module that each `env.type` demands. Its extra has the type's name.
ENGINE_OF_TYPE = {"pybullet": "pybullet", "mujoco": "mujoco", "atari": "ale_py"}
# The module that registers these ids, and its extra.
_ID_PREFIXES = {"Meta-World/": ("metaworld", "metaworld"), "ALE/": ("ale_py", "atari")}


class Backend:
    """Its methods pass each call on to the engines that have been imported. `Engine` says when they run."""

    def __init__(self, recipe: Recipe) -> None:
        """Runs before any of the env's modules is imported."""
        self._recipe = recipe
        self._engines: list[Engine] = []
        self.alarms: list[str] = []
        mode = recipe.rendering_mode
        has_display = mode == "xvfb" or (mode == "gpu" and "DISPLAY" in os.environ)
        self._display = DisplayConnection() if has_display else None
        self.renderer = modes.set_up(recipe)
        for name, engine in _ENGINES.items():
            when_imported(name, functools.partial(self._start, engine))
        if recipe.type in ENGINE_OF_TYPE:
            import_engine(ENGINE_OF_TYPE[recipe.type], recipe.type)
        ids = [str(name) for name in (recipe.id, *(name for _, name, _ in recipe.tasks))]
        for prefix, (module, extra) in _ID_PREFIXES.items():
            if any(name.startswith(prefix) for name in ids):
                import_engine(module, extra, "spec.env.id")

    @property
    def allows_idle_envs(self) -> bool:
        return all(engine.allows_idle_envs for engine in self._engines)

    def begin_build(self) -> None:
        for engine in self._engines:
            engine.begin_build()

    def arguments(self, name: str | None, kwargs: dict[str, Any]) -> dict[str, Any]:
        for engine in self._engines:
            kwargs = engine.arguments(name, kwargs)
        return kwargs

    def adopt(self, env: Env, recipe: Recipe) -> Env:
        for engine in self._engines:
            env = engine.adopt(env, recipe)
        return env

    def has_wrong_bounds(self, env: Env) -> bool:
        return any(engine.has_wrong_bounds(env) for engine in self._engines)

    def draws_in_software(self, env: Env) -> bool:
        return any(engine.draws_in_software(env) for engine in self._engines)

    def is_upside_down(self, env: Env) -> bool:
        return any(engine.is_upside_down(env) for engine in self._engines)

    def note_closed(self, env: Env) -> None:
        for engine in self._engines:
            engine.note_closed(env)

    def clear_away(self) -> None:
        # An env may hold its memory, or even its engine, until it is collected, and it is full of cycles.
        gc.collect()
        for engine in self._engines:
            engine.clear_away()

    def note_reset(self, env: Env) -> None:
        for engine in self._engines:
            engine.note_reset(env)

    def forget_episodes(self, env: Env) -> None:
        for engine in self._engines:
            engine.forget_episodes(env)

    @contextlib.contextmanager
    def rendering(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for engine in self._engines:
                stack.enter_context(engine.rendering())
            yield

    def check_trial(self) -> None:
        if self._recipe.rendering_mode == "gpu":
            devices.require_no_software_renderer()
        for engine in self._engines:
            engine.check_trial()

    def check(self) -> None:
        if self._display:
            self._display.check()
        for engine in self._engines:
            engine.check()

    def _start(self, engine: type[Engine], module: Any) -> None:
        self._engines.append(engine(module, self._recipe, self.alarms))


def when_imported(name: str, callback: Callable[[ModuleType], None]) -> None:
    """At once if it has been. Otherwise before the import statement that brings it returns."""
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, callback))


class _Finder:
    def __init__(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        self._name, self._callback = name, callback
        self._searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if not (spec and spec.loader):
            return None
        execute = spec.loader.exec_module

        def execute_and_call_back(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name and self in sys.meta_path:
                sys.meta_path.remove(self)
                self._callback(module)

        spec.loader.exec_module = execute_and_call_back
        return spec  # type: ignore[no-any-return]
