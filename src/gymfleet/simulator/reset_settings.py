"""Applies `env.resetOptions` and `env.resetAttributes`."""

from typing import Any

from gymfleet.simulator.arguments import like
from gymfleet.simulator.backends.engine import Env
from gymfleet.simulator.layers import wrappers_of
from gymfleet.simulator.lookup import suggestion
from gymfleet.simulator.problems import RecipeError
from gymfleet.wire.messages import Recipe
from gymfleet.wire.placeholder import uses_number, with_number


def prepare_reset(env: Env, recipe: Recipe, task: int, number: int | None) -> dict[str, Any]:
    """Sets the attributes, and returns the options, for the episode with that number in its task."""
    for name, value in _filled_in(_of_task(recipe, task)[1], number).items():
        _set(env, name, value)
    return reset_options(recipe, task, number)


def reset_options(recipe: Recipe, task: int, number: int | None) -> dict[str, Any]:
    """Returns the options as `prepare_reset` does, and sets no attribute."""
    return _filled_in(_of_task(recipe, task)[0], number)


def _of_task(recipe: Recipe, task: int) -> list[dict[str, Any]]:
    return recipe.resets.get(recipe.tasks[task][0] if recipe.tasks else None, [{}, {}])


def _filled_in(entries: dict[str, Any], number: int | None) -> dict[str, Any]:
    """Fills in `$episode`. Lock-step episodes have no number, so entries that need one are left out."""
    return {
        key: with_number(value, number or 0)
        for key, value in entries.items()
        if number is not None or not uses_number(value)
    }


def _set(env: Env, name: str, value: Any) -> None:
    field = f"spec.env.resetAttributes.{name}"
    if not env.has_wrapper_attr(name):  # setting it would succeed, and change nothing
        known = [each for layer in (*wrappers_of(env), env.unwrapped) for each in dir(layer)]
        nested = "; dots are not followed, so give a wrapper a property that sets it"
        hint = nested if "." in name else suggestion(name, known)
        raise RecipeError(field, f"the env has no such attribute{hint}")
    present = env.get_wrapper_attr(name)
    if callable(present):
        raise RecipeError(field, "is a method; call it in the reset of a wrapper, and use resetOptions")
    try:
        env.set_wrapper_attr(name, like(value, present))
    except (AttributeError, ValueError) as error:
        raise RecipeError(field, f"cannot be set: {error}") from None
