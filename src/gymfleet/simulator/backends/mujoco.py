"""MuJoCo. When a simulation diverges it resets itself and goes on with finite numbers, and only warns."""

from __future__ import annotations

import sys
from typing import Any

import gymnasium

from gymfleet.simulator.backends import metaworld
from gymfleet.simulator.backends.gymnasium import Env, GymnasiumBackend, import_engine
from gymfleet.simulator.validity import Invalid
from gymfleet.wire.messages import Recipe

# In its warnings about positions, velocities, accelerations and controls.
_DIVERGED = "Nan, Inf or huge value"


class MujocoBackend(GymnasiumBackend):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        self._mujoco = import_engine("mujoco", "mujoco")
        self._divergences: list[str] = []
        self._listen()
        names = [recipe.id, *(name for _, name, _ in recipe.tasks)]
        if any(name and name.startswith(metaworld.ID_PREFIX) for name in names):
            import_engine("metaworld", "metaworld", "spec.env.id")

    def arguments(self, name: str | None, kwargs: dict[str, Any]) -> dict[str, Any]:
        return metaworld.arguments(name, kwargs, self.recipe.seed) if "metaworld" in sys.modules else kwargs

    def adopt(self, env: Env, recipe: Recipe) -> Env:
        self._listen()  # again, since dm_control takes the warnings when it is imported
        env = super().adopt(env, recipe)
        return _Watched(metaworld.adopt(env, recipe), self._divergences)

    def _listen(self) -> None:
        # Unlike mjData's counters, this hears of every mjData, also of one that the env has since reset.
        self._mujoco.set_mju_user_warning(self._hear)

    def _hear(self, warning: str) -> None:
        print(f"MuJoCo: {warning}", file=sys.stderr)
        if _DIVERGED in warning:
            self._divergences.append(warning)


class _Watched(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, env: Env, divergences: list[str]) -> None:
        super().__init__(env)
        self._divergences = divergences

    def reset(self, **kwargs: Any) -> Any:
        return self._unless_diverged(self.env.reset(**kwargs))

    def step(self, action: Any) -> Any:
        return self._unless_diverged(self.env.step(action))

    def _unless_diverged(self, result: Any) -> Any:
        if self._divergences:
            raise Invalid(f"MuJoCo had diverged: {self._divergences[0].rstrip('.')}")
        return result
