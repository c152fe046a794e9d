"""Which attempts enter a dataset, and at which index. The order in which they finish changes nothing."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from gymfleet.runs.datasets.entries import Entry


@dataclass
class Lane:
    """The attempts of one task, or of all tasks unless only successes are kept."""

    # The first attempt that is not decided.
    next_attempt: int
    quota: int
    # Decided attempts that count toward the quota.
    filled: int = 0
    # Attempts that have ended and will count, but are not decided yet.
    promised: int = 0


class Selection:
    """Attempts are decided in order. With `only_successes`, a task has no more once it has its share.

    An attempt that a fault cut short gets no index. Unless only successes are kept, none takes its place.
    """

    def __init__(
        self,
        episodes: int,
        tasks: int,
        only_successes: bool,
        attempts_allowed: int,
        faults_allowed: float = math.inf,
    ) -> None:
        self.only_successes, self.limit = only_successes, attempts_allowed
        count = tasks if only_successes else 1
        self.lanes = [Lane(lane, len(range(lane, episodes, count))) for lane in range(count)]
        self.count = 0
        """The episodes that have an index."""
        self.left_out = 0
        """The decided attempts that have none."""
        self.lost: dict[int, int] = {}
        """By attempt, the index of each episode whose files have gone, and that is to be made again."""
        self.not_remade: set[int] = set()
        """The lost attempts that a fault has cut short in this run."""
        self.waiting: dict[int, Entry] = {}
        self._faults_left = faults_allowed
        self.one_too_many: int | None = None
        """The attempt at which more were cut short than are allowed. Nothing is decided from there on."""

    @property
    def lacking(self) -> int:
        return len(self.lost) + sum(max(0, lane.quota - lane.filled) for lane in self.lanes)

    @property
    def finished(self) -> bool:
        """Whether no further attempt could be decided."""
        if self.one_too_many is not None:
            return True
        return len(self.lost) == len(self.not_remade) and self._next_lane() is None

    def needs(self, attempt: int) -> bool:
        """Whether the attempt's entry has yet to arrive."""
        lane = self.lane_of(attempt)
        return attempt in self.lost or (attempt >= lane.next_attempt and attempt not in self.waiting)

    def lane_of(self, attempt: int) -> Lane:
        return self.lanes[attempt % len(self.lanes)]

    def replay(self, entry: Entry) -> None:
        """Count a decided attempt, such as a line of the ledger."""
        lane = self.lane_of(entry.attempt)
        lane.next_attempt = entry.attempt + len(self.lanes)
        self._faults_left -= bool(entry.score.fault)
        lane.filled += entry.position is not None or not self.only_successes
        self.count += entry.position is not None
        self.left_out += entry.position is None

    def arrive(self, entry: Entry) -> Iterator[Entry]:
        """Take an attempt's entry, and yield the entries that are now decided. Kept ones have `position`."""
        if entry.attempt in self.lost:
            if entry.score.fault:
                self.not_remade.add(entry.attempt)
            else:
                yield entry._replace(position=self.lost.pop(entry.attempt))
            return
        self.waiting[entry.attempt] = entry
        self.lane_of(entry.attempt).promised += self._fills(entry) and entry.attempt < self.limit
        while (lane := self._next_lane()) and lane.next_attempt in self.waiting:
            if self.waiting[lane.next_attempt].score.fault and self._faults_left < 1:
                self.one_too_many = lane.next_attempt
                return
            entry = self.waiting.pop(lane.next_attempt)
            lane.promised -= self._fills(entry)
            if self._fills(entry) and not entry.score.fault:
                entry = entry._replace(position=self.count)
            self.replay(entry)
            yield entry

    def _fills(self, entry: Entry) -> bool:
        return not self.only_successes or bool(entry.score.success)

    def _next_lane(self) -> Lane | None:
        open_lanes = (
            lane for lane in self.lanes if lane.filled < lane.quota and lane.next_attempt < self.limit
        )
        return min(open_lanes, key=lambda lane: lane.next_attempt, default=None)
