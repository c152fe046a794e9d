"""Which episodes are still to run, and which comes out next. Each index comes out once, in order."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass

from gymfleet.runtime.file_digests import Inputs
from gymfleet.sampling.tries import Tries
from gymfleet.spec.faults import Fault

# Past this, nothing new starts until the episode that holds the others up has come out.
MAX_BUFFERED_BYTES = 128 * 2**20


@dataclass(frozen=True)
class Finished:
    episode: bytes
    retries: int
    fault: Fault | None
    inputs: Inputs | None


class Schedule:
    def __init__(self, start: int, count: int) -> None:
        self.next_out = start
        # For each task, or for all of them together.
        self._next_new = [start]
        self._never_assigned = count
        self._stop = start + count
        self._again: list[int] = []
        self._finished: dict[int, Finished] = {}
        self._buffered = 0
        self.tries = Tries()

    def keep_tasks_together(self, tasks: int) -> None:
        """Call it before any is assigned. A runner then gets several episodes of one task in a row."""
        self._next_new = [self.next_out + (task - self.next_out) % tasks for task in range(tasks)]

    @property
    def tasks(self) -> int:
        return len(self._next_new)

    @property
    def undelivered(self) -> int:
        return self._stop - self.next_out

    @property
    def unassigned(self) -> int:
        return len(self._again) + self._never_assigned

    @property
    def deliverable(self) -> bool:
        return self.next_out in self._finished

    def assign(self, most: int, held: set[int], task: int | None = None) -> list[int]:
        """Up to `most` more episodes for a runner that holds `held`, and would like them of that task."""
        suspects = self.tries.suspects
        if most < 1 or not suspects.isdisjoint(held):
            return []
        if self._again and self._again[0] in suspects:
            return [] if held else [heapq.heappop(self._again)]
        indices: list[int] = []
        while self._again and len(indices) < most and self._again[0] not in suspects:
            indices.append(heapq.heappop(self._again))
        return indices if self._again else indices + self._take_new(most - len(indices), task)

    def _take_new(self, most: int, task: int | None) -> list[int]:
        first = min(self._next_new)
        # Running ahead in one task leaves room for the others, which must come out between its episodes.
        if task is not None and self._next_new[task] < self._stop and self._buffered < MAX_BUFFERED_BYTES / 2:
            first = self._next_new[task]
        elif self._buffered >= MAX_BUFFERED_BYTES:
            most = min(most, int(first == self.next_out))
        indices = list(range(first, self._stop, self.tasks)[:most])
        self._next_new[first % self.tasks] += len(indices) * self.tasks
        self._never_assigned -= len(indices)
        return indices

    def hand_back(self, indices: Iterable[int]) -> None:
        for index in indices:
            heapq.heappush(self._again, index)

    def finish(
        self, index: int, episode: bytes, fault: Fault | None = None, inputs: Inputs | None = None
    ) -> None:
        self._finished[index] = Finished(episode, self.tries.settle(index), fault, inputs)
        self._buffered += len(episode)

    def deliver(self) -> Finished:
        finished = self._finished.pop(self.next_out)
        self._buffered -= len(finished.episode)
        self.next_out += 1
        return finished
