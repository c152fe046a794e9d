"""A simulator's envs: builds them, and runs batches of resets and steps."""

import dataclasses
import traceback
from math import isfinite
from time import perf_counter_ns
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
from gymfleet.simulator.variation_trial import spaces_in, why_not_to_build, why_not_to_play
from gymfleet.wire.attributes import restore_generator
from gymfleet.wire.lease_messages import AccessAttribute, Render, Reset, Results, Step, TryVariation
from gymfleet.wire.messages import Fresh, Message, Recipe, Tried
from gymfleet.wire.progress import (
    BUILD,
    CALL,
    CALLS,
    EPISODES,
    IDLE,
    PHASE,
    RENDER,
    RESET,
    RETIRE,
    STEP,
    STEP_NANOSECONDS,
    STEPS,
    Progress,
)
from gymfleet.wire.snapshot import snapshot
from gymfleet.wire.spaces import describe_space
from gymfleet.wire.values import WireError, copied, encode
from gymfleet.wire.variation import Variation


class Envs(Simulation):
    """Gymnasium envs. They may share arrays, so each result is copied before the next env is called."""

    # Set by `build`.
    backend: Backend
    env_slots: EnvSlots
    _recipe: Recipe

    def __init__(self, progress: Progress) -> None:
        super().__init__(progress)
        self._has_built = False
        self._tasks: list[str] = []
        self._warnings: dict[str, str] = {}
        self._same_spaces = False
        # The seeds of the episodes in progress, by slot.
        self._seeds: dict[int, int] = {}
        # By task, the spaces that it has without a variation.
        self._usual_spaces: dict[int, Any] = {}

    def build(self, recipe: Recipe) -> Tried | Fresh:
        """Closes any earlier envs, and builds new ones: for the trial, or after it for a lease."""
        self.close()
        self._progress.enter(BUILD)
        if not self._has_built:
            self.backend = Backend(recipe)
        self.env_slots = EnvSlots(recipe, self.backend, self._progress)
        self._recipe, self._has_built = recipe, True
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
        return self._warnings

    def run(self, request: Reset | Step) -> list[list[Any]]:
        rows = self._reset(request) if isinstance(request, Reset) else self._step_all(request)
        self._progress.enter(IDLE)
        return rows

    def step(self, slot: int, action: Any) -> list[Any]:
        before = self.env_nanoseconds
        row = self._step_env(slot, action, False)
        row[0] = self._inspected(slot, row[0])
        self._count_steps(1, self.env_nanoseconds - before)
        return row

    def detached(self, row: list[Any]) -> list[Any]:
        return [*row[:-1], snapshot(row[-1], self._as_data)]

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
        if isinstance(request, TryVariation):
            return Results([[self._try_variation(request.reset)]], {})
        return super().answer(request)

    def render(self, request: Render) -> list[list[Any]]:
        """Renders each slot. An episode is worth more than its video, so an error here is no fault."""
        rows = []
        started = perf_counter_ns()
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
        self.env_nanoseconds += perf_counter_ns() - started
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

    def _try_variation(self, reset: Reset) -> str | None:
        """Why the reset's variation cannot be played, if it cannot. An error here is no fault."""
        variation = Variation(*reset.variation or ())
        task = self._tasks.index(reset.tasks[0]) if reset.tasks else 0
        self._progress.header[CALLS] += 1
        try:
            if complaint := why_not_to_build(variation, self._recipe, task):
                return complaint
            if task not in self._usual_spaces:
                self.env_slots.vary(None)
                self._usual_spaces[task] = spaces_in(self.env_slots.use(0, task).env)
            self._reset(reset)
            return why_not_to_play(self.env_slots, reset, self._usual_spaces[task])
        except RecipeError as error:
            return str(error)
        except Exception as error:
            self._progress.header[RETIRE] = 1  # an env that has failed is never used again
            return as_failure(error, self._progress.header[PHASE]).message
        finally:
            self.end_episode(0)
            self._progress.enter(IDLE)

    def _upright(self, slot: int) -> Any:
        """A frame for a video. What a policy observes stays as the env draws it."""
        frame = self.frame(slot)
        camera = self.env_slots.slots[slot].camera
        is_turned = camera and any(engine.is_upside_down(camera.env) for engine in self.backend.engines)
        return frame[::-1, ::-1] if is_turned and isinstance(frame, np.ndarray) else frame

    def _reset(self, request: Reset) -> list[list[Any]]:
        rows = []
        started = perf_counter_ns()
        engines, alarms = self.backend.engines, self.backend.alarms
        variation = Variation(*request.variation) if request.variation else None
        self.env_slots.vary(variation)
        for at, (slot, seed) in enumerate(zip(request.slots, request.seeds, strict=True)):
            self._progress.begin_episode(slot, request.episodes[at] if request.episodes else None, seed)
            if request.tasks or slot not in self.env_slots.slots:
                self.env_slots.use(slot, self._tasks.index(request.tasks[at]) if request.tasks else 0, seed)
                self._progress.enter(RESET, slot)
            instance = self.env_slots.slots[slot]
            self._seeds[slot] = -1 if seed is None else seed
            if request.independent and instance.has_played:
                for engine in engines:
                    engine.forget_episodes(instance.env)
            instance.has_played = True
            if self._recipe.benchmark:
                instance.env.unwrapped.is_lock_step = not request.independent  # type: ignore[attr-defined]
            if seed is not None:
                seed_global_generators(seed)
            elif request.generators and (state := request.generators[at]):
                instance.env.unwrapped.np_random = restore_generator(state)
            number = request.numbers[at] if request.numbers else None
            options = request.options[at] if request.options else None
            given = self.env_slots.reset_arguments(slot, number, options)
            if warning := instance.prepare_for(request):
                self._warnings["training wrappers"] = warning
            if variation:
                instance.disturb(variation, seed or 0, number or 0)
            observation, info = valid_parts(instance.played.reset(seed=seed, **given), RESET_PARTS)
            for engine in engines:
                engine.note_reset(instance.env)
            if alarms:
                raise Invalid(alarms[0])
            observation = self._inspected(slot, observation)
            if self._tasks:
                info = _with_task(info, self._tasks[instance.task])
            if slot != request.slots[-1]:
                observation = snapshot(observation, copied)
            rows.append(self.detached([observation, info]))
        self.env_nanoseconds += perf_counter_ns() - started
        if self._recipe.tried:
            self._progress.header[EPISODES] += len(rows)
        if len(self._seeds) > 1 and any(seed is not None for seed in request.seeds):
            # The other envs draw from this stream too, so a retry elsewhere must not repeat it.
            seed_global_generators(hash((*self._seeds.values(), self._progress.header[STEPS])) % 2**63)
        return rows

    def _step_all(self, request: Step) -> list[list[Any]]:
        rows = []
        slots, actions, unread = request.slots, request.actions, request.unread or ()
        before = self.env_nanoseconds
        for at, slot in enumerate(slots):
            row = self._step_env(slot, actions[at], slot in unread)
            row[-1] = snapshot(row[-1], self._as_data) if row[-1] else {}
            if slot != slots[-1]:  # the last observation is sent before any env runs again
                row[0] = snapshot(row[0], copied)
            rows.append(row)
        are_alike = len(rows) > 1 and self._same_spaces and not self.env_slots.variation
        if not (are_alike and self.env_slots.slots[slots[0]].inspector.all_pass([row[0] for row in rows])):
            for slot, row in zip(slots, rows, strict=True):
                self._progress.enter(STEP, slot)
                row[0] = self._inspected(slot, row[0], slot in unread)
        self._count_steps(len(rows), self.env_nanoseconds - before)
        return rows

    def _step_env(self, slot: int, action: Any, is_unread: bool) -> list[Any]:
        """Checks all but the observation. Usual cases are spelt out, since calls cost a light env much."""
        instance = self.env_slots.slots[slot]
        self._progress.begin_step(slot)
        started = perf_counter_ns()
        result = instance.step_unread(action) if is_unread else instance.played.step(action)
        self.env_nanoseconds += perf_counter_ns() - started
        if self.backend.alarms:
            raise Invalid(self.backend.alarms[0])
        if not (type(result) is tuple and len(result) == len(STEP_PARTS) and type(result[-1]) is dict):
            valid_parts(result, STEP_PARTS)
        observation, reward, terminated, truncated, info = result
        reward = float(reward) if isinstance(reward, float) and isfinite(reward) else valid_reward(reward)
        if self._tasks:
            info = _with_task(info, self._tasks[instance.task])
        return [observation, reward, bool(terminated), bool(truncated), info]

    def _inspected(self, slot: int, observation: Any, is_unread: bool = False) -> Any:
        """Checks an observation, and then adds a variation's noise, which is not the env's to answer for."""
        instance = self.env_slots.slots[slot]
        inspector = instance.inspector
        if not is_unread:  # `step_unread` has checked it
            observation = inspector.inspect(observation)
        if inspector.warning:
            self._warnings.setdefault("out of space", inspector.warning)
        return instance.observation_noise.add(observation) if instance.observation_noise else observation

    def _count_steps(self, steps: int, nanoseconds: int) -> None:
        if self._recipe.tried:  # a trial's steps are not the worker's work
            header = self._progress.header
            header[STEPS] += steps
            header[STEP_NANOSECONDS] += nanoseconds

    def _as_data(self, part_of_info: Any) -> Any:
        return copied(part_of_info, self._stand_in)

    def _stand_in(self, value: object) -> str:
        kind = type(value).__qualname__
        self._warnings[kind] = f"info holds a {kind}, which is not plain data; it arrives as its repr()"
        return repr(value)


def _with_task(info: Any, name: str) -> dict[Any, Any]:
    return {**info, "task": name, **({"env_task": info["task"]} if "task" in info else {})}
