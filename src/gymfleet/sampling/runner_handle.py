"""The client's side of one runner: the orders that it has been sent, and what it last reported."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import ray

from gymfleet.sampling.orders import Report
from gymfleet.sampling.outbox import SentFile
from gymfleet.sampling.plan import RunnerState
from gymfleet.sampling.sinks import SLICE_SECONDS
from gymfleet.spec.faults import Fault
from gymfleet.worker.file_digests import Inputs


@dataclass(eq=False, kw_only=True)
class RunnerHandle(RunnerState):
    """What a pool knows about a runner, beyond what a plan does."""

    actor: Any
    # Ray's reference to the answer of `Runner.location`.
    location: Any
    # The runner's place in the pool's list.
    position: int = 0
    # Predecessors lost since the last delivery, and those among them whose own process died.
    losses: int = 0
    deaths: int = 0
    unfit: bool = False
    # Whether the runner comes from an earlier policy, and has yet to finish an episode of this one.
    is_on_trial: bool = False
    # The answer that a slow starter owes an earlier pool. Until then it is sent no further policy to load.
    earlier_call: Any = None
    # Ray's reference to the report, and the policy's version, for each of `orders`.
    calls: deque[tuple[Any, int]] = field(default_factory=deque)
    sent_version: int | None = None
    # The policy's version in the latest report. None until the runner has first reported to this pool.
    version: int | None = None
    # The policy's versions that the running episodes have.
    versions: set[int] = field(default_factory=set)
    # The files that the runner last reported, without a shared policy's.
    own_inputs: Inputs | None = None

    @property
    def awaited(self) -> Any:
        """Ray's reference to the runner's next answer, or None if it owes none."""
        return self.calls[0][0] if self.calls else self.earlier_call

    def note(self, report: Report, inputs_of_host: Inputs | None) -> None:
        """Takes in the answer to the oldest order."""
        self.orders.popleft()
        _, self.version = self.calls.popleft()
        self.leased = report.waiting is None
        self.unfit = report.unfit
        self.width = report.width or self.width
        self.versions = report.versions
        self.inputs = self.own_inputs = report.inputs or self.own_inputs
        if self.inputs and inputs_of_host:
            self.inputs = self.inputs.joined(inputs_of_host)
        self.turns.rebuild_seconds = report.rebuild_seconds or self.turns.rebuild_seconds
        if report.receipts:
            self.deaths = self.losses = 0
            self.is_on_trial = False
        if report.receipts or report.timing.rows:
            self.episodes_per_second = len(report.receipts) / max(report.seconds, SLICE_SECONDS / 4)

    def for_next_policy(self) -> "RunnerHandle":
        """The handle for the pool that takes this runner over."""
        return RunnerHandle(
            self.width,
            episodes_per_second=self.episodes_per_second,
            actor=self.actor,
            location=self.location,
            is_on_trial=True,
            earlier_call=None if self.leased else self.awaited,
        )

    def loss_report(self, held: list[int], message: str, details: str = "") -> Report:
        """Writes the report that a lost runner cannot send. `held` are the episodes that it had."""
        report = Report(handed_back=held, interrupted=held[: self.width], waiting=message)
        if held or self.has_work:
            episodes = tuple(report.interrupted)
            report.fault = Fault(kind="lost", message=message, episodes=episodes, traceback=details)
        return report

    def pieces(self, file: SentFile) -> Iterator[bytes]:
        """Fetches a file that the latest report names."""
        yield file.start
        left = file.size - len(file.start)
        while left:
            piece = ray.get(self.actor.next_piece.remote(file.name))
            left -= len(piece)
            yield piece
