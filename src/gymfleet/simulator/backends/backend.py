"""Sets a simulator's process up, and gives its envs the checks of every engine that they use."""

import functools
import gc
import importlib.util
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from gymfleet.simulator.backends.atari import Atari
from gymfleet.simulator.backends.engine import Engine, import_engine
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
ENGINE_OF_TYPE = {"pybullet": "pybullet", "mujoco": "mujoco", "atari": "ale_py", "pettingzoo": "pettingzoo"}
# The module that registers these ids, and its extra.
_ID_PREFIXES = {"Meta-World/": ("metaworld", "metaworld"), "ALE/": ("ale_py", "atari")}


class Backend:
    """The engines that this process has imported so far, with its display and its renderer."""

    def __init__(self, recipe: Recipe) -> None:
        """Must run before any of the env's modules is imported."""
        self._recipe = recipe
        self.engines: list[Engine] = []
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

    def begin_build(self, name: str | None, kwargs: dict[str, Any]) -> dict[str, Any]:
        for engine in self.engines:
            kwargs = engine.begin_build(name, kwargs)
        return kwargs

    def clear_away(self) -> None:
        # An env may hold its memory, or even its engine, until it is collected, and it is full of cycles.
        gc.collect()
        for engine in self.engines:
            engine.clear_away()

    def check_trial(self) -> None:
        if self._recipe.rendering_mode == "gpu":
            devices.require_no_software_renderer()
        for engine in self.engines:
            engine.check_trial()

    def check(self) -> None:
        if self._display:
            self._display.check()
        for engine in self.engines:
            engine.check()

    def _start(self, engine: type[Engine], module: Any) -> None:
        self.engines.append(engine(module, self._recipe, self.alarms))


def when_imported(name: str, callback: Callable[[ModuleType], None]) -> None:
    """Calls back with the module: now if it is imported, or else before its import statement returns."""
    if name in sys.modules:
        callback(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Finder(name, callback))


class _Finder:
    def __init__(self, name: str, callback: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._callback = callback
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
