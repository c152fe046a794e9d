"""MuJoCo. When a simulation diverges it resets itself and goes on with finite numbers, and only warns."""

from __future__ import annotations

import sys
from typing import Any

from gymfleet.simulator.backends.engine import Engine, Env
from gymfleet.simulator.rendering.mujoco_viewer import fit_mujoco, is_upside_down
from gymfleet.wire.messages import Recipe

# In its warnings about positions, velocities, accelerations and controls.
_DIVERGED = "Nan, Inf or huge value"


class Mujoco(Engine):
    """Turns MuJoCo's warnings of divergence into faults."""

    def __init__(self, module: Any, recipe: Recipe, alarms: list[str]) -> None:
        super().__init__(module, recipe, alarms)
        self._listen()

    def adopt(self, env: Env, recipe: Recipe) -> Env:
        self._listen()  # again, since dm_control takes the warnings when it is imported
        fit_mujoco(env, recipe)
        return env

    def is_upside_down(self, env: Env) -> bool:
        return is_upside_down(env)

    def _listen(self) -> None:
        # Unlike mjData's counters, this hears of every mjData, also of one that the env has since reset.
        self.module.set_mju_user_warning(self._hear)

    def _hear(self, warning: str) -> None:
        print(f"MuJoCo: {warning}", file=sys.stderr)
        if _DIVERGED in warning:
            self.alarms.append(f"MuJoCo had diverged: {warning.rstrip('.')}")
