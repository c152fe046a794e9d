"""A simulator's envs: builds them, proves that they work, and runs batches of resets and steps."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import platform
import random
import sys
import time
import traceback
from importlib import metadata
from typing import Any

import gymnasium
import numpy as np

from gymfleet.simulator.backends import BACKENDS, GymnasiumBackend
from gymfleet.simulator.build import Env, build_env
from gymfleet.simulator.problems import RecipeError
from gymfleet.simulator.reach import reach
from gymfleet.simulator.validity import RESET_PARTS, STEP_PARTS, Inspector, valid_parts, valid_reward
from gymfleet.wire.attributes import restore_generator
from gymfleet.wire.messages import Built, Reach, Recipe, Reset, Step
from gymfleet.wire.progress import (
    BUILD,
    CALL,
    CALLS,
    CLOSE,
    CLOSED,
    EPISODES,
    IDLE,
    PROBE,
    STEP_NANOSECONDS,
    STEPS,
    Progress,
)
from gymfleet.wire.spaces import describe_space
from gymfleet.wire.values import WireError, decode, encode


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
                first.render_mode,
                _as_data(first.metadata),
                _time_limit(first),
                step_info=_as_data(self._try_out(recipe)),
            )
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
            started = time.perf_counter_ns()
            rows = self._step(request)
            self._progress.header[STEP_NANOSECONDS] += time.perf_counter_ns() - started
            self._progress.header[STEPS] += len(rows)
        self._progress.enter(IDLE)
        return rows

    def reach(self, request: Reach) -> list[list[Any]]:
        self._progress.header[CALLS] += request.verb in ("call", "set")
        rows = []
        for slot, argument in zip(request.slots, request.arguments, strict=True):
            self._progress.enter(CALL, slot)
            rows.append(reach(self._envs[slot], request.verb, argument))
        self._progress.enter(IDLE)
        return rows

    def with_generators(self, request: Reset) -> Reset:
        """The request as it must be kept, if resets without a seed are to be repeated."""
        generators = [self._envs[slot].unwrapped._np_random for slot in request.slots]
        states = [
            dict(g.bit_generator.state) if isinstance(g, np.random.Generator) else None for g in generators
        ]
        return dataclasses.replace(request, generators=states)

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
        for at, (slot, seed) in enumerate(zip(request.slots, request.seeds, strict=True)):
            env, given = self._envs[slot], dict[str, Any](seed=seed)
            self._progress.begin_episode(slot, request.episodes[at] if request.episodes else None, seed)
            self._seeds[slot] = -1 if seed is None else seed
            if seed is not None:
                _seed_global_generators(seed)
            elif request.generators and (state := request.generators[at]):
                env.unwrapped.np_random = restore_generator(state)
            if request.options and request.options[at] is not None:
                given["options"] = request.options[at]
            observation, info = valid_parts(env.reset(**given), RESET_PARTS)
            rows.append([self._inspector.inspect(observation), info])
        if len(self._seeds) > 1 and any(seed is not None for seed in request.seeds):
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

    def _try_out(self, recipe: Recipe) -> Any:
        """Returns a step's info."""
        self._inspector = Inspector(self._envs[0].observation_space, recipe.out_of_space)
        actions = copy.deepcopy(self._envs[0].action_space)
        for slot in range(len(self._envs)):
            actions.seed(recipe.trial_seed)
            encode(self._reset(Reset([slot], [recipe.trial_seed]))[0][0])
            [[observation, *_, info]] = self._step(Step([slot], [actions.sample()]))
            encode(observation)
            self.end_episode(slot)
        return info


def _as_data(mapping: Any) -> dict[Any, Any]:
    with contextlib.suppress(WireError, TypeError, ValueError):
        return dict(decode(encode(mapping, repr)))
    return {}


def _time_limit(env: Env) -> int | None:
    limits = []
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.wrappers.TimeLimit):
            limits.append(env._max_episode_steps)
        env = env.env
    return min(limits, default=None)


def _seed_global_generators(seed: int) -> None:
    random.seed(seed)
    # Both are Mersenne Twisters: the last word keeps their streams apart.
    np.random.seed([seed % 2**32, seed // 2**32 % 2**32, 0x9E3779B9])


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
