"""A simulator's envs: builds them, proves that they work, and runs batches of resets and steps."""

from __future__ import annotations

import contextlib
import copy
import random
import traceback
from typing import Any

import numpy as np

from gymfleet.simulator.backends import BACKENDS
from gymfleet.simulator.build import Env, build_env
from gymfleet.simulator.problems import RecipeError
from gymfleet.wire.messages import Built, Recipe, Reset, Step
from gymfleet.wire.spaces import describe_space
from gymfleet.wire.values import WireError, encode


class Envs:
    def __init__(self) -> None:
        self._envs: list[Env] = []
        # What was going on, should it raise.
        self.doing = "building the env"
        self.slot: int | None = None

    def build(self, recipe: Recipe) -> Built:
        backend = BACKENDS[recipe.type](recipe)
        for _ in range(recipe.envs):
            # Whatever a constructor draws is then the same in every env, wherever it runs.
            _seed_global_generators(0)
            self._envs.append(build_env(recipe))
        first = self._envs[0]
        try:
            built = Built(
                describe_space(first.observation_space),
                describe_space(first.action_space),
                _gymnasium_spec(first, recipe),
            )
            self._try_out()
        except WireError as error:
            raise RecipeError("spec.env", f"{error}; convert it with a wrapper") from None
        self.doing = f"checking {recipe.type}"
        backend.check()
        return built

    def run(self, request: Reset | Step) -> list[list[Any]]:
        rows = []
        if isinstance(request, Reset):
            self.doing = "reset()"
            for self.slot, seed in zip(request.slots, request.seeds, strict=True):
                _seed_global_generators(seed)
                observation, info = self._envs[self.slot].reset(seed=seed)
                rows.append([observation, info])
        else:
            self.doing = "step()"
            for self.slot, action in zip(request.slots, request.actions, strict=True):
                observation, reward, terminated, truncated, info = self._envs[self.slot].step(action)
                rows.append([observation, _number(reward), bool(terminated), bool(truncated), info])
        return rows

    def close(self) -> None:
        for env in self._envs:
            try:
                env.close()
            except Exception:
                traceback.print_exc()

    def _try_out(self) -> None:
        actions = copy.deepcopy(self._envs[0].action_space)
        actions.seed(0)
        for slot in range(len(self._envs)):
            for request in (Reset([slot], [0]), Step([slot], [actions.sample()])):
                [[observation, *_]] = self.run(request)
                encode(observation)


def _number(reward: Any) -> float:
    if type(reward) is float:
        return reward
    if np.size(reward) != 1:
        raise ValueError(f"a reward must be one number, and this one has shape {np.shape(reward)}")
    return float(np.asarray(reward).item())


def _seed_global_generators(seed: int) -> None:
    random.seed(seed)
    # Both are Mersenne Twisters: the second word keeps their streams apart.
    np.random.seed([seed, 1])


def _gymnasium_spec(env: Env, recipe: Recipe) -> str | None:
    """What `gymnasium.make` needs to build this env again, if it can."""
    if recipe.id and not recipe.wrappers and recipe.observe == "state" and env.spec:
        with contextlib.suppress(TypeError, ValueError):
            return env.spec.to_json()
    return None
