"""A simulator's envs: builds them, proves that they work, and runs batches of resets and steps."""

from __future__ import annotations

import contextlib
import copy
import functools
import platform
import random
import sys
import traceback
from importlib import metadata
from typing import Any

import numpy as np

from gymfleet.simulator.backends import BACKENDS, GymnasiumBackend
from gymfleet.simulator.build import Env, build_env
from gymfleet.simulator.problems import RecipeError
from gymfleet.simulator.validity import RESET_PARTS, STEP_PARTS, Inspector, valid_parts, valid_reward
from gymfleet.wire.messages import Built, Recipe, Reset, Step
from gymfleet.wire.progress import BUILD, CLOSE, CLOSED, EPISODES, IDLE, PROBE, STEPS, Progress
from gymfleet.wire.spaces import describe_space
from gymfleet.wire.values import WireError, encode


class Envs:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._backend: GymnasiumBackend | None = None
        self._envs: list[Env] = []
        # Of the episodes in progress, by slot.
        self._seeds: dict[int, int] = {}

    def build(self, recipe: Recipe) -> Built:
        """Envs that were built before are closed first."""
        self._backend = self._backend or BACKENDS[recipe.type](recipe)
        self._construct(recipe)
        first = self._envs[0]
        try:
            built = Built(
                describe_space(first.observation_space),
                describe_space(first.action_space),
                _gymnasium_spec(first, recipe),
                _versions(),
            )
            self._try_out(recipe)
        except WireError as error:
            raise RecipeError("spec.env", f"{error}; convert it with a wrapper") from None
        self.probe()
        if recipe.recycle_episodes == 1:
            self._construct(recipe)  # for an env that keeps state, even the trial must not come before
            self.probe()
        self._inspector = Inspector(first.observation_space, recipe.out_of_space)
        self._progress.enter(IDLE)
        return built

    @property
    def out_of_space(self) -> str | None:
        return self._inspector.warning

    def run(self, request: Reset | Step) -> list[list[Any]]:
        if isinstance(request, Reset):
            rows = self._reset(request)
            self._progress.header[EPISODES] += len(rows)
        else:
            rows = self._step(request)
            self._progress.header[STEPS] += len(rows)
        self._progress.enter(IDLE)
        return rows

    def end_episode(self, slot: int) -> None:
        """Only once its last step is sent: until then a fault is still the episode's."""
        self._seeds.pop(slot, None)
        self._progress.end_episode(slot)

    def probe(self) -> None:
        assert self._backend
        self._progress.enter(PROBE)
        self._backend.check()
        self._progress.enter(IDLE)

    def close(self) -> None:
        envs, self._envs = self._envs, []
        self._seeds.clear()
        self._progress.forget_episodes()
        for env in envs:
            self._progress.enter(CLOSE)
            try:
                env.close()
            except Exception:
                traceback.print_exc()
        self._progress.enter(CLOSED)

    def _construct(self, recipe: Recipe) -> None:
        assert self._backend
        self.close()
        self._progress.enter(BUILD)
        self._backend.begin_build()
        for slot in range(recipe.envs):
            # Different for each env: one that draws a seed here would otherwise repeat another's episodes.
            _seed_global_generators(recipe.build_seed + slot)
            self._envs.append(build_env(recipe))

    def _reset(self, request: Reset) -> list[list[Any]]:
        rows = []
        indices: list[Any] = request.episodes or [None] * len(request.slots)
        for slot, seed, index in zip(request.slots, request.seeds, indices, strict=True):
            self._progress.begin_episode(slot, index, seed)
            self._seeds[slot] = seed
            _seed_global_generators(seed)
            observation, info = valid_parts(self._envs[slot].reset(seed=seed), RESET_PARTS)
            rows.append([self._inspector.inspect(observation), info])
        if len(self._seeds) > 1:
            # Neighbours draw from this stream too. It must not be one that a retry elsewhere would repeat.
            _seed_global_generators(hash((*self._seeds.values(), self._progress.header[STEPS])) % 2**63)
        return rows

    def _step(self, request: Step) -> list[list[Any]]:
        rows = []
        for slot, action in zip(request.slots, request.actions, strict=True):
            self._progress.begin_step(slot)
            result = self._envs[slot].step(action)
            observation, reward, terminated, truncated, info = valid_parts(result, STEP_PARTS)
            observation = self._inspector.inspect(observation)
            rows.append([observation, valid_reward(reward), bool(terminated), bool(truncated), info])
        return rows

    def _try_out(self, recipe: Recipe) -> None:
        self._inspector = Inspector(self._envs[0].observation_space, recipe.out_of_space)
        actions = copy.deepcopy(self._envs[0].action_space)
        for slot in range(len(self._envs)):
            actions.seed(recipe.trial_seed)
            encode(self._reset(Reset([slot], [recipe.trial_seed]))[0][0])
            encode(self._step(Step([slot], [actions.sample()]))[0][0])
            self.end_episode(slot)


def _seed_global_generators(seed: int) -> None:
    random.seed(seed)
    # Both are Mersenne Twisters: the last word keeps their streams apart.
    np.random.seed([seed % 2**32, seed // 2**32, 0x9E3779B9])


@functools.cache
def _versions() -> dict[str, str]:
    """Of the installed packages that the env has imported and that go by their modules' names."""
    versions = {"python": platform.python_version()}
    for name in sorted({name.partition(".")[0] for name in list(sys.modules)} - sys.stdlib_module_names):
        with contextlib.suppress(metadata.PackageNotFoundError, ValueError):
            versions[name] = metadata.version(name)
    return versions


def _gymnasium_spec(env: Env, recipe: Recipe) -> str | None:
    """What `gymnasium.make` needs to build this env again, if it can."""
    if recipe.id and not recipe.wrappers and recipe.observe == "state" and env.spec:
        with contextlib.suppress(TypeError, ValueError):
            return env.spec.to_json()
    return None
