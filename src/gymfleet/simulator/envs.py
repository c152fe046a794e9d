"""A simulator's envs: builds them, and runs batches of resets and steps."""

import dataclasses
import math
import time
import traceback
from collections.abc import Container
from typing import Any

import numpy as np

from gymfleet.simulator.attributes import access_attributes
from gymfleet.simulator.backends.backend import Backend
from gymfleet.simulator.env_slots import EnvSlots
from gymfleet.simulator.problems import RecipeError, as_failure
from gymfleet.simulator.process_state import seed_global_generators
from gymfleet.simulator.rendering.modes import blame_mode
from gymfleet.simulator.simulation import Simulation
from gymfleet.simulator.trial import Trial
from gymfleet.simulator.validity import RESET_PARTS, STEP_PARTS, Invalid, valid_parts, valid_reward
from gymfleet.wire.attributes import restore_generator
from gymfleet.wire.messages import (
    AccessAttribute,
    Fresh,
    Message,
    Recipe,
    Render,
    Reset,
    Results,
    Step,
    Tried,
)
from gymfleet.wire.progress import (
    BUILD,
    CALL,
    CALLS,
    EPISODES,
    IDLE,
    RENDER,
    RESET,
    STEP,
    STEP_NANOSECONDS,
    STEPS,
    Progress,
)
from gymfleet.wire.snapshot import snapshot
from gymfleet.wire.spaces import describe_space
from gymfleet.wire.values import WireError, copied, encode


