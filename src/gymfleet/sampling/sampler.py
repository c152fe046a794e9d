"""Runs a policy on a fleet's workers, and delivers whole episodes or fragments of them."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from typing import Any, Self

from gymfleet.episodes.episode import Episode, Fragment
from gymfleet.episodes.recording import Recording, closing_fragment
from gymfleet.episodes.seeds import EPISODE_LIMIT, episode_seed
from gymfleet.errors import EnvError, FleetError, UsageError
from gymfleet.leasing.arguments import whole_number
from gymfleet.leasing.fault_history import MAX_FAULTS_IN_A_ROW, FaultHistory, HasFaultHistory, OnFault
from gymfleet.leasing.tasks import rebuilds_for_each_task, task_at
from gymfleet.leasing.workers import Workers
from gymfleet.policies.calling import Policy, pack
from gymfleet.process.signals import checkpoint
from gymfleet.process.waiting import Wait
from gymfleet.runtime.file_digests import Inputs
from gymfleet.sampling.background import Intake
from gymfleet.sampling.crew import Crew, Wishes
from gymfleet.sampling.fragment_plan import Piece, Windows
from gymfleet.sampling.input_watch import Watched
from gymfleet.sampling.runner import Report
from gymfleet.sampling.schedule import Schedule
from gymfleet.spec.health import failures_allowed
from gymfleet.wire.messages import Description
from gymfleet.wire.spaces import Space, restore_space

# While episodes are coming out of the buffer, runners are still seen to this often.
_TEND_SECONDS = 0.02
_REPORT_SECONDS = 0.25
_MAX_WINDOW = 100_000


class Sampler(HasFaultHistory):
    """Made by `Fleet.sampler`. It holds its simulators from its first use until it is closed."""

    def __init__(
        self,
        workers: Workers,
        policy: Policy,
        policy_kwargs: Mapping[str, Any] | None,
        wishes: Wishes,
        wait_timeout: float | None,
        on_fault: OnFault | None,
    ) -> None:
        self._workers, self._wishes, self._wait_timeout = workers, wishes, wait_timeout
        self._policy = pack(policy, policy_kwargs)
        self._history = FaultHistory(on_fault)
        self._crew: Crew | None = None
        self._intake: Intake | None = None
        self._ledger: Schedule | Windows = Schedule(0, 0)
        self._calls = 0
        self._filmed = range(wishes.videos)
        self._watched: Watched | None = None
        # The ledger that the runners are working for, unless an error has left them in an unknown state.
        self._at_work: Schedule | Windows | None = None
        self._closed = False
        self.policy_version = 0
        """Of the latest policy. The first is 0."""
        self.retries = 0
        """How often the episodes delivered so far ran again."""

    @property
    def warnings_by_topic(self) -> dict[str, str]:
        return self._history.warnings_by_topic

    @property
    def working_since(self) -> float | None:
        """`time.monotonic()` when it got its first simulator."""
        at_work = self._crew or self._intake
        return at_work.working_since if at_work else None

    def serve_if_external(self) -> Intake | None:
        """Simulators that call in need actions also while nobody is taking episodes."""
        if not (self._intake or self._closed) and self._workers.is_external():
            description = self._workers.description(self._wait_timeout)
            self._wishes.require_possible(description)
            self._intake = Intake(
                self._workers, description, self._wishes.gpus, self.policy_version, self._policy
            )
        return self._intake

    def episodes(
        self, count: int, *, start: int | None = None, max_failed: int | None = None
    ) -> Iterator[Episode]:
        """Yields `count` episodes in order of index, from `start` or from after the last one yielded.

        `max_failed` is how many may come with `fault` set, instead of the job's `health.maxFailedEpisodes`.
        """
        if start is None:
            start = self._ledger.next_out
        else:
            start = whole_number("start", start, 0)
            self._filmed = range(start, start + self._wishes.videos)
        if start + whole_number("count", count, 0) > EPISODE_LIMIT:
            raise ValueError(
                f"count={count} from start={start} leaves the indices 0 to {EPISODE_LIMIT - 1:,}"
            )
        schedule = Schedule(start, int(count), self._filmed)
        return (
            episode for episode, _ in self._deliver_episodes(self._take_over(schedule), schedule, max_failed)
        )

    def episodes_for_dataset(
        self, indices: range, max_failed: int, watched: Watched | None
    ) -> Iterator[tuple[Episode, Inputs | None]]:
        """For `collect`: with the files that each was made from. Only the job's first episodes are filmed."""
        self._watched = watched
        schedule = Schedule(indices.start, len(indices), range(self._wishes.videos))
        return self._deliver_episodes(self._take_over(schedule), schedule, max_failed)

    def fragments(
        self, steps: int, *, total: int | None = None, start: int | None = None
    ) -> Iterator[Fragment]:
        """Yields pieces of episodes of at most `steps` steps, without end or until they hold `total` steps.

        With `total` nothing runs ahead, so all come from the latest policy. Episodes go on from one call to
        the next, unless `steps` changes, `start` gives a new first index, or a call with `total` follows one
        that was left unfinished.
        """
        steps = whole_number("steps", steps, 1, _MAX_WINDOW)
        total = None if total is None else whole_number("total", total, 0)
        start = None if start is None else whole_number("start", start, 0, EPISODE_LIMIT - 1)
        windows = self._ledger
        if not (
            isinstance(windows, Windows)
            and (windows.steps, start) == (steps, None)
            # What ran ahead may be of an older policy, and more than the total.
            and (total is None or windows.settled)
        ):
            windows = Windows(steps, windows.next_out if start is None else start)
        windows.begin_call(total)
        return self._deliver_fragments(self._take_over(windows), windows)

    def update(self, policy: Policy, *, policy_kwargs: Mapping[str, Any] | None = None) -> int:
        """Returns the new version. An episode or a fragment that has begun ends on the one that it has."""
        self._require_current(self._calls)
        self._policy = pack(policy, policy_kwargs)
        self.policy_version += 1
        if self._intake:
            self._intake.update(self.policy_version, self._policy)
        return self.policy_version

    def close(self) -> None:
        """Gives its simulators back."""
        self._closed = True
        if self._crew:
            self._crew.runners.close()
        if self._intake:
            self._intake.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _deliver_episodes(
        self, call: int, schedule: Schedule, max_failed: int | None
    ) -> Iterator[tuple[Episode, Inputs | None]]:
        if not schedule.undelivered:
            return
        self._require_current(call)
        job_seed = self._workers.description(self._wait_timeout).seed
        if intake := self.serve_if_external():
            yield from (
                (episode, None) for episode in self._deliver_arrivals(call, schedule, intake, job_seed)
            )
            return
        crew = self._crew_for(call, schedule)
        if rebuilds_for_each_task(crew.description):
            schedule.keep_tasks_together(len(crew.description.tasks))
        if max_failed is None:
            max_failed = failures_allowed(crew.description.max_failed_episodes, schedule.undelivered)
        failed, tend_at = 0, 0.0
        while schedule.undelivered:
            self._require_current(call)
            crew.muster(self.policy_version, self._policy, most=schedule.undelivered)
            if time.monotonic() >= tend_at or not schedule.deliverable:
                crew.runners.feed(schedule)
                for report in crew.reports(0 if schedule.deliverable else _REPORT_SECONDS):
                    _enter_episodes(report, schedule, crew.description)
                crew.runners.feed(schedule)
                tend_at = time.monotonic() + _TEND_SECONDS
            if not schedule.deliverable:
                crew.check_wait()
                continue
            finished = schedule.deliver()
            if finished.fault and (failed := failed + 1) > max_failed:
                raise EnvError.of(
                    finished.fault,
                    f"health.maxFailedEpisodes allowed the simulator to fault on every try in "
                    f"{max_failed:,} of these episodes, and it did in one more: ",
                )
            self.retries += finished.retries
            episode = Episode.from_bytes(finished.episode, retries=finished.retries, fault=finished.fault)
            yield episode, finished.inputs
            crew.wait.reset()

    def _deliver_arrivals(
        self, call: int, schedule: Schedule, intake: Intake, job_seed: int
    ) -> Iterator[Episode]:
        """They are numbered as they come, since one that is still open must hold no other up."""
        while schedule.undelivered:
            wait = Wait(self._wait_timeout, logged=True)
            data = intake.next_episode(self._history, wait, lambda: self._require_current(call))
            index, schedule.next_out = schedule.next_out, schedule.next_out + 1
            yield Episode.from_bytes(data, index=index, seed=episode_seed(job_seed, index))

    def _deliver_fragments(self, call: int, windows: Windows) -> Iterator[Fragment]:
        self._require_current(call)
        if windows.owed == 0:
            return
        if self._workers.description(self._wait_timeout).external:
            raise UsageError("env type external delivers whole episodes; use episodes()")
        crew = self._crew_for(call, windows)
        while windows.owed != 0 or windows.pieces:
            self._require_current(call)
            if windows.pieces:
                piece = windows.deliver()
                yield Fragment.from_bytes(piece.fragment, fault=piece.fault)
                crew.wait.reset()
                continue
            self._at_work = None
            crew.muster(self.policy_version, self._policy)
            crew.runners.feed_windows(windows)
            for report in crew.reports(_REPORT_SECONDS):
                _enter_fragments(report, windows, crew.description)
            self._at_work = windows
            if not windows.pieces:
                crew.check_wait()

    def _take_over(self, ledger: Schedule | Windows) -> int:
        self._require_current(self._calls)
        self._ledger = ledger
        self._calls += 1
        return self._calls

    def _require_current(self, call: int) -> None:
        checkpoint()
        if self._closed:
            raise FleetError("this sampler is closed")
        if call != self._calls:
            raise FleetError("a later call of episodes() or fragments() has taken this sampler over")

    def _crew_for(self, call: int, ledger: Schedule | Windows) -> Crew:
        self._require_current(call)
        crew = self._crew = self._crew or Crew(
            self._workers, self._wishes, self._wait_timeout, self._history, self._watched
        )
        crew.begin_call()
        if ledger is not self._at_work:
            crew.runners.begin_round()
            self._at_work = ledger
        return crew


