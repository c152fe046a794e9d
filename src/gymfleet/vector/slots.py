"""A fixed row of envs, over simulators that come and go. Each kind of lock-step env is a view of this."""

import copy
import math
import operator
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded

from gymfleet.errors import EnvError
from gymfleet.leasing.fault_history import MAX_FAULTS_IN_A_ROW, FaultHistory
from gymfleet.leasing.provider import SimulatorProvider
from gymfleet.leasing.tasks import require_whole_scenes, task_at
from gymfleet.spec.faults import Fault
from gymfleet.vector.simulators import Simulators
from gymfleet.wire.attributes import Changes, unpack_attribute
from gymfleet.wire.lease_messages import AccessAttribute, Reset, Step
from gymfleet.wire.messages import Description, Message
from gymfleet.wire.values import encode

Row = list[Any]
Start = tuple[int | None, dict[Any, Any] | None]
"""The seed and the options of a reset."""
Rows = dict[int, Row]
_UNSEEDED: Start = None, None
# By simulator, the faults at one reset or call.
_Tries = defaultdict[int, int]

# Faults in a row before a reset or a call is given up.
_MAX_TRIES = 5
_RECYCLED = (
    "a simulator was recycled while other envs in it were in episodes, which were truncated with "
    'info["recycled"]; with envsPerSimulator 1 none is'
)
_SHORTENED = "{} was called or set so often that a simulator which took over got only the latest of that"
_REFUSED = "{} could not be repeated in a simulator that took over, and was left out: {}"
_GENERATOR = ("np_random", "_np_random", "seed")


class Truncation(list[Any]):
    """The row of a step that was not taken, because the simulator had gone."""


@dataclass
class _Slot:
    # The number of its simulator: the usual one, or that of one on a draining worker until its episode ends.
    simulator: int
    # Picks the task of its latest episode, or of its first if it has had none.
    turn: int
    has_had_a_turn: bool = False
    # The turn at which its env was last reset.
    turn_here: int = 0
    # Whether `changes` have been repeated on its env in the present simulator.
    restored: bool = False
    observation: Any = None
    # Whether it has been reset on the present simulator, and whether that episode goes on.
    begun: bool = False
    running: bool = False
    # The info of the truncation that its next step is to give.
    cut: dict[str, Any] | None = None
    # Seeds an env that takes another's place, which might otherwise repeat the other's episodes.
    seeds: np.random.Generator = field(default_factory=np.random.default_rng)
    # False until its first reset, and after the trainer has set its generator: that is then left alone.
    needs_seeds: bool = False
    changes: Changes = field(default_factory=Changes)


