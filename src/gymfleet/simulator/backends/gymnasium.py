"""Any Gymnasium env. The other back ends add what they know about one engine."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any

import gymnasium

from gymfleet.simulator.problems import RecipeError
from gymfleet.simulator.rendering import devices, modes
from gymfleet.simulator.rendering.display import DisplayConnection
from gymfleet.simulator.rendering.mujoco_viewer import fit_mujoco
from gymfleet.wire.lookup import NameNotFound, import_module
from gymfleet.wire.messages import Recipe

Env = gymnasium.Env[Any, Any]
TYPE_FIELD = "spec.env.type"


class GymnasiumBackend:
    # Whether an env may stay built while another task has its slot.
    keeps_idle_envs = True

    def __init__(self, recipe: Recipe) -> None:
        """Runs before any of the env's modules is imported."""
        self.recipe = recipe
        mode = recipe.rendering_mode
        has_display = mode == "xvfb" or (mode == "gpu" and "DISPLAY" in os.environ)
        self._display = DisplayConnection() if has_display else None
        self.renderer = modes.set_up(recipe)

    def begin_build(self) -> None:
        """Runs before envs are built, once any earlier ones are closed."""

    def arguments(self, name: str | None, kwargs: dict[str, Any]) -> dict[str, Any]:
        """Runs just before an env is made, from the id `name` or from a factory. Returns its kwargs."""
        return kwargs

    def adopt(self, env: Env, recipe: Recipe) -> Env:
        """Gets each new env, before any wrapper of the job's. `recipe` is that of its task."""
        if recipe.type == "gymnasium" and type(env.unwrapped).__module__.startswith("metaworld."):
            raise RecipeError(TYPE_FIELD, "must be mujoco for Meta-World, which otherwise ignores every seed")
        fit_mujoco(env, recipe)
        return env

    def rendering(self) -> contextlib.AbstractContextManager[Any]:
        """Entered around each frame."""
        return contextlib.nullcontext()

    def check_renderer(self) -> None:
        """Runs once envs have been built and stepped, and have drawn if they are to."""
        recipe, pybullet = self.recipe, sys.modules.get("pybullet")
        if recipe.rendering_mode == "gpu":
            devices.require_no_software_renderer()
        unwatched = recipe.type != "pybullet" and pybullet and pybullet.isConnected(0)
        if unwatched and recipe.rendering_mode in ("egl", "gpu"):
            raise RecipeError(
                TYPE_FIELD,
                f"must be pybullet, or this env draws on the CPU despite mode {recipe.rendering_mode}",
            )

    def check(self) -> None:
        """Raises unless the engine and the display are there. It runs between steps, and changes nothing."""
        if self._display:
            self._display.check()


def import_engine(module: str, extra: str, field: str = TYPE_FIELD) -> Any:
    try:
        return import_module(module)
    except NameNotFound as error:
        missing = str(error).partition(";")[0]
        cure = f"install gymfleet's extra {extra} (for an image, add it to EXTRAS)"
        raise RecipeError(field, f"{missing}; {cure}") from None
