"""Tries a variation out before any episode is played: one that changed nothing would pass for robustness."""

from typing import Any

import gymnasium
from gymnasium import spaces
from gymnasium.envs.registration import load_env_creator

from gymfleet.simulator.backends.engine import Env
from gymfleet.simulator.disturbances import takes_noise
from gymfleet.simulator.env_slots import EnvSlots
from gymfleet.simulator.ignored import arguments_read, options_read, why_unknown
from gymfleet.simulator.lookup import import_callable
from gymfleet.wire.lease_messages import Reset
from gymfleet.wire.messages import Recipe
from gymfleet.wire.spaces import Space
from gymfleet.wire.variation import ACTION_NOISE, KWARGS, OBSERVATION_NOISE, RESET_OPTIONS, Variation

# `gymnasium.make` takes these itself.
_OF_MAKE = {"max_episode_steps", "disable_env_checker"}


def why_not_to_build(variation: Variation, recipe: Recipe, task: int) -> str | None:
    """The complaint about an argument that the task's env does not have."""
    if variation.kind != KWARGS:
        return None
    env_id = (recipe.tasks[task][1] if recipe.tasks else None) or recipe.id
    if env_id:
        spec = gymnasium.registry.get(env_id.rpartition(":")[2])
        if not spec or variation.name in _OF_MAKE:  # an env of the old gym has another registry
            return None
        creator = (
            load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
        )
    else:
        creator = import_callable(str(recipe.factory))
    known = arguments_read(creator)
    if known and recipe.benchmark:
        known.discard("view")
    return why_unknown(variation.name, known, "the env has no argument")


def why_not_to_play(slots: EnvSlots, reset: Reset, usual: tuple[Space, Space]) -> str | None:
    """The complaint about the variation that slot 0 was just reset with. `usual` has the job's spaces."""
    variation, env = slots.variation, slots.slots[0].env
    assert variation
    pairs = zip(
        ("observation", "action"), usual, spaces_in(env), (OBSERVATION_NOISE, ACTION_NOISE), strict=True
    )
    for what, before, now, noise in pairs:
        if variation.kind == KWARGS and not _have_one_form(before, now):
            return f"it turns the {what} space {before!s:.150} into {now!s:.150}, which needs another policy"
        if variation.kind == noise and not takes_noise(now):
            return f"the {what} space {now!s:.150} has no real numbers or images to add noise to"
    if variation.kind != RESET_OPTIONS:
        return None
    options: dict[str, Any] = slots.reset_arguments(0, 0, None)["options"]
    known = options_read(lambda watched: env.reset(seed=reset.seeds[0], options=watched), options)
    return why_unknown(variation.name, known, "the env's reset reads no option")


def spaces_in(env: Env) -> tuple[Space, Space]:
    return env.observation_space, env.action_space


def _have_one_form(one: Space, other: Space) -> bool:
    return _form(one) == _form(other)


def _form(space: Space) -> object:
    """All but the bounds, which follow from such arguments as a motor's strength."""
    if isinstance(space, spaces.Dict):
        return {key: _form(inner) for key, inner in space.items()}
    if isinstance(space, spaces.Tuple):
        return [_form(inner) for inner in space]
    return type(space), space.shape, space.dtype
