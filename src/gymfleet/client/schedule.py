"""Which episodes are still to run, and which comes out next. Each index comes out once, in order."""

import heapq
from collections import Counter
from collections.abc import Iterable

from gymfleet.client.episode import Fault

MAX_TRIES = 3
# Past this, nothing new starts until the episode that holds the others up has come out.
MAX_BUFFERED_BYTES = 128 * 2**20


class Schedule:
    def __init__(self, start: int, count: int) -> None:
        self.next_out = start
        self._next_new = start
        self._stop = start + count
        self._again: list[int] = []
        self._finished: dict[int, bytes] = {}
        self._buffered = 0
        self._failures: Counter[int] = Counter()
        self._suspects: set[int] = set()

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
        """Up to `most` more episodes for a runner that holds `held`.

        An episode that was there when a simulator crashed runs alone next, so that a second crash is its own.
        """
        if most < 1 or not self._suspects.isdisjoint(held):
            return []
        if self._again and self._again[0] in self._suspects:
            return [] if held else [heapq.heappop(self._again)]
        indices: list[int] = []
        while self._again and len(indices) < most and self._again[0] not in self._suspects:
            indices.append(heapq.heappop(self._again))
        if not self._again and self._buffered < MAX_BUFFERED_BYTES:
            stop = min(self._stop, self._next_new + most - len(indices))
            indices += range(self._next_new, stop)
            self._next_new = stop
        return indices

    def hand_back(self, indices: Iterable[int]) -> None:
        for index in indices:
            heapq.heappush(self._again, index)

    def blame(self, fault: Fault) -> int | None:
        """Counts a try against the fault's episodes. Returns one that has none left."""
        if fault.kind == "lost":
            return None
        if fault.kind == "crash":
            self._suspects.update(fault.episodes)
        self._failures.update(fault.episodes)
        return next((index for index in fault.episodes if self._failures[index] >= MAX_TRIES), None)

    def finish(self, index: int, episode: bytes) -> None:
        self._finished[index] = episode
        self._buffered += len(episode)
        self._failures.pop(index, None)
        self._suspects.discard(index)

    def deliver(self) -> bytes:
        episode = self._finished.pop(self.next_out)
        self._buffered -= len(episode)
        self.next_out += 1
        return episode
