"""pybullet: watches the env's physics connections, and explains GUI mode's traps before they bite."""

from __future__ import annotations

import ctypes
from typing import Any

from gymfleet.simulator.backends.gymnasium import GymnasiumBackend
from gymfleet.simulator.problems import Disconnected, RecipeError, blaming
from gymfleet.wire.lookup import import_module
from gymfleet.wire.messages import Recipe


class PybulletBackend(GymnasiumBackend):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe)
        with blaming("spec.env.type"):
            pybullet: Any = import_module("pybullet")
        self._pybullet = pybullet
        self._modes: dict[int, int] = {}
        self._expected: int | None = None
        self._proven = False
        self._connect = self._pybullet.connect
        self._pybullet.connect = self._watched_connect

    def begin_build(self) -> None:
        self._expected = None

    def check(self) -> None:
        super().check()
        if not self._modes:
            raise RecipeError(
                "spec.env.type", "is pybullet, but the env never connected to it; use gymnasium"
            )
        # By count, because an env may connect anew at each reset.
        live = len(self._live())
        if live < (self._expected or 0) or not (live or self._proven):
            raise Disconnected("the env is no longer connected to its pybullet physics server")
        self._expected, self._proven = min(live, self.recipe.envs), True

    def _watched_connect(self, method: int, *args: Any, **kwargs: Any) -> int:
        if method == self._pybullet.GUI:
            self._check_window_is_possible()
        client: int = self._connect(method, *args, **kwargs)
        if client >= 0:
            self._modes[client] = method
        return client

    def _check_window_is_possible(self) -> None:
        """Without these, pybullet ends the process with no exception."""
        if self.recipe.rendering_mode == "none":
            raise RecipeError("spec.rendering.mode", "the env opens a pybullet window, which needs mode xvfb")
        if self.recipe.envs > 1 and self._pybullet.GUI in self._live().values():
            raise RecipeError(
                "spec.envsPerSimulator",
                "pybullet allows one window in a process; set it to 1 and raise simulatorsPerReplica",
            )
        try:
            ctypes.CDLL("libGL.so.1")
        except OSError:
            raise RecipeError(
                "spec.rendering.mode", "a pybullet window needs OpenGL; install libgl1 and libgl1-mesa-dri"
            ) from None

    def _live(self) -> dict[int, int]:
        return {client: mode for client, mode in self._modes.items() if self._pybullet.isConnected(client)}