def _enter_episodes(report: Report, schedule: Schedule, description: Description) -> None:
    for index, episode in report.episodes.items():
        schedule.finish(index, episode, inputs=report.inputs)
    again = set(report.handed_back)
    if report.fault and description.env_type == "unity":
        # No episode of a scene can be repeated, so none is to blame, and new ones take their places.
        schedule.faults_in_a_row += report.fault.kind != "lost"
        if schedule.faults_in_a_row >= MAX_FAULTS_IN_A_ROW:
            raise EnvError.of(
                report.fault, f"{MAX_FAULTS_IN_A_ROW} faults in a row came before any episode ended: "
            )
    elif report.fault and (spent := schedule.tries.blame(report.fault, report.interrupted)) is not None:
        again.remove(spent)
        schedule.finish(
            spent, report.cut_short or _nothing_of(spent, description), report.fault, report.inputs
        )
    schedule.hand_back(again)


def _enter_fragments(report: Report, windows: Windows, description: Description) -> None:
    windows.pieces += report.fragments
    for last in map(Fragment.from_bytes, report.cut_after):
        closing = closing_fragment(last, *_spaces(description)).to_bytes()
        windows.pieces.append(Piece(closing, 0, report.fault, last.index, ends=True))
    if report.fragments:
        windows.faults_in_a_row = 0
    elif report.fault and report.fault.kind != "lost":
        windows.faults_in_a_row += 1
        if windows.faults_in_a_row >= MAX_FAULTS_IN_A_ROW:
            raise EnvError.of(report.fault, f"{MAX_FAULTS_IN_A_ROW} faults in a row came before any step: ")


def _nothing_of(index: int, description: Description) -> bytes:
    """An episode whose steps were lost with its runner."""
    task = task_at(list(description.tasks), index)
    recording = Recording(index, episode_seed(description.seed, index), slot=0, truncated=True, task=task)
    return recording.as_episode(*_spaces(description)).to_bytes()


def _spaces(description: Description) -> tuple[Space, Space]:
    return restore_space(description.observation_space), restore_space(description.action_space)
