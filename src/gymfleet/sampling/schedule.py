"""Which episodes are still to run, how often each may be tried, and which comes out next."""

import heapq
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from gymfleet.sampling.spill import Spill, room_to_spill
from gymfleet.spec.faults import Fault
from gymfleet.worker.file_digests import Inputs

MAX_TRIES = 3
# Kills from outside land on any step, and are the episode's own only if they keep landing on the same one.
_SENT_FROM_OUTSIDE = ("SIGKILL", "SIGTERM")
MAX_KILLS = 10
# The limit on finished episodes that wait in memory.
MAX_BUFFERED_BYTES = 128 * 2**20


class Tries:
    """Which episodes a fault counts against, and when one has had its last try."""

    def __init__(self) -> None:
        self._own: defaultdict[int, Counter[int | None]] = defaultdict(Counter)
        self._retries: Counter[int] = Counter()
        self._losses: Counter[int] = Counter()
        self.suspects: set[int] = set()
        """Episodes that shared a simulator which failed with none to blame. Each runs alone next."""

    @property
    def rerun(self) -> Collection[int]:
        """The episodes that a fault has interrupted, and that have not finished since."""
        return self._retries.keys()

    def has_failed(self, index: int) -> bool:
        """Whether a fault has counted against that episode."""
        return index in self._own

    def on_last_try(self, held: set[int]) -> frozenset[int]:
        """The episodes in `held` that their next fault may cut short for good."""
        return frozenset(index for index in held & self._own.keys() if _is_spent(self._own[index], ahead=1))

    def blame(self, fault: Fault, interrupted: list[int]) -> int | None:
        """Returns the episode that has no try left, if any. The others that were `interrupted` run again."""
        spent = None
        if fault.episode is not None:
            spent = fault.episode if self._count(fault.episode, fault) else None
        elif fault.simulator is not None:
            self.suspects.update(fault.episodes)
        else:
            spent = self._count_loss(fault.episodes)
        self._retries.update(index for index in interrupted if index != spent)
        return spent if spent in interrupted else None

    def note_reruns(self, episodes: Iterable[int]) -> None:
        """Notes that these episodes run again through no fault of their own."""
        self._retries.update(episodes)

    def settle(self, index: int) -> int:
        """Forgets an episode that will not run again, and returns how often it did."""
        self._own.pop(index, None)
        self.suspects.discard(index)
        self._losses.pop(index, None)
        return self._retries.pop(index, 0)

    def _count(self, index: int, fault: Fault) -> bool:
        faults = self._own[index]
        faults[fault.steps if fault.signal in _SENT_FROM_OUTSIDE else None] += 1
        return _is_spent(faults)

    def _count_loss(self, episodes: tuple[int, ...]) -> int | None:
        """Workers mostly go for reasons of their own, but an episode can exhaust one's memory at a stroke."""
        self._losses.update(episodes)
        self.suspects.update(index for index in episodes if self._losses[index] >= MAX_TRIES)
        return episodes[0] if len(episodes) == 1 and self._losses[episodes[0]] >= MAX_KILLS else None


def _is_spent(faults: Counter[int | None], ahead: int = 0) -> bool:
    return max(faults.values()) + ahead >= MAX_TRIES or faults.total() + ahead >= MAX_KILLS


@dataclass(frozen=True)
class Finished:
    """An encoded episode that waits for its turn to come out."""

    # Empty while the episode waits on the disk.
    episode: bytes
    retries: int
    fault: Fault | None
    inputs: Inputs | None


class Schedule:
    """Hands out indices, takes back those that failed, and gives each out once, as they finish."""

    tasks = 1
    """How many tasks the schedule tells apart. A runner then gets several episodes of one task in a row."""

    def __init__(self, count: int) -> None:
        self.undelivered = self._never_assigned = count
        self._again: list[int] = []
        self._finished: OrderedDict[int, Finished] = OrderedDict()
        self._buffered = 0
        self.tries = Tries()

    @property
    def unassigned(self) -> int:
        return len(self._again) + self._never_assigned

    @property
    def deliverable(self) -> bool:
        return bool(self._finished)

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
        new = [] if self._again or len(indices) == most else self._take_new(most - len(indices), task)
        self._never_assigned -= len(new)
        return indices + new

    def assign_untried(self, most: int, held: set[int], task: int | None = None) -> list[int]:
        """Like `assign`, but leaves the episodes that have failed to other runners."""
        failed = [index for index in self._again if self.tries.has_failed(index)]
        self._again = sorted(set(self._again).difference(failed))
        try:
            return self.assign(most, held, task)
        finally:
            self.hand_back(failed)

    def hand_back(self, indices: Iterable[int]) -> None:
        for index in indices:
            heapq.heappush(self._again, index)

    def finish(
        self, index: int, episode: bytes, fault: Fault | None = None, inputs: Inputs | None = None
    ) -> None:
        self._finished[index] = Finished(episode, self.tries.settle(index), fault, inputs)
        self._buffered += len(episode)

    def deliver(self) -> Finished:
        _, finished = self._finished.popitem(last=False)
        self._buffered -= len(finished.episode)
        self.undelivered -= 1
        return finished

    def _take_new(self, most: int, task: int | None) -> list[int]:
        raise NotImplementedError


class InOrder(Schedule):
    """Gives episodes out in order of index. Those that wait for a long one move to the disk."""

    def __init__(self, start: int, count: int) -> None:
        super().__init__(count)
        self._next_out, self._stop = start, start + count
        # The next unassigned index of each task, or of all tasks together.
        self._next_new = [start]
        self._spill = Spill()
        self._disk_room = room_to_spill()

    def keep_tasks_together(self, tasks: int) -> None:
        """Lets a runner stay with one task. Call this before any episode is assigned."""
        self.tasks = tasks
        self._next_new = [self._next_out + (task - self._next_out) % tasks for task in range(tasks)]

    @property
    def deliverable(self) -> bool:
        return self._next_out in self._finished

    def finish(
        self, index: int, episode: bytes, fault: Fault | None = None, inputs: Inputs | None = None
    ) -> None:
        if self._buffered >= MAX_BUFFERED_BYTES and not self.deliverable and index != self._next_out:
            self._spill.put(index, episode)
            episode = b""
        super().finish(index, episode, fault, inputs)

    def deliver(self) -> Finished:
        index = self._next_out
        self._next_out += 1
        self._finished.move_to_end(index, last=False)
        finished = super().deliver()
        return finished if finished.episode else replace(finished, episode=self._spill.pop(index))

    def _take_new(self, most: int, task: int | None) -> list[int]:
        first, waiting = min(self._next_new), self._buffered + self._spill.size
        # If the next one is there, it is the caller who holds them up, and running ahead gains nothing.
        room = MAX_BUFFERED_BYTES + (0 if self.deliverable else self._disk_room)
        # Running ahead in one task leaves room for the others, which must come out between its episodes.
        if task is not None and self._next_new[task] < self._stop and waiting < room / 2:
            first = self._next_new[task]
        elif waiting >= room:
            most = min(most, int(first == self._next_out))
        indices = list(range(first, self._stop, self.tasks)[:most])
        self._next_new[first % self.tasks] += len(indices) * self.tasks
        return indices
