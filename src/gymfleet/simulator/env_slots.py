"""The env in each slot, and idle envs of other tasks, which are kept for their next episode."""

import traceback
from collections import defaultdict
from dataclasses import replace
from typing import Any

from gymfleet.simulator.attributes import repeat
from gymfleet.simulator.backends.backend import Backend
from gymfleet.simulator.backends.engine import Env
from gymfleet.simulator.backends.mujoco import free_contexts
from gymfleet.simulator.build import Instance, build_instance
from gymfleet.simulator.process_state import resident_bytes, seed_global_generators
from gymfleet.simulator.reset_settings import prepare_reset
from gymfleet.wire.attributes import Changes, pack_attribute
from gymfleet.wire.messages import Recipe
from gymfleet.wire.progress import BUILD, CALL, CLOSE, NO_SLOT, RESET, Progress
from gymfleet.wire.values import decode
from gymfleet.wire.variation import ATTRIBUTES, KWARGS, RESET_OPTIONS, Variation

# Envs that are built once the simulator has grown by this much are closed when their slot moves on.
# Tasks come in turn, so dropping the one that was used longest ago would always drop the next.
KEPT_BYTES = 512 * 2**20


class EnvSlots:
    """Builds, keeps and closes a simulator's envs as their slots change task."""

    def __init__(self, recipe: Recipe, backend: Backend, progress: Progress) -> None:
        self._recipe, self._backend, self._progress = recipe, backend, progress
        self._as_written = recipe
        self.variation: Variation | None = None
        self.slots: dict[int, Instance] = {}
        self._idle: list[Instance] = []
        self._keepers: set[Instance] = set()
        self._changes: defaultdict[int, Changes] = defaultdict(Changes)
        self._builds = 0
        self._full_at: int | None = None

    @property
    def _keeps_idle_envs(self) -> bool:
        """True only if envs may share a process: even an idle env can hold a GL context or an engine."""
        recipe = self._recipe
        shares = recipe.envs > 1 and recipe.recycle_episodes != 1
        allowed = all(engine.allows_idle_envs for engine in self._backend.engines)
        return bool(recipe.tasks) and recipe.tried and shares and allowed

    def vary(self, variation: Variation | None) -> None:
        """Has later builds and resets follow the variation. `use` replaces the envs that this closes."""
        if str(variation) == str(self.variation):  # `==` would take 1 for True
            return
        # An env may keep a reset option for its later episodes.
        has_marks = self.variation and self.variation.kind in (KWARGS, ATTRIBUTES, RESET_OPTIONS)
        if has_marks or (variation and variation.kind == KWARGS):
            self.close()
            self._backend.clear_away()
        self.variation = variation
        self._recipe = _varied(self._as_written, variation) if variation else self._as_written

    def use(self, slot: int, task: int, seed: int | None = None) -> Instance:
        """Returns the slot's env, after switching it to the task. `seed` is that of the coming episode."""
        if slot in self.slots:
            if self.slots[slot].task == task:
                return self.slots[slot]
            self._put_away(slot)
        self._progress.set_task(slot, task)
        self._progress.enter(BUILD, slot)
        if instance := next((idle for idle in self._idle if idle.task == task), None):
            self._idle.remove(instance)
        else:
            instance = self._build(slot, task, seed)
        self.slots[slot] = instance
        for change in self._changes[slot].encoded():
            if error := self._repeat(slot, change):
                raise RuntimeError(f"the next task's env refused an earlier change:\n{error[1][2]}")
        return instance

    def reset_arguments(self, slot: int, number: int | None, given: dict[Any, Any] | None) -> dict[str, Any]:
        """Sets `resetAttributes`, and returns the kwargs for `reset`. `given` options replace the job's."""
        instance = self.slots[slot]
        own = prepare_reset(instance.env, self._recipe, instance.task, number) if self._recipe.resets else {}
        options = own | (given or {}) if own else given
        return {} if options is None else {"options": options}

    def remember(self, slot: int, verb: str, argument: list[Any]) -> None:
        """Notes a change to the slot's env, to repeat it on the envs of later tasks in this slot."""
        if self._recipe.tasks:
            self._changes[slot].add(verb, argument)

    def restore(self, slot: int, changes: list[bytes]) -> list[Any]:
        """Repeats on the slot's env the changes that its forerunner in another simulator had.

        Returns a row of Results, which maps the name of each refused change to its error.
        """
        refused = {}
        for change in changes:
            verb, argument = decode(change)
            if error := self._repeat(slot, change):
                refused[argument[0]] = ": ".join(error[1][:2])
            else:
                self.remember(slot, verb, argument)
        return [*pack_attribute(refused), False]

    def close(self) -> None:
        instances = [*self.slots.values(), *self._idle]
        self.slots, self._idle, self._keepers = {}, [], set()
        for instance in instances:
            self._close(instance.env, NO_SLOT)

    def _repeat(self, slot: int, change: bytes) -> list[Any] | None:
        instance = self.slots[slot]
        self._progress.enter(CALL, slot)
        error = repeat(instance.env, *decode(change))
        if error and not instance.has_played:  # the change may work only during an episode
            self._progress.enter(RESET, slot)
            instance.has_played = True
            instance.env.reset(**self.reset_arguments(slot, 0, None))
            return self._repeat(slot, change)
        return error

    def _build(self, slot: int, task: int, seed: int | None) -> Instance:
        if self._recipe.tried and self._recipe.observe != "state" and task not in self._recipe.frame_shapes:
            # Another simulator has tried this task, and learning the shape of its frames takes a reset.
            self._close(build_instance(self._recipe, task, self._backend).env, slot)
            self._backend.clear_away()
            self._progress.enter(BUILD, slot)
        # Each env gets another seed, or envs that draw their own seed here would play the same episodes.
        seed_global_generators(self._recipe.build_seed + self._builds if seed is None else seed + 2**32)
        self._builds += 1
        instance = build_instance(self._recipe, task, self._backend)
        if self._keeps_idle_envs:
            if self._builds <= self._recipe.envs:
                # Idle envs must stay well below the recycling limit, or they would pass for a leak.
                room = ((self._recipe.recycle_bytes or 2**62) - resident_bytes()) // 2
                self._full_at = resident_bytes() + min(KEPT_BYTES, room)
            if self._full_at and resident_bytes() < self._full_at:
                self._keepers.add(instance)
            else:
                self._full_at = None
        return instance

    def _put_away(self, slot: int) -> None:
        instance = self.slots.pop(slot)
        # An env with a slot's own changes must not turn up in another.
        if instance in self._keepers and not self._changes[slot]:
            if self._recipe.observe == "state":
                free_contexts(instance.env)
            self._idle.append(instance)
            return
        self._keepers.discard(instance)
        self._close(instance.env, slot)
        del instance
        self._backend.clear_away()

    def _close(self, env: Env, slot: int) -> None:
        self._progress.enter(CLOSE, slot)
        try:
            env.close()
        except Exception:
            traceback.print_exc()
        for engine in self._backend.engines:
            engine.note_closed(env)


def _varied(recipe: Recipe, variation: Variation) -> Recipe:
    """The recipe with the variation's value, which replaces a task's own too."""
    change = {variation.name: variation.value}
    if variation.kind == KWARGS:
        tasks = [(name, env_id, kwargs | change) for name, env_id, kwargs in recipe.tasks]
        return replace(recipe, kwargs=recipe.kwargs | change, tasks=tasks)
    if variation.kind not in (RESET_OPTIONS, ATTRIBUTES):
        return recipe
    resets = {}
    names: list[str | None] = [name for name, *_ in recipe.tasks]
    for task in names or [None]:
        options, attributes = recipe.resets.get(task, [{}, {}])
        is_option = variation.kind == RESET_OPTIONS
        resets[task] = [options | change, attributes] if is_option else [options, attributes | change]
    return replace(recipe, resets=resets)
