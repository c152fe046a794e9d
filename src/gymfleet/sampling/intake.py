"""Passes episodes to a sink several at a time, which keeps the sink's code in the CPU's caches."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gymfleet.episodes.recording import Recording
from gymfleet.leasing.tasks import TaskSpaces
from gymfleet.policies.action_bounds import ActionBounds
from gymfleet.sampling.orders import Report
from gymfleet.sampling.sinks import Sink

_GATHER_SECONDS = 0.02


@dataclass
class Intake:
    """The episodes of one order that wait for the sink. Their receipts go into the report."""

    sink: Sink
    spaces: TaskSpaces
    bounds: ActionBounds
    report: Report
    _waiting: list[Recording] = field(default_factory=list)
    _due_at: float = _GATHER_SECONDS

    def add(self, episodes: Iterable[Recording]) -> None:
        self._waiting += episodes
        if self._waiting and self.report.seconds >= self._due_at:
            self.flush()

    def flush(self, running: Iterable[Recording] = ()) -> None:
        """Moves the episodes to the sink one by one, so that an error in one keeps those before it."""
        episodes = [*self._waiting, *running]
        self._waiting = []
        self._due_at = self.report.seconds + _GATHER_SECONDS
        self.bounds.check(episodes, self.spaces)
        for episode in episodes:
            self.report.receipts += self.sink.take([episode], self.spaces)
