"""Which episodes are still to run, and which comes out next. Each index comes out once, in order."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass

from gymfleet.client.tries import Tries
from gymfleet.spec.faults import Fault

# Past this, nothing new starts until the episode that holds the others up has come out.
MAX_BUFFERED_BYTES = 128 * 2**20


@dataclass(frozen=True)
class Finished:
    episode: bytes
    retries: int
    fault: Fault | None


class Schedule:
    def __init__(self, start: int, count: int) -> None:
        self.next_out = start
        self._next_new = start
        self._stop = start + count
        self._again: list[int] = []
        self._finished: dict[int, Finished] = {}
        self._buffered = 0
        self.tries = Tries()
        self.barren_faults = 0
        """Faults since the last finished episode."""

    @property
    def undelivered(self) -> int:
        return self._stop - self.next_out

    @property
    def unassigned(self) -> int:
        return len(self._again) + self._stop - self._next_new

    @property
    def deliverable(self) -> bool:
        return self.next_out in self._finished

    def assign(self, most: int, held: set[int]) -> list[int]:
        """Up to `most` more episodes for a runner that holds `held`."""
        suspects = self.tries.suspects
        if most < 1 or not suspects.isdisjoint(held):
            return []
        if self._again and self._again[0] in suspects:
            return [] if held else [heapq.heappop(self._again)]
        indices: list[int] = []
        while self._again and len(indices) < most and self._again[0] not in suspects:
            indices.append(heapq.heappop(self._again))
        if not self._again and self._buffered < MAX_BUFFERED_BYTES:
            stop = min(self._stop, self._next_new + most - len(indices))
            indices += range(self._next_new, stop)
            self._next_new = stop
        return indices

    def hand_back(self, indices: Iterable[int]) -> None:
        for index in indices:
            heapq.heappush(self._again, index)

    def finish(self, index: int, episode: bytes, fault: Fault | None = None) -> None:
        self._finished[index] = Finished(episode, self.tries.settle(index), fault)
        self._buffered += len(episode)
        self.barren_faults = 0

    def deliver(self) -> Finished:
        finished = self._finished.pop(self.next_out)
        self._buffered -= len(finished.episode)
        self.next_out += 1
        return finished
