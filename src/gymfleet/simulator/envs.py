"""A simulator's envs: builds them, proves that they work, and runs batches of resets and steps."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import gc
import itertools
import math
import sys
import time
import traceback
from collections.abc import Iterable, Iterator
from typing import Any

import gymnasium
import numpy as np

from gymfleet.simulator.backends import BACKENDS, GymnasiumBackend
from gymfleet.simulator.backends.gymnasium import Env
from gymfleet.simulator.problems import RecipeError, as_failure
from gymfleet.simulator.process_state import seed_global_generators, versions
from gymfleet.simulator.reach import reach
from gymfleet.simulator.rendering.devices import loaded_drivers
from gymfleet.simulator.rendering.modes import blame_mode
from gymfleet.simulator.rendering.proof import prove_frames
from gymfleet.simulator.shelf import Shelf
from gymfleet.simulator.stage import Stage
from gymfleet.simulator.validity import RESET_PARTS, STEP_PARTS, valid_parts, valid_reward
from gymfleet.wire.attributes import ERROR, restore_generator
from gymfleet.wire.messages import Built, Film, Message, Reach, Recipe, Reset, Results, Step
from gymfleet.wire.progress import (
    BUILD,
    CALL,
    CALLS,
    CLOSED,
    EPISODES,
    IDLE,
    RENDER,
    RESET,
    STEP,
    STEP_NANOSECONDS,
    STEPS,
    TRIAL_TASK,
    Progress,
)
from gymfleet.wire.spaces import describe_space
from gymfleet.wire.values import WireError, decode, encode

_OUT_OF_SPACE = "out of space"


class Envs(Stage):
    def __init__(self, progress: Progress) -> None:
        super().__init__(progress)
        self._backend: GymnasiumBackend | None = None
        self._shelf: Shelf | None = None
        self._tasks: list[str] = []
        self._warnings: dict[str, str] = {}
        # Of the episodes in progress, by slot.
        self._seeds: dict[int, int] = {}

    def build(self, recipe: Recipe) -> Built:
        """Envs that were built before are closed first."""
        self._backend = backend = self._backend or BACKENDS[recipe.type](recipe)
        self._tasks = [name for name, *_ in recipe.tasks]
        self._warnings.pop("video", None)
        try:
            self._construct(recipe)
            first = self._try_out(recipe, range(recipe.envs))
            tasks: dict[str, dict[str, Any]] = {name: {} for name in self._tasks[:1]}
            tasks.update(self._try_other_tasks(recipe, first))
        except WireError as error:
            raise RecipeError("spec.env", f"{error}; convert it with a wrapper") from None
        except Exception as error:
            blame_mode(error, recipe.rendering_mode)
            raise
        self.probe()
        if recipe.recycle_episodes == 1:
            self._construct(recipe)  # for an env that keeps state, even the trial must not come before
            self.probe()
        renderer = backend.renderer
        if renderer and recipe.needs_frames and not loaded_drivers():
            renderer += " (unused: the env draws on the CPU)"
            if recipe.rendering_mode == "gpu":
                self._warnings["no GL"] = (
                    "the env draws its frames on the CPU, so mode gpu serves only the policy"
                )
                print(self._warnings["no GL"], file=sys.stderr)
        return Built(**first, versions=versions(), tasks=tasks, renderer=renderer)

    @property
    def shelf(self) -> Shelf:
        assert self._shelf
        return self._shelf

    def warnings(self) -> dict[str, str]:
        return dict(self._warnings)

    def run(self, request: Reset | Step) -> list[list[Any]]:
        if isinstance(request, Reset):
            rows = self._reset(request)
            self._progress.header[EPISODES] += len(rows)
        else:
            started = time.perf_counter_ns()
            rows = self._step(request)
            self._progress.header[STEP_NANOSECONDS] += time.perf_counter_ns() - started
            self._progress.header[STEPS] += len(rows)
        if self._tasks:
            for slot, row in zip(request.slots, rows, strict=True):
                row[-1] = _with_task(row[-1], self._tasks[self.shelf.slots[slot].task])
        self._progress.enter(IDLE)
        return rows

    def reach(self, request: Reach) -> list[list[Any]]:
        self._progress.header[CALLS] += request.verb in ("call", "set") or bool(request.tasks)
        rows = []
        for at, (slot, argument) in enumerate(zip(request.slots, request.arguments, strict=True)):
            if request.tasks:
                self.shelf.use(slot, self._tasks.index(request.tasks[at]))
            self._progress.enter(CALL, slot)
            rows.append(reach(self.shelf.slots[slot].env, request.verb, argument))
            if request.verb == "set" and rows[-1][0] != ERROR:
                self.shelf.remember(slot, argument)
        self._progress.enter(IDLE)
        return rows

    def answer(self, request: Message) -> Message:
        return (
            Results(self.film(request), self.warnings())
            if isinstance(request, Film)
            else super().answer(request)
        )

    def film(self, request: Film) -> list[list[Any]]:
        """An episode is worth more than its video, so a `render` that raises is no fault."""
        rows = []
        for slot in request.slots:
            self._progress.reopen_episode(slot)  # its last frame comes after its end
            try:
                rows.append([self._frame(slot)])
            except Exception as error:
                traceback.print_exc()
                self._warnings["video"] = f"an episode has no video: {as_failure(error, RENDER).message}"
                rows.append([None])
            if slot not in self._seeds:
                self._progress.end_episode(slot)
        self._progress.enter(IDLE)
        return rows

    def with_generators(self, request: Reset) -> Reset:
        generators = [self.shelf.slots[slot].env.unwrapped._np_random for slot in request.slots]
        states = [
            dict(g.bit_generator.state) if isinstance(g, np.random.Generator) else None for g in generators
        ]
        return dataclasses.replace(request, generators=states)

    def end_episode(self, slot: int) -> None:
        self._seeds.pop(slot, None)
        self._progress.end_episode(slot)

    def check(self) -> None:
        assert self._backend
        self._backend.check()

    def close(self) -> None:
        shelf, self._shelf = self._shelf, None
        self._seeds.clear()
        self._progress.forget_episodes()
        if shelf:
            shelf.close()
        self._progress.enter(CLOSED)

    def _construct(self, recipe: Recipe) -> None:
        assert self._backend
        self.close()
        self._progress.enter(BUILD)
        self._backend.begin_build()
        if recipe.tasks:
            gc.collect()
        self._shelf = Shelf(recipe, self._backend, self._progress)
        self._shelf.fill()
        first, *others = (instance.env.observation_space for instance in self._shelf.slots.values())
        self._same_spaces = not recipe.tasks and all(
            encode(describe_space(s)) == encode(describe_space(first)) for s in others
        )

    def _reset(self, request: Reset) -> list[list[Any]]:
        rows = []
        for at, (slot, seed) in enumerate(zip(request.slots, request.seeds, strict=True)):
            given = dict[str, Any](seed=seed)
            self._progress.begin_episode(slot, request.episodes[at] if request.episodes else None, seed)
            if request.tasks:
                self.shelf.use(slot, self._tasks.index(request.tasks[at]), seed)
                self._progress.enter(RESET, slot)
            env = self.shelf.slots[slot].env
            self._seeds[slot] = -1 if seed is None else seed
            if seed is not None:
                seed_global_generators(seed)
            elif request.generators and (state := request.generators[at]):
                env.unwrapped.np_random = restore_generator(state)
            if request.options and request.options[at] is not None:
                given["options"] = request.options[at]
            observation, info = valid_parts(env.reset(**given), RESET_PARTS)
            rows.append([observation, info])
        self._inspect(request.slots, rows, RESET)
        if len(self._seeds) > 1 and any(seed is not None for seed in request.seeds):
            # Neighbours draw from this stream too. It must not be one that a retry elsewhere would repeat.
            seed_global_generators(hash((*self._seeds.values(), self._progress.header[STEPS])) % 2**63)
        return rows

    def _step(self, request: Step) -> list[list[Any]]:
        rows, instances, begin_step = [], self.shelf.slots, self._progress.begin_step
        for slot, action in zip(request.slots, request.actions, strict=True):
            begin_step(slot)
            result = instances[slot].env.step(action)
            # The usual case is spelt out, since a call costs a tenth of a light env's step.
            if not (type(result) is tuple and len(result) == len(STEP_PARTS) and type(result[-1]) is dict):
                valid_parts(result, STEP_PARTS)
            observation, reward, terminated, truncated, info = result
            if not (type(reward) is float and math.isfinite(reward)):
                reward = valid_reward(reward)
            rows.append([observation, reward, bool(terminated), bool(truncated), info])
        self._inspect(request.slots, rows, STEP)
        return rows

    def _inspect(self, slots: list[int], rows: list[list[Any]], phase: int) -> None:
        instances, alike = self.shelf.slots, len(rows) > 1 and self._same_spaces
        if alike and instances[slots[0]].inspector.all_pass([row[0] for row in rows]):
            return
        for slot, row in zip(slots, rows, strict=True):
            self._progress.enter(phase, slot)
            row[0] = instances[slot].inspector.inspect(row[0])
            if warning := instances[slot].inspector.warning:
                self._warnings.setdefault(_OUT_OF_SPACE, warning)

    def _frame(self, slot: int) -> Any:
        camera = self.shelf.slots[slot].camera
        if not camera:
            raise RecipeError("spec.rendering", "the job sets no size, and observes no pixels")
        self._progress.enter(RENDER, slot)
        return camera.render()

    def _try_other_tasks(self, recipe: Recipe, first: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yields each one's name, and the fields in which it differs from the first."""
        for task in recipe.trial_tasks:
            self._progress.header[TRIAL_TASK] = task
            self.shelf.use(0, task)
            facts = self._try_out(recipe, [0])
            yield (
                self._tasks[task],
                {key: it for key, it in facts.items() if encode(it) != encode(first[key])},
            )
        self._progress.header[TRIAL_TASK] = 0
        self.shelf.use(0, 0)

    def _try_out(self, recipe: Recipe, slots: Iterable[int]) -> dict[str, Any]:
        """Returns the fields of `Built` that belong to one task."""
        assert self._backend
        for slot in slots:
            instance = self.shelf.slots[slot]
            moments = self._play(slot, recipe.trial_seed)
            next(moments)
            info = next(moments)
            # For videos alone, one env of each task is proof enough, and GL contexts are slow to make.
            if recipe.observe != "state" or (slot == 0 and instance.task < recipe.videos):
                frames = (self._frame(slot) for _ in itertools.chain([info], moments))
                if warning := prove_frames(frames, recipe):
                    print(warning, file=sys.stderr)
                    self._warnings["still frames"] = warning
            instance.inspector.warning = None
            self._warnings.pop(_OUT_OF_SPACE, None)
            self.end_episode(slot)
        self._backend.check_renderer()
        env = instance.env
        return {
            "observation_space": describe_space(env.observation_space),
            "action_space": describe_space(env.action_space),
            "gymnasium_spec": instance.gymnasium_spec,
            "render_mode": env.render_mode,
            "metadata": _as_data(env.metadata),
            "max_episode_steps": _time_limit(env),
            "step_info": _as_data(_with_task(info, self._tasks[instance.task]) if self._tasks else info),
        }

    def _play(self, slot: int, first_seed: int) -> Iterator[Any]:
        """Episodes of random actions. Yields the info of each reset and step."""
        actions = copy.deepcopy(self.shelf.slots[slot].env.action_space)
        actions.seed(first_seed)
        for seed in itertools.count(first_seed):
            [row] = self._reset(Reset([slot], [seed]))
            while True:
                encode(row[0])
                yield row[-1]
                if any(row[2:4]):
                    break
                [row] = self._step(Step([slot], [actions.sample()]))


def _with_task(info: Any, name: str) -> dict[Any, Any]:
    return {**info, "task": name, **({"env_task": info["task"]} if "task" in info else {})}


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
