"""The env in each slot, and those of other tasks that are kept for their next episode."""

from __future__ import annotations

import gc
import traceback
from typing import Any

from gymfleet.simulator.backends import GymnasiumBackend
from gymfleet.simulator.build import Instance, build_instance
from gymfleet.simulator.process_state import resident_bytes, seed_global_generators
from gymfleet.simulator.rendering.mujoco_viewer import free_contexts
from gymfleet.wire.attributes import unpack_attribute
from gymfleet.wire.messages import Recipe
from gymfleet.wire.progress import BUILD, CLOSE, Progress

# Envs that are built once the simulator has grown by this much are closed when their slot moves on.
# Tasks come in turn, so dropping the one that was used longest ago would always drop the next.
KEPT_BYTES = 512 * 2**20


class Shelf:
    def __init__(self, recipe: Recipe, backend: GymnasiumBackend, progress: Progress) -> None:
        self._recipe, self._backend, self._progress = recipe, backend, progress
        self.slots: dict[int, Instance] = {}
        self._idle: list[Instance] = []
        self._keepers: set[Instance] = set()
        self._attributes: dict[int, dict[str, Any]] = {}
        self._builds = 0
        self._full_at: int | None = None

    def fill(self) -> None:
        """Every slot gets the first task."""
        for slot in range(self._recipe.envs):
            self.use(slot, 0)

    def use(self, slot: int, task: int, seed: int | None = None) -> Instance:
        """`seed` is that of the episode for which the slot needs that task."""
        if slot in self.slots:
            if self.slots[slot].task == task:
                return self.slots[slot]
            self._put_away(slot)
        self._progress.set_task(slot, task)
        self._progress.enter(BUILD, slot)
        if instance := next((idle for idle in self._idle if idle.task == task), None):
            self._idle.remove(instance)
        else:
            instance = self._build(task, seed)
        self.slots[slot] = instance
        for name, packed in self._attributes.get(slot, {}).items():
            instance.env.set_wrapper_attr(name, unpack_attribute(packed))
        return instance

    def remember(self, slot: int, packed_by_name: dict[str, Any]) -> None:
        """Attributes that were set, for the envs that will follow in this slot."""
        self._attributes.setdefault(slot, {}).update(packed_by_name)

    def close(self) -> None:
        instances = [*self.slots.values(), *self._idle]
        self.slots, self._idle, self._keepers = {}, [], set()
        for instance in instances:
            self._close(instance)

    def _build(self, task: int, seed: int | None) -> Instance:
        # Different for each env: one that draws a seed here would otherwise repeat another's episodes.
        seed_global_generators(self._recipe.build_seed + self._builds if seed is None else seed + 2**32)
        self._builds += 1
        instance = build_instance(self._recipe, task, self._backend)
        if self._recipe.tasks and self._backend.keeps_idle_envs and self._recipe.recycle_episodes != 1:
            if self._builds <= self._recipe.envs:
                # Kept envs must not pass for a leak.
                room = ((self._recipe.recycle_bytes or 2**62) - resident_bytes()) // 2
                self._full_at = resident_bytes() + min(KEPT_BYTES, room)
            if self._full_at and resident_bytes() < self._full_at:
                self._keepers.add(instance)
            else:
                self._full_at = None
        return instance

    def _put_away(self, slot: int) -> None:
        instance = self.slots.pop(slot)
        # An env with a slot's own attributes must not turn up in another.
        if instance in self._keepers and not (self._attributes.get(slot) and self._recipe.envs > 1):
            if self._recipe.observe == "state":
                free_contexts(instance.env)
            self._idle.append(instance)
            return
        self._keepers.discard(instance)
        self._close(instance, slot)
        del instance
        # Envs are full of cycles, and the collector does not see how much native memory hangs on one.
        gc.collect()

    def _close(self, instance: Instance, *slot: int) -> None:
        self._progress.enter(CLOSE, *slot)
        try:
            instance.env.close()
        except Exception:
            traceback.print_exc()
