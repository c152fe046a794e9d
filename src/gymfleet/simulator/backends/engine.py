"""The points at which knowledge of one engine acts on a simulator."""

import contextlib
from dataclasses import dataclass
from typing import Any

import gymnasium

from gymfleet.simulator.lookup import NameNotFound, import_module
from gymfleet.simulator.problems import RecipeError
from gymfleet.wire.messages import Recipe

Env = gymnasium.Env[Any, Any]
TYPE_FIELD = "spec.env.type"


@dataclass
class Engine:
    """Hooks for one engine. An instance is made as soon as anyone has imported the engine's module."""

    module: Any
    recipe: Recipe
    # A text that is added here makes the present reset or step a fault.
    alarms: list[str]

    def __post_init__(self) -> None:
        """Sets the engine up."""

    @property
    def allows_idle_envs(self) -> bool:
        """Whether an env may stay built while another task has its slot."""
        return True

    def begin_build(self, name: str | None, kwargs: dict[str, Any]) -> dict[str, Any]:
        """Runs just before an env is made, from the id `name` or from a factory. Returns its kwargs."""
        return kwargs

    def adopt(self, env: Env, recipe: Recipe) -> Env:
        """Adjusts or wraps each new env, before the job's wrappers. `recipe` is that of the env's task."""
        return env

    def has_wrong_bounds(self, env: Env) -> bool:
        """Whether observations outside the env's space are known to be normal."""
        return False

    def draws_in_software(self, env: Env) -> bool:
        """Whether the env's cameras need no renderer, so that a flat picture is a true one."""
        return False

    def is_upside_down(self, env: Env) -> bool:
        """Whether the env's frames have the floor at the top."""
        return False

    def note_closed(self, env: Env) -> None:
        """Runs after the env's `close`."""

    def note_reset(self, env: Env) -> None:
        """Runs after each reset."""

    def forget_episodes(self, env: Env) -> None:
        """Runs before an episode that must not depend on the env's earlier ones."""

    def clear_away(self) -> None:
        """Removes what envs have left in the engine, once they have been closed and collected."""

    def rendering(self) -> contextlib.AbstractContextManager[Any]:
        """A context that is entered around the drawing of each frame."""
        return contextlib.nullcontext()

    def check_trial(self) -> None:
        """Runs once envs have been built and stepped."""

    def check(self) -> None:
        """Raises if the engine has gone. Runs between steps, and must change nothing."""


def import_engine(module: str, extra: str, field: str = TYPE_FIELD) -> None:
    """Imports an engine's module, or raises an error that names the extra to install."""
    try:
        import_module(module)
    except NameNotFound as error:
        missing = str(error).partition(";")[0]
        cure = f"install gymfleet's extra {extra} (for an image, add it to EXTRAS)"
        raise RecipeError(field, f"{missing}; {cure}") from None