class Slots:
    """Resets and steps envs by slot, and turns a lost simulator into truncated episodes."""

    def __init__(
        self,
        provider: SimulatorProvider,
        description: Description,
        count: int,
        wait_timeout: float | None,
        history: FaultHistory,
    ) -> None:
        require_whole_scenes(description, count)
        self._each = description.envs_per_simulator
        self._slots = [_Slot(slot // self._each, slot) for slot in range(count)]
        self._tasks = list(description.tasks)
        self._count = math.ceil(count / self._each)
        self._history = history
        self._simulators = Simulators(provider, self._count, wait_timeout, history)
        # By simulator, the steps that have faulted since one last succeeded.
        self._faults_in_a_row = Counter[int]()
        self._pid = os.getpid()

    def prepare(self, slots: Iterable[int]) -> None:
        """Waits for the simulators of these slots. If that times out, nothing has changed."""
        self._part_from_parent()
        slots = list(slots)
        tries: _Tries = defaultdict(int)
        while True:
            self._forget_lost(slots)
            if missing := [n for n in self._simulators_of(slots) if not self._simulators.is_leased(n)]:
                self._simulators.lease(missing)
            if not (bare := [i for i in slots if not self._slots[i].restored]):
                return
            for i in bare:
                self._slots[i].restored = True
            changed = {i: self._slots[i].changes for i in bare if self._slots[i].changes}
            for name in {name for changes in changed.values() for name in changes.shortened}:
                self._history.note_warnings({f"calls of {name}": _SHORTENED.format(name)})
            wanted = {i: changes.encoded() for i, changes in changed.items()}
            for *packed, _ in self._access("restore", wanted, tries).values():
                for name, cause in unpack_attribute(packed).items():
                    self._history.note_warnings({f"refused {name}": _REFUSED.format(name, cause)})

    def reset(self, starts: Mapping[int, Start]) -> Rows:
        """Resets these slots. Rows are what Gymnasium's reset returns."""
        self._part_from_parent()
        for slot, (seed, _) in starts.items():
            self._take_turn(slot, seed)
        return self._finish_resets(starts, {}, defaultdict(int))

    def step(self, actions: Iterable[Any], ended: list[int], restart: bool) -> tuple[Rows, Rows]:
        """Resets the slots that have `ended`, and steps the others. With `restart`, resets those that end.

        Returns the rows of the steps and those of the resets, as Gymnasium's methods would.
        """
        self._part_from_parent()
        self._forget_lost(range(len(self._slots)))
        steps = self._steps(actions, set(ended))
        requests: dict[int, Message] = {**steps}
        for number, step in steps.items():
            if restart and self._resets_in_steps(number):
                step.resets = step.slots
        if ended:
            requests |= self._resets_beside(steps, ended)
        tries: _Tries = defaultdict(int)
        stepped, begun = self._exchange(requests, tries)
        if len(stepped) + len(ended) < len(self._slots):
            cut = (i for i in range(len(self._slots)) if i not in stepped and i not in ended)
            stepped |= {slot: self._truncation(slot) for slot in cut}
        if restart:
            ended = sorted([slot for slot, row in stepped.items() if row[2] or row[3]])
            for slot in ended:
                self._take_turn(slot, None)
        if len(begun) < len(ended):
            self._finish_resets(dict.fromkeys(ended, _UNSEEDED), begun, tries)
        return stepped, begun

    def access_attributes(self, verb: str, arguments: Mapping[int, Any]) -> dict[int, Row]:
        rows: Rows = {}
        tries: _Tries = defaultdict(int)
        while waiting := {slot: argument for slot, argument in arguments.items() if slot not in rows}:
            self.prepare(waiting)
            rows |= self._access(verb, waiting, tries)
        for slot, argument in arguments.items():
            if rows[slot][-1]:
                self._slots[slot].changes.add(verb, argument)
                if argument[0] in _GENERATOR:
                    self._slots[slot].needs_seeds = False
        return rows

    def observations(self) -> list[Any]:
        """Each slot's latest observation, which is not copied."""
        return [slot.observation for slot in self._slots]

    def changes(self, slot: int) -> Changes:
        return self._slots[slot].changes

    def inherit(self, slot: int, changes: Changes) -> None:
        """Gives a copy's slot the original's changes, and new seeds so that it plays other episodes."""
        self._slots[slot].changes = copy.deepcopy(changes)
        self._slots[slot].needs_seeds = True

    def close(self) -> None:
        self._simulators.close()
        for number in self._simulators_of(range(len(self._slots))):
            self._forget(number, None)

    def _part_from_parent(self) -> None:
        """A forked copy has no episodes, and must not draw the seeds that its siblings draw."""
        if self._pid != os.getpid():
            self._pid = os.getpid()
            self._slots = [
                _Slot(
                    i // self._each, i, observation=slot.observation, needs_seeds=True, changes=slot.changes
                )
                for i, slot in enumerate(self._slots)
            ]

    def _steps(self, actions: Iterable[Any], ended: set[int]) -> dict[int, Step]:
        steps: dict[int, Step] = {}
        for index, action in enumerate(actions):
            slot = self._slots[index]
            if slot.cut or index in ended:
                continue
            if not slot.begun:
                raise ResetNeeded("call reset() before step()")
            step = steps.get(slot.simulator) or steps.setdefault(slot.simulator, Step([], []))
            step.slots.append(index % self._each)
            step.actions.append(action)
        return steps

    def _resets_in_steps(self, number: int) -> bool:
        """Whether the simulator can reset an env by itself: the next episode is then in the same env."""
        return not self._tasks and number < self._count and self._simulators.resets_in_steps(number)

    def _resets_beside(self, steps: Mapping[int, Step], ended: list[int]) -> dict[int, Message]:
        """Adds to the steps the resets that can follow them. Returns those of simulators that take no step.

        In one simulator, steps go before resets, so that a step's fault costs no episode that just began.
        """
        for slot in ended:
            self._take_turn(slot, None)
        for number, positions, _ in self._by_simulator(slot for slot in ended if self._slots[slot].begun):
            if number in steps and self._resets_in_steps(number):
                steps[number].resets = positions
        stepping = {number % self._count for number in steps}
        return self._resets({slot: _UNSEEDED for slot in ended if slot // self._each not in stepping})

    def _finish_resets(self, starts: Mapping[int, Start], begun: Rows, tries: _Tries) -> Rows:
        """Resets those slots that have no row in `begun` yet, and adds their rows."""
        while waiting := {slot: start for slot, start in starts.items() if slot not in begun}:
            begun |= self._exchange(self._resets(waiting), tries)[1]
        return begun

    def _resets(self, starts: Mapping[int, Start]) -> dict[int, Message]:
        if not starts:
            return {}
        self._move_on(starts)
        # Every env gets one episode of a simulator. Otherwise two could cut each other's first step for ever.
        for number in self._simulators_of(slot for slot in starts if self._slots[slot].begun):
            if self._simulators.is_spent(number):
                self._recycle(number, starts)
        self.prepare(starts)
        seeds = {slot: self._seed(self._slots[slot], seed) for slot, (seed, _) in starts.items()}
        requests: dict[int, Message] = {}
        for number, positions, slots in self._by_simulator(starts):
            options = [starts[i][1] for i in slots]
            requests[number] = Reset(
                positions, [seeds[i] for i in slots], options=options, tasks=self._tasks_of(slots)
            )
        return requests

    def _access(self, verb: str, arguments: Mapping[int, Any], tries: _Tries) -> Rows:
        requests = {
            number: AccessAttribute(positions, verb, [arguments[i] for i in slots], self._tasks_of(slots))
            for number, positions, slots in self._by_simulator(arguments)
        }
        return self._exchange(requests, tries)[1]

    def _take_turn(self, index: int, seed: int | None) -> None:
        """Picks the slot's next task. Slots advance by their count, so each task gets its share.

        A seed sets the turn anew, so that the same seed gives the same task.
        """
        slot, count = self._slots[index], len(self._slots)
        if seed is not None:
            each_has_its_own = self._tasks and count % len(self._tasks) == 0
            slot.turn = index if each_has_its_own else seed
        elif slot.has_had_a_turn:
            slot.turn += count
        slot.has_had_a_turn = True

    def _tasks_of(self, slots: list[int]) -> list[str] | None:
        return [task for i in slots if (task := task_at(self._tasks, self._slots[i].turn))] or None

    def _move_on(self, starts: Iterable[int]) -> None:
        """Takes these slots off draining workers. Their neighbours finish their episodes there."""
        for slot in starts:
            number = self._slots[slot].simulator
            if number < self._count and self._simulators.must_move(number):
                aside = self._simulators.set_aside(number)
                for neighbour in self._of(number):
                    if self._slots[neighbour].begun:
                        self._slots[neighbour].simulator = aside
                    else:
                        self._leave(neighbour)
                number = aside
            if number >= self._count:
                self._leave(slot)
                if not self._of(number):
                    self._simulators.give_up(number)

    def _leave(self, index: int) -> None:
        slot = self._slots[index]
        slot.simulator = index // self._each
        slot.begun = slot.running = slot.restored = False

    def _recycle(self, number: int, starts: Mapping[int, Start]) -> None:
        if any(self._slots[slot].running and slot not in starts for slot in self._of(number)):
            self._history.note_warnings({"recycled": _RECYCLED})
        self._forget(number, {"recycled": True})
        self._simulators.lease([number])

    def _seed(self, slot: _Slot, given: int | None) -> int | None:
        if given is not None:
            slot.seeds = np.random.default_rng([given, 2])
            return given
        same_env = slot.begun and task_at(self._tasks, slot.turn) == task_at(self._tasks, slot.turn_here)
        return None if same_env or not slot.needs_seeds else int(slot.seeds.integers(2**31))

    def _by_simulator(self, slots: Iterable[int]) -> list[tuple[int, list[int], list[int]]]:
        """Groups the slots. A group has its simulator's number, the positions there, and the slots."""
        groups: defaultdict[int, list[int]] = defaultdict(list)
        for slot in slots:
            groups[self._slots[slot].simulator].append(slot)
        return [(number, [slot % self._each for slot in own], own) for number, own in groups.items()]

    def _exchange(self, requests: Mapping[int, Message], tries: _Tries) -> tuple[Rows, Rows]:
        """Returns the rows of steps and those of other requests, by slot. A failed simulator gives none."""
        stepped: Rows = {}
        others: Rows = {}
        hopeless: tuple[Fault, str] | None = None
        for number, request, answer in self._simulators.exchange(requests):
            if not isinstance(answer, list):
                self._forget(number, {"fault": answer.kind})
                if not isinstance(request, Step):
                    tries[number] += 1
                    if tries[number] >= _MAX_TRIES:
                        hopeless = answer, f"{tries[number]} simulators in a row failed at the same request: "
                elif answer.kind != "lost":
                    self._faults_in_a_row[number] += 1
                    if self._faults_in_a_row[number] >= MAX_FAULTS_IN_A_ROW:
                        count = self._faults_in_a_row.pop(number)
                        hopeless = answer, f"{count} faults in a row came before any step: "
                continue
            first = number % self._count * self._each
            if isinstance(request, Step):
                self._faults_in_a_row.pop(number, None)
                for at, row in zip(request.slots, answer, strict=True):
                    stepped[first + at] = row
                    slot = self._slots[first + at]
                    slot.observation = row[0]
                    slot.running = not (row[2] or row[3])
                continue
            for at, row in zip(request.slots, answer, strict=True):
                others[first + at] = row
                if isinstance(request, Reset):
                    slot = self._slots[first + at]
                    slot.observation, slot.cut, slot.turn_here = row[0], None, slot.turn
                    slot.begun = slot.running = slot.needs_seeds = True
        if hopeless:
            raise EnvError.of(*hopeless)
        return stepped, others

    def _forget_lost(self, slots: Iterable[int]) -> None:
        for number in self._simulators_of(slots):
            if not self._simulators.is_leased(number):
                self._forget(number, {"fault": "lost"})

    def _forget(self, number: int, why: dict[str, Any] | None) -> None:
        """Frees the slots of a simulator that has gone. With `why` as the info, episodes are truncated."""
        for i in self._of(number):
            if self._slots[i].running or why is None:
                self._slots[i].cut = why and dict(why)
            self._leave(i)
        if number >= self._count:
            self._simulators.give_up(number)

    def _truncation(self, number: int) -> Row:
        slot = self._slots[number]
        info = slot.cut or {"fault": "lost"}
        slot.cut = None
        if task := task_at(self._tasks, slot.turn):
            info["task"] = task
        return Truncation([copy.deepcopy(slot.observation), 0.0, False, True, info])

    def _of(self, number: int) -> list[int]:
        first = number % self._count * self._each
        row = range(first, min(first + self._each, len(self._slots)))
        return [slot for slot in row if self._slots[slot].simulator == number]

    def _simulators_of(self, slots: Iterable[int]) -> set[int]:
        return {self._slots[slot].simulator for slot in slots}


def checked_start(seed: Any, options: Any) -> Start:
    """Validates a reset's seed and options here, so that a caller's mistake restarts no simulator."""
    if seed is not None and (isinstance(seed, bool) or not hasattr(seed, "__index__") or seed < 0):
        raise ValueError(f"a seed must be None or a whole number from 0, not {seed!r:.60}")
    if options is not None:
        if not isinstance(options, Mapping):
            raise TypeError(f"options must be a dict, not a {type(options).__name__}")
        encode(options)
    return None if seed is None else operator.index(seed), None if options is None else dict(options)
