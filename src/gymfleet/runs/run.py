"""One run of a finite job. The command, the driver's pod and `Fleet` all build one, and show its outcome."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import TracebackType
from typing import Any, Self

from gymfleet.errors import EnvError, FleetError, PolicyError, UsageError
from gymfleet.external.player import player_class
from gymfleet.leasing.fault_history import FaultHistory, OnFault
from gymfleet.leasing.workers import Workers
from gymfleet.process.signals import checkpoint
from gymfleet.process.waiting import await_other_thread
from gymfleet.raycompat.actors import await_any
from gymfleet.runs.folder import Destination, Folder
from gymfleet.runs.policy import SOLE, RunPolicy
from gymfleet.runs.provenance import Provenance
from gymfleet.runs.teams import as_played
from gymfleet.runs.work import Outcome, Progress, Turn, work_class
from gymfleet.sampling.plan import Plan
from gymfleet.sampling.player import Player
from gymfleet.sampling.pool import REPORT_SECONDS
from gymfleet.spec.faults import Fault
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.reports import DriverReport

# A policy with many deliveries waiting must not keep the others' runners idle.
_DELIVERIES_AT_ONCE = 256
_ENDED = object()


class Run:
    """Owns the folder, resuming, what was played, faults, progress and the outcome.

    Example::

        with Run(job, policies, output) as run:
            run.play(workers)
        print(run.outcome.table)

    Raises UsageError at once if the output cannot be used. Without an output, nothing is kept.
    """

    def __init__(
        self, job: RolloutJob, policies: Mapping[str, RunPolicy], output: Destination | None
    ) -> None:
        if problem := job.spec.why_not_to_play():
            raise UsageError(problem)
        kind, policies = work_class(job), as_played(job.spec, policies)
        self._job = job
        self._folder = self._provenance = None
        with contextlib.ExitStack() as cleanup:
            if output:
                self._folder = cleanup.enter_context(contextlib.closing(Folder(output, job, kind.CONTENTS)))
                self._provenance = Provenance(self._folder, kind.CONTENTS, job, policies, kind.MAY_MIX_CODE)
            self._work = kind(job, policies, self._folder, self._provenance)
            self._cleanup = cleanup.pop_all()
        self._turns: dict[Turn, Iterator[Any]] = {}
        # The player of a policy that has just finished, while the next may want its runners.
        self._earlier: Player | None = None
        self._latest_host: str | None = None
        self._has_entered = self._is_closed = False
        self._playing = threading.RLock()
        self.on_fault: OnFault = lambda _: None
        self.on_progress: Callable[[Progress], object] = lambda _: None
        """Called when a policy begins, delivers an episode, or ends."""
        self.on_wait: Callable[[], object] = lambda: None
        """Called when the run begins to wait for something to play."""
        self.warnings_given: set[str] = set()
        self.outcome = Outcome(dict(kind.NO_RESULT))
        """Complete once the `with` block has ended."""

    @property
    def progress(self) -> Mapping[str, Progress]:
        return self._work.progress

    @property
    def needs_workers(self) -> bool:
        return not self._work.is_complete

    @property
    def episodes(self) -> int:
        """How many all policies have so far, with those of earlier runs."""
        return sum(progress.done for progress in self.progress.values())

    @property
    def policy_errors(self) -> dict[str, PolicyError]:
        """The errors of the named policies that have failed. The others play on."""
        return {name: progress.error for name, progress in self.progress.items() if progress.error}

    def status(self) -> DriverReport:
        """What the RolloutJob's status is to show. Another thread may ask."""
        obstacles = [
            f"{turn.policy}: {obstacle}" if turn.policy != SOLE else obstacle
            for turn in list(self._turns)
            if (obstacle := turn.player.policy_obstacle)
        ]
        return self._work.status().model_copy(update={"policy_obstacle": "; ".join(obstacles)})

    def play(self, workers: Workers, timeout: float | None = None, simulators: int | None = None) -> None:
        """Plays every round. No more policies play at once than there are `simulators`, if that is known."""
        with self._playing:
            self._play(workers, timeout, simulators)

    def close(self) -> None:
        """Ends the runners, for a fleet that another thread closes. `play` then raises FleetError."""
        self._is_closed = True
        self._close_earlier()
        for turn in list(self._turns):
            turn.player.close()
        await_other_thread(self._playing)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        with self._cleanup:
            # A request that is refused before its first episode leaves the folder as it was.
            if isinstance(error, UsageError) and not self._has_entered:
                self._take_back()
            else:
                fault_report = self._keep_last_fault(error)
                self.outcome = self._work.finish()
                self.outcome.fault_report = fault_report
        if error:  # which is then the reason, rather than what follows from it
            self.outcome.failure, self.outcome.is_unmet = None, False

    def _play(self, workers: Workers, timeout: float | None, simulators: int | None) -> None:
        self._wait_for_work()
        self._workers, self._description = workers, workers.description(timeout)
        if self._provenance:
            self._provenance.take(workers, self._description, timeout)
        self._work.begin(self._description)
        self._work.try_out(workers)
        at_once = min(self._work.policies_at_once, simulators or self._work.policies_at_once)
        try:
            for policies in self._work.rounds():
                self._wait_for_work()
                self._play_round(policies, at_once)
                self._work.after_round(workers, self._close_earlier)
        finally:
            with contextlib.ExitStack() as interrupted:
                interrupted.callback(self._close_earlier)
                for turn in list(self._turns):
                    # A further FleetError must not hide the one that has ended the run.
                    interrupted.enter_context(contextlib.suppress(FleetError))
                    interrupted.callback(self._end, turn)
        self._work.conclude(workers)

    def _wait_for_work(self) -> None:
        """Holds no runner or simulator while the work waits, so that a fleet can scale to zero."""
        if self._work.is_waiting:
            self._close_earlier()
            self.on_wait()
        while self._work.is_waiting:
            self._require_open()
            checkpoint()
            self._work.wait()

    def _play_round(self, policies: Sequence[str], at_once: int) -> None:
        waiting = list(policies)
        # One player waits for its own runners. Several are waited for together.
        seconds = 2 * REPORT_SECONDS if at_once == 1 else 0
        while waiting or self._turns:
            while len(self._turns) < at_once and (policy := self._next_of(waiting)) is not None:
                waiting.remove(policy)
                self._begin(self.progress[policy], seconds)
            self._close_earlier()
            turns, is_idle = list(self._turns), True
            for position, turn in enumerate(turns):
                turn.player.share = position, len(turns)
                is_idle &= not self._advance(turn)
            self._require_open()
            if is_idle and turns and not seconds:
                _await_any_of(turns)

    def _next_of(self, waiting: Sequence[str]) -> str | None:
        """Policies that share pods or a server take turns, and play in a row, so that those start once."""
        busy = {self._host_of(turn.policy) for turn in self._turns} - {None}
        free = [policy for policy in waiting if self._host_of(policy) not in busy]
        same = [it for it in free if self._latest_host and self._host_of(it) == self._latest_host]
        if not free:
            return None
        policy = (same or free)[0]
        self._latest_host = self._host_of(policy) or self._latest_host
        return policy

    def _host_of(self, name: str) -> str | None:
        """What gives the policy its pods or its server, if it has any: a manifest's field, or a call."""
        policy = self._work.policies[name]
        has_host = policy.options.server or (policy.options.shared and not self._workers.local)
        return (policy.field or repr(policy.options.server)) if has_host else None

    def _require_open(self) -> None:
        if self._is_closed:
            raise FleetError("this fleet is closed")

    def _begin(self, progress: Progress, seconds: float) -> None:
        self._require_open()
        policy, history = self._work.policies[progress.policy], FaultHistory(self._note_fault)
        watched = self._provenance.watched_for(progress.policy) if self._provenance else None
        try:
            packed = policy.pack(self._workers)
            plan = self._work.plan_for(progress.policy)
            player: Player = player_class(self._description)(
                self._workers,
                self._description,
                packed,
                policy.options,
                history,
                watched,
                self._work.store_file,
                has_successors=len(self._work.policies) > 1,
            )
        except PolicyError as error:
            self._fail(progress, error)
            self._work.end(progress, None)
            return
        self._turns[Turn(progress, player, history)] = _deliveries(player, plan, seconds)
        # A policy that still waits for its first simulator must not be passed over.
        if self._earlier and all(turn.player.working_since for turn in list(self._turns)[:-1]):
            player.take_over(self._earlier)
        self._close_earlier()
        progress.is_playing = True
        self.on_progress(progress)

    def _advance(self, turn: Turn) -> bool:
        """Passes the turn's deliveries on to the work, and returns whether anything has happened."""
        for count in range(_DELIVERIES_AT_ONCE):
            try:
                delivery = next(self._turns[turn], _ENDED) if self._work.wants_more(turn) else _ENDED
            except PolicyError as error:
                self._fail(turn.progress, error)
                delivery = _ENDED
            if delivery is _ENDED:
                self._end(turn, keeps_runners=turn.player.passes_runners_on and not turn.progress.error)
                break
            if delivery is not None:
                self._enter(turn, delivery)
            self._work.tend(turn)
            if delivery is None:
                return count > 0
        return True

    def _enter(self, turn: Turn, delivery: Any) -> None:
        if self._provenance:
            turn.code = self._provenance.number_for(turn.policy, getattr(delivery, "inputs", None))
        self._work.enter(turn, delivery)
        self._has_entered = True
        self.on_progress(turn.progress)

    def _fail(self, progress: Progress, error: PolicyError) -> None:
        error = self._work.policies[progress.policy].locate(error)
        if progress.policy == SOLE:
            raise error from None
        progress.error = error

    def _end(self, turn: Turn, keeps_runners: bool = False) -> None:
        del self._turns[turn]
        turn.progress.is_playing = False
        self.warnings_given.update(turn.history.warnings_by_topic.values())
        try:
            self._close_earlier()
            self._earlier = turn.player
            if not keeps_runners:
                self._close_earlier()
        finally:
            self._work.end(turn.progress, turn)
            self.on_progress(turn.progress)

    def _close_earlier(self) -> None:
        earlier, self._earlier = self._earlier, None
        if earlier:
            earlier.close()

    def _note_fault(self, fault: Fault) -> None:
        self._work.count_fault(fault)
        if self._folder:
            self._folder.keep(fault)
        self.on_fault(fault)

    def _keep_last_fault(self, error: BaseException | None) -> str | None:
        """Saves the report of a fault that ended the run and can be replayed. Returns its place."""
        if not (isinstance(error, EnvError) and error.fault and self._folder):
            return None
        if error.field or not self._job.spec.env.can.seeds_episodes:
            return None
        with contextlib.suppress(FleetError):
            return f"{self._folder}/{self._folder.keep(error.fault, always=True)}"
        return None

    def _take_back(self) -> None:
        if self._folder:
            with contextlib.suppress(OSError):
                self._work.take_back()
                self._folder.take_reports_back()


def _await_any_of(turns: Sequence[Turn]) -> None:
    if calls := [call for turn in turns for call in turn.player.calls]:
        await_any(calls, REPORT_SECONDS)
    else:
        time.sleep(REPORT_SECONDS)


def _deliveries(player: Player, plan: Plan[Any], seconds: float) -> Iterator[Any]:
    """Yields what the player delivers. After an error, the episodes that had finished still come first."""
    try:
        yield from player.play(plan, seconds)
    except (FleetError, KeyboardInterrupt):
        with contextlib.suppress(FleetError):
            while plan.ready:
                yield plan.take()
        raise
