"""Which episodes a fault counts against, and when one has had its last try."""

from collections import Counter, defaultdict

from gymfleet.spec.faults import Fault

MAX_TRIES = 3
# Kills from outside land on any step, and are the episode's own only if they keep landing on the same one.
_SENT_FROM_OUTSIDE = ("SIGKILL", "SIGTERM")
MAX_KILLS = 10


class Tries:
    def __init__(self) -> None:
        self._own: defaultdict[int, Counter[int | None]] = defaultdict(Counter)
        self._retries: Counter[int] = Counter()
        self._losses: Counter[int] = Counter()
        self.suspects: set[int] = set()
        """Those that shared a simulator which failed with none to blame. Each runs alone next."""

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

    def settle(self, index: int) -> int:
        """Forgets an episode that will not run again, and returns how often it did."""
        self._own.pop(index, None)
        self.suspects.discard(index)
        self._losses.pop(index, None)
        return self._retries.pop(index, 0)

    def _count(self, index: int, fault: Fault) -> bool:
        faults = self._own[index]
        faults[fault.steps if fault.signal in _SENT_FROM_OUTSIDE else None] += 1
        return max(faults.values()) >= MAX_TRIES or faults.total() >= MAX_KILLS

    def _count_loss(self, episodes: tuple[int, ...]) -> int | None:
        """Workers mostly go for reasons of their own, but an episode can exhaust one's memory at a stroke."""
        self._losses.update(episodes)
        self.suspects.update(index for index in episodes if self._losses[index] >= MAX_TRIES)
        return episodes[0] if len(episodes) == 1 and self._losses[episodes[0]] >= MAX_KILLS else None
