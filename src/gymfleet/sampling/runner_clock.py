"""Divides a runner's time, within its orders and between them, into the shares of a `Timing`."""

import contextlib
import time
from collections.abc import Iterator

from gymfleet.episodes.timing import Timing
from gymfleet.sampling.orders import Report


class RunnerClock:
    """Times the orders of one policy."""

    def __init__(self) -> None:
        # When the runner took the last step of the order before, in this round.
        self._idle_since: float | None = None
        # Waiting for a policy to start is not part of the run.
        self._has_begun = False
        self._started = 0.0
        # How long the latest order waited for an answer that never came.
        self._unanswered: float | None = None

    @property
    def seconds(self) -> float:
        """How long the present order has lasted."""
        return time.monotonic() - self._started

    def begin_round(self) -> None:
        self._idle_since = None

    def note_new_lease(self, timing: Timing) -> None:
        if self._idle_since:
            timing.replacing += time.monotonic() - self._idle_since
        self._idle_since = None

    def note_no_answer(self, asked: float) -> None:
        """`asked` is the value that `seconds` had when the policy was called."""
        self._unanswered = self.seconds - asked

    @contextlib.contextmanager
    def order(self, report: Report) -> Iterator[None]:
        """Fills in the report's times for the work that the block does."""
        timing = report.timing
        self._started = time.monotonic()
        idle = self._started - (self._idle_since or self._started)
        if self._unanswered is None:
            timing.idle = idle
        else:
            timing.outage = idle
        self._unanswered = None
        try:
            yield
        finally:
            report.seconds = self.seconds
            unanswered = self._unanswered or 0
            timing.simulators = max(0, report.seconds - timing.policy - timing.queued - unanswered)
            timing.env = timing.simulators  # until the simulator says less, which it cannot after a fault
            self._has_begun |= timing.rows > 0
            if self._has_begun:
                timing.outage += unanswered
                self._idle_since = self._started + report.seconds