class Envs(Simulation):
    """Gymnasium envs. They may share arrays, so each result is copied before the next env is called."""

    # Set by `build`.
    backend: Backend
    env_slots: EnvSlots

    def __init__(self, progress: Progress) -> None:
        super().__init__(progress)
        self._has_built = False
        self._tasks: list[str] = []
        self._warnings: dict[str, str] = {}
        self._same_spaces = False
        # The seeds of the episodes in progress, by slot.
        self._seeds: dict[int, int] = {}

    def build(self, recipe: Recipe) -> Tried | Fresh:
        """Closes any earlier envs, and builds new ones: for the trial, or after it for a lease."""
        self.close()
        self._progress.enter(BUILD)
        if not self._has_built:
            self.backend = Backend(recipe)
        self.env_slots = EnvSlots(recipe, self.backend, self._progress)
        self._has_built = True
        self._tasks = [name for name, *_ in recipe.tasks]
        self._warnings = dict(recipe.warnings)
        self._same_spaces = False
        try:
            if not recipe.tried:
                return Trial(self, recipe, self._progress).run()
            spaces = [self.env_slots.use(slot, 0).env.observation_space for slot in range(recipe.envs)]
        except WireError as error:
            raise RecipeError("spec.env", f"{error}; convert it with a wrapper") from None
        except Exception as error:
            blame_mode(error, recipe.rendering_mode)
            raise
        self._same_spaces = not recipe.tasks and len({encode(describe_space(space)) for space in spaces}) == 1
        self.probe()
        return Fresh()

    def warnings(self) -> dict[str, str]:
        return dict(self._warnings)

    def run(self, request: Reset | Step) -> list[list[Any]]:
        started = time.perf_counter_ns()
        rows = self.advance(request)
        header = self._progress.header
        if isinstance(request, Reset):
            header[EPISODES] += len(rows)
        else:
            header[STEP_NANOSECONDS] += time.perf_counter_ns() - started
            header[STEPS] += len(rows)
        self._progress.enter(IDLE)
        return rows

    def advance(self, request: Reset | Step) -> list[list[Any]]:
        """Resets or steps as `run` does, without adding to the worker's counters."""
        rows = self._reset(request) if isinstance(request, Reset) else self._step(request)
        if self._tasks:
            for slot, row in zip(request.slots, rows, strict=True):
                row[-1] = _with_task(row[-1], self._tasks[self.env_slots.slots[slot].task])
        return rows

    def access_attributes(self, request: AccessAttribute) -> list[list[Any]]:
        if request.verb in ("call", "set", "restore") or request.tasks:
            self._progress.header[CALLS] += 1
        rows = []
        for at, (slot, argument) in enumerate(zip(request.slots, request.arguments, strict=True)):
            if request.tasks:
                self.env_slots.use(slot, self._tasks.index(request.tasks[at]))
            self._progress.enter(CALL, slot)
            if request.verb == "restore":
                rows.append(self.env_slots.restore(slot, argument))
                continue
            kept = copied(argument)  # the env may change what it is given
            rows.append(access_attributes(self.env_slots.slots[slot].env, request.verb, argument))
            if rows[-1][-1]:
                self.env_slots.remember(slot, request.verb, kept)
        self._progress.enter(IDLE)
        return rows

    def answer(self, request: Message) -> Message:
        if isinstance(request, Render):
            return Results(self.render(request), self.warnings())
        return super().answer(request)

    def render(self, request: Render) -> list[list[Any]]:
        """Renders each slot. An episode is worth more than its video, so an error here is no fault."""
        rows = []
        for slot in request.slots:
            self._progress.reopen_episode(slot)  # an episode's last frame is drawn after its end
            try:
                rows.append([snapshot(self._upright(slot), copied)])
            except Exception as error:
                traceback.print_exc()
                self._warnings["video"] = f"an episode has no video: {as_failure(error, RENDER).message}"
                rows.append([None])
            if slot not in self._seeds:
                self._progress.end_episode(slot)
        self._progress.enter(IDLE)
        return rows

    def frame(self, slot: int) -> Any:
        camera = self.env_slots.slots[slot].camera
        if not camera:
            raise RecipeError("spec.rendering", "the job sets no size, and observes no pixels")
        self._progress.enter(RENDER, slot)
        return camera.render()

    def with_generators(self, request: Reset) -> Reset:
        states = []
        for at, (slot, seed) in enumerate(zip(request.slots, request.seeds, strict=True)):
            if seed is None and request.tasks:
                self.env_slots.use(slot, self._tasks.index(request.tasks[at]))
            generator = self.env_slots.slots[slot].env.unwrapped.np_random if seed is None else None
            is_numpys = isinstance(generator, np.random.Generator)
            states.append(dict(generator.bit_generator.state) if generator and is_numpys else None)
        return dataclasses.replace(request, generators=states)

    def end_episode(self, slot: int) -> None:
        self._seeds.pop(slot, None)
        self._progress.end_episode(slot)

    def check(self) -> None:
        self.backend.check()

    def close(self) -> None:
        self._seeds.clear()
        self._progress.forget_episodes()
        if self._has_built:
            self.env_slots.close()
            self.backend.clear_away()
        super().close()

    def _upright(self, slot: int) -> Any:
        """A frame for a video. What a policy observes stays as the env draws it."""
        frame = self.frame(slot)
        camera = self.env_slots.slots[slot].camera
        is_turned = camera and any(engine.is_upside_down(camera.env) for engine in self.backend.engines)
        return frame[::-1, ::-1] if is_turned and isinstance(frame, np.ndarray) else frame

    def _reset(self, request: Reset) -> list[list[Any]]:
        rows = []
        engines, alarms = self.backend.engines, self.backend.alarms
        for at, (slot, seed) in enumerate(zip(request.slots, request.seeds, strict=True)):
            self._progress.begin_episode(slot, request.episodes[at] if request.episodes else None, seed)
            if request.tasks:
                self.env_slots.use(slot, self._tasks.index(request.tasks[at]), seed)
                self._progress.enter(RESET, slot)
            instance = self.env_slots.slots[slot]
            self._seeds[slot] = -1 if seed is None else seed
            if request.independent and instance.has_played:
                for engine in engines:
                    engine.forget_episodes(instance.env)
            instance.has_played = True
            if seed is not None:
                seed_global_generators(seed)
            elif request.generators and (state := request.generators[at]):
                instance.env.unwrapped.np_random = restore_generator(state)
            number = request.numbers[at] if request.numbers else None
            options = request.options[at] if request.options else None
            given = self.env_slots.reset_arguments(slot, number, options)
            if warning := instance.prepare_for(request):
                self._warnings["training wrappers"] = warning
            observation, info = valid_parts(instance.played.reset(seed=seed, **given), RESET_PARTS)
            for engine in engines:
                engine.note_reset(instance.env)
            if alarms:
                raise Invalid(alarms[0])
            if slot != request.slots[-1]:
                observation = snapshot(observation, copied)
            rows.append([observation, snapshot(info, self._as_data)])
        self._inspect(request.slots, rows, RESET)
        if len(self._seeds) > 1 and any(seed is not None for seed in request.seeds):
            # The other envs draw from this stream too, so a retry elsewhere must not repeat it.
            seed_global_generators(hash((*self._seeds.values(), self._progress.header[STEPS])) % 2**63)
        return rows

    def _step(self, request: Step) -> list[list[Any]]:
        rows = []
        # Looked up once, since the loop is the per-step path.
        instances, alarms, begin_step = self.env_slots.slots, self.backend.alarms, self._progress.begin_step
        last, unread = request.slots[-1:], request.unread or ()
        for slot, action in zip(request.slots, request.actions, strict=True):
            begin_step(slot)
            instance = instances[slot]
            result = instance.step_unread(action) if slot in unread else instance.played.step(action)
            if alarms:
                raise Invalid(alarms[0])
            # The usual case is spelt out, since a call costs a tenth of a light env's step.
            if not (type(result) is tuple and len(result) == len(STEP_PARTS) and type(result[-1]) is dict):
                valid_parts(result, STEP_PARTS)
            observation, reward, terminated, truncated, info = result
            if not (type(reward) is float and math.isfinite(reward)):
                reward = valid_reward(reward)
            if slot not in last:  # the last observation is sent before any env runs again
                observation = snapshot(observation, copied)
            info = snapshot(info, self._as_data) if info else {}
            rows.append([observation, reward, bool(terminated), bool(truncated), info])
        self._inspect(request.slots, rows, STEP, unread)
        return rows

    def _inspect(
        self, slots: list[int], rows: list[list[Any]], phase: int, unread: Container[int] = ()
    ) -> None:
        instances = self.env_slots.slots
        alike = len(rows) > 1 and self._same_spaces
        if alike and instances[slots[0]].inspector.all_pass([row[0] for row in rows]):
            return
        for slot, row in zip(slots, rows, strict=True):
            self._progress.enter(phase, slot)
            if slot not in unread:  # `step_unread` has checked the others
                row[0] = instances[slot].inspector.inspect(row[0])
            if warning := instances[slot].inspector.warning:
                self._warnings.setdefault("out of space", warning)

    def _as_data(self, part_of_info: Any) -> Any:
        return copied(part_of_info, self._stand_in)

    def _stand_in(self, value: object) -> str:
        kind = type(value).__qualname__
        self._warnings[kind] = f"info holds a {kind}, which is not plain data; it arrives as its repr()"
        return repr(value)


def _with_task(info: Any, name: str) -> dict[Any, Any]:
    return {**info, "task": name, **({"env_task": info["task"]} if "task" in info else {})}
