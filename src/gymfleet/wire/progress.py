"""Memory that a simulator shares with its agent: what it is doing, and the requests that led there.

The agent reads it from outside, so deadlines hold while native code keeps the GIL, and it outlives a crash.
"""

from __future__ import annotations

import mmap
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass

from gymfleet.wire.values import Buffer

PHASES = ("build", "reset", "step", "idle", "probe", "call", "render", "close", "closed")
BUILD, RESET, STEP, IDLE, PROBE, CALL, RENDER, CLOSE, CLOSED = range(len(PHASES))
NO_SLOT = -1

# Positions in the header. The agent writes the last four, and the simulator the rest.
_HEADER = range(15)
PID, TICKS, PHASE, SLOT, STEPS, STEP_NANOSECONDS, EPISODES, CALLS, TRIAL_TASK, HELD = _HEADER[:10]
_JOURNAL_END, HELPER_BYTES, RETIRE, CLOSING, LEAVING = _HEADER[10:]
_WIDTH = 5
_RUNNING, _INDEX, _SEED, _STEPS, _TASK = range(_WIDTH)
_LENGTH_BYTES = 8


@dataclass(frozen=True)
class Running:
    """An episode in progress. `steps` includes one that has only begun."""

    index: int | None
    seed: int | None
    steps: int


class Progress:
    """The simulator's or the agent's view of the shared memory."""

    def __init__(self, descriptor: int, envs: int) -> None:
        self._envs = envs
        number_bytes = 8 * (len(_HEADER) + _WIDTH * envs)
        self._capacity = min(max(envs, 4), 32) * 2**20
        os.ftruncate(descriptor, number_bytes + self._capacity)
        memory = memoryview(mmap.mmap(descriptor, 0))
        self.header = memory[: 8 * len(_HEADER)].cast("q")
        self._slots = memory[8 * len(_HEADER) : number_bytes].cast("q")
        self._journal = memory[number_bytes:]

    @classmethod
    def unwatched(cls) -> Progress:
        """A Progress for one env with no agent, in a plain file: some Pythons have no memfd_create."""
        with tempfile.TemporaryFile() as file:
            return cls(file.fileno(), 1)

    def enter(self, phase: int, slot: int = NO_SLOT) -> None:
        """Notes the new phase, which restarts the agent's deadline."""
        header = self.header
        header[TICKS] += 1
        header[PHASE] = phase
        header[SLOT] = slot

    def begin_episode(self, slot: int, index: int | None, seed: int | None) -> None:
        at = slot * _WIDTH
        self._slots[at + _INDEX] = -1 if index is None else index
        self._slots[at + _SEED] = seed if seed is not None and seed < 2**63 else -1
        self._slots[at + _STEPS] = 0
        self._slots[at + _RUNNING] = 1
        self.enter(RESET, slot)

    def set_task(self, slot: int, task: int) -> None:
        self._slots[slot * _WIDTH + _TASK] = task

    def task_in(self, slot: int) -> int:
        """The position of the slot's task in the recipe's tasks."""
        return self._slots[slot * _WIDTH + _TASK]

    def begin_step(self, slot: int) -> None:
        """Counts a step and enters STEP. `enter` is written out, to save a call at each step."""
        self._slots[slot * _WIDTH + _STEPS] += 1
        header = self.header
        header[TICKS] += 1
        header[PHASE] = STEP
        header[SLOT] = slot

    def reopen_episode(self, slot: int) -> None:
        self._slots[slot * _WIDTH + _RUNNING] = 1

    def end_episode(self, slot: int) -> None:
        self._slots[slot * _WIDTH + _RUNNING] = 0

    def forget_episodes(self) -> None:
        for slot in range(self._envs):
            self.end_episode(slot)
        self.header[_JOURNAL_END] = 0

    def running(self) -> dict[int, Running]:
        """The episodes in progress, by slot."""
        rows = [self._slots[slot * _WIDTH : (slot + 1) * _WIDTH] for slot in range(self._envs)]
        return {
            slot: Running(_if_set(row[_INDEX]), _if_set(row[_SEED]), row[_STEPS])
            for slot, row in enumerate(rows)
            if row[_RUNNING]
        }

    def record(self, request: Buffer) -> None:
        """Appends a request as it arrived, which costs one copy. The oldest are overwritten."""
        entry = b"".join((request, len(request).to_bytes(_LENGTH_BYTES, "little")))
        end = self.header[_JOURNAL_END] + len(entry)
        seam = end % self._capacity
        if len(entry) <= seam:
            self._journal[seam - len(entry) : seam] = entry
        else:
            kept = entry[-self._capacity :]
            before = len(kept) - seam
            self._journal[self._capacity - before :] = kept[:before]
            self._journal[:seam] = kept[before:]
        self.header[_JOURNAL_END] = end

    @property
    def journal_bytes(self) -> int:
        """How much of the journal has been written to, and so counts as the simulator's resident memory."""
        return min(self.header[_JOURNAL_END], self._capacity)

    def requests_newest_first(self) -> Iterator[bytes]:
        end = self.header[_JOURNAL_END]
        seam = end % self._capacity
        older = self._journal[seam:] if end >= self._capacity else b""
        entries = bytes(older) + bytes(self._journal[:seam])
        end = len(entries)
        while (end := end - _LENGTH_BYTES) > 0:
            length = int.from_bytes(entries[end : end + _LENGTH_BYTES], "little")
            if length > end:
                return
            yield entries[end - length : end]
            end -= length


def _if_set(number: int) -> int | None:
    return None if number < 0 else number
