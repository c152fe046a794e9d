"""The work of a `collect`: one policy's episodes go into a dataset."""

import contextlib
import json
import time
from dataclasses import replace
from typing import Any

from gymfleet.episodes.episode import Episode
from gymfleet.episodes.seeds import EPISODE_LIMIT, episode_seed
from gymfleet.errors import EnvError, FleetError, UsageError
from gymfleet.leasing.tasks import for_task, spaces_of
from gymfleet.leasing.workers import Workers
from gymfleet.runs.collect.plan import Attempts, FilePlan, Made
from gymfleet.runs.collect.report import report_page
from gymfleet.runs.collect.terminal import summary_table
from gymfleet.runs.datasets.arrivals import Arrivals
from gymfleet.runs.datasets.dataset import Dataset
from gymfleet.runs.datasets.file_sink import FileSink
from gymfleet.runs.datasets.selection import Selection
from gymfleet.runs.datasets.tally import Tally, Totals
from gymfleet.runs.folder import AS_FLAGS
from gymfleet.runs.policy import SOLE
from gymfleet.runs.work import Outcome, Progress, Turn, Work
from gymfleet.sampling.episode_plan import EpisodePlan, too_many_failed
from gymfleet.sampling.plan import Plan
from gymfleet.spec.faults import Fault
from gymfleet.spec.figures import listed
from gymfleet.spec.health import failures_allowed
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import DATA_FOLDER, REPORT_FILE, SUMMARY_FILE
from gymfleet.spec.reports import DriverReport
from gymfleet.spec.status import Summary
from gymfleet.wire.messages import Description

# How often the shares of time and the warnings are copied into the tally.
_NOTE_SECONDS = 1


def work_for(job: RolloutJob) -> type["Collection"]:
    return GatewayCollection if job.spec.env.can.calls_in else Collection


class Collection(Work[Any]):
    """Runners write the episodes' files, and the dataset gives them their places. Without one, it counts."""

    CONTENTS, MAY_MIX_CODE, NO_RESULT = DATA_FOLDER, True, Summary().model_dump()

    def __post_init__(self) -> None:
        super().__post_init__()
        assert self.job.spec.collect
        self._collect = self.job.spec.collect
        self._faults_allowed = failures_allowed(self.job.spec.health.failure_limit, self._collect.episodes)
        # By attempt, the fault that ended the last try of each one that was cut short.
        self._last_faults: dict[int, Fault] = {}
        self._plan: FilePlan | None = None
        self._note_at = 0.0
        self._read_folder()
        if self.is_complete and not self._selection.count:
            raise UsageError(
                f"cannot resume {self.folder}: the simulator faulted on every try in every episode; "
                "mend the env, and choose a new folder"
            )
        self._count_progress()

    @property
    def is_complete(self) -> bool:
        return not self._selection.lacking

    def begin(self, description: Description) -> None:
        self._description = for_task(description, None)  # one dataset needs equal spaces in all tasks
        for name in description.tasks:  # so that results list them in the job's order
            self._tally.tasks.setdefault(name, Totals())
        self._earlier_seconds = self._tally.seconds
        encoder = None
        if self._dataset:
            encoder = self._dataset.begin(self._description)
            self.store_file = self._dataset.store_file
        self._sink = FileSink(encoder, self._selection.only_successes)

    def plan_for(self, policy: str) -> Plan[Any]:
        sink, videos = self._sink, 0
        if self.folder:
            sink, videos = replace(sink, output=self.folder.for_workers), self._collect.videos
        self._plan = FilePlan(self._selection, self._description, sink, videos)
        return self._plan

    def enter(self, turn: Turn, delivery: Any) -> None:
        entry, fault = delivery.entry, delivery.fault
        self._tally.seconds = self._earlier_seconds + turn.seconds
        if fault:
            self._last_faults[entry.attempt] = fault
        if self._dataset and self.folder:
            if fault:
                self.folder.keep(fault, always=True)
            if turn.code:
                entry = entry._replace(score=entry.score._replace(code=turn.code))
            self._dataset.add(entry)
        else:
            for decided in self._selection.arrive(entry):
                self._tally.count(decided, self._selection.only_successes)
        self._count_progress()

    def count_fault(self, fault: Fault) -> None:
        self._tally.count_fault(fault)

    def tend(self, turn: Turn) -> None:
        if time.monotonic() > self._note_at:
            self._note_figures(turn)
        if self._dataset:
            self._dataset.commit_if_due(self._plan.order_seconds if self._plan else 0)

    def end(self, progress: Progress, turn: Turn | None) -> None:
        if turn:
            self._note_figures(turn)

    def conclude(self, workers: Workers) -> None:
        selection, faults = self._selection, self._last_faults
        if self._dataset:
            self._dataset.commit()
        if selection.one_too_many is not None:
            raise too_many_failed(faults[selection.one_too_many], self._faults_allowed)
        if selection.not_remade:
            attempt = min(selection.not_remade)
            raise EnvError.of(
                faults[attempt],
                f"episode {selection.lost[attempt]:,} has lost its file, and the simulator faulted on "
                "every try to make it again; restore the file or mend the env, and resume: ",
            )
        if selection.lacking:
            raise FleetError(self._why_too_few())
        if faults and not selection.count:
            context = "the simulator faulted on every try in every episode, so none is kept: "
            raise EnvError.of(faults[max(faults)], context)

    def take_back(self) -> None:
        assert self._dataset
        self._dataset.take_back()

    def finish(self) -> Outcome:
        has_report = False
        # The dataset has all that the other files say, so a full disk is no new failure.
        with contextlib.suppress(FleetError, OSError):
            has_report = self._write_results()
        summary = self._summary()
        return Outcome(summary.model_dump(), summary_table(summary) if summary.episodes else "", has_report)

    def status(self) -> DriverReport:
        return DriverReport(summary=self._summary())

    def _read_folder(self) -> None:
        collect, tasks = self._collect, len(self.job.spec.env.tasks) or 1
        only_successes = collect.keep == "successes"
        limit = collect.attempts_allowed(tasks, self.job.spec.env.stored_starts)
        selection = Selection(collect.episodes, tasks, only_successes, limit, self._faults_allowed)
        self._dataset = None
        if self.folder:
            self._dataset = Dataset(self.folder, self.job, selection, collect.policy_label, self.provenance)
        self._selection = selection
        self._tally = self._dataset.tally if self._dataset else Tally()

    def _count_progress(self) -> None:
        """Episodes that were cut short, or that wait for an earlier one, count too."""
        lanes, progress = self._selection.lanes, self.progress[SOLE]
        made = sum(max(lane.filled, min(lane.quota, lane.filled + lane.promised)) for lane in lanes)
        progress.done, progress.wanted = made - len(self._selection.lost), self._collect.episodes

    def _note_figures(self, turn: Turn) -> None:
        self._note_at = time.monotonic() + _NOTE_SECONDS
        self._tally.time = turn.player.time_spent or self._tally.time
        for topic, warning in turn.history.warnings_by_topic.items():
            self._tally.warn(warning, topic)
        if self.provenance:
            for warning in self.provenance.warnings:
                self._tally.warn(warning)

    def _summary(self) -> Summary:
        place = str(self.folder) if self.folder and self._tally.episodes else None
        return self._tally.summary(place, self.job.spec.env.success_keys)

    def _write_results(self) -> bool:
        """Finishes the dataset, writes the summary and the report, and returns whether there are any."""
        if not (self.folder and self._dataset):
            return False
        # After a commit that was broken off, only what the folder has counts. That may still need showing.
        for _ in range(2):
            with contextlib.suppress(FleetError):
                self._dataset.finish()
            if not self._dataset.is_broken:
                break
            self._tally = Tally(faults=self._tally.faults)
            self.folder.claim()
            self._read_folder()
        if not self.folder.has_dataset:
            return False
        self.folder.write(SUMMARY_FILE, json.dumps(self._summary().model_dump(exclude={"dataset"})))
        page = report_page(self.job, self._tally, self._dataset, self.folder.store)
        self.folder.write(REPORT_FILE, page)
        return True

    def _why_too_few(self) -> str:
        selection = self._selection
        short = [
            f"{task.name} has {lane.filled:,} of {lane.quota:,}"
            for task, lane in zip(self.job.spec.env.tasks, selection.lanes, strict=False)
            if lane.filled < lane.quota
        ]
        spelling = self.folder.output.spelling if self.folder else AS_FLAGS
        cure = f"raise {spelling.max_attempts}, and pass {spelling.resume}"
        if not selection.count:
            cure = "check the policy, and that the env reports success under a key that env.success names"
        tasks = f" ({listed(short)})" if short else ""
        return (
            f"only {selection.count:,} of {self._collect.episodes:,} episodes succeeded in "
            f"{self._tally.attempts or 0:,} attempts{tasks}; {cure}"
        )


class GatewayCollection(Collection):
    """A gateway has each episode whole, so the driver gives it its index, and encodes it."""

    def plan_for(self, policy: str) -> Plan[Episode]:
        self._arrivals = Arrivals(self._sink, spaces_of(self._description), self._dataset)
        self._attempts = Attempts(self._selection, 1, by_task=False)
        self._next = self._attempts.assign(1, set())
        return EpisodePlan(range(EPISODE_LIMIT), range(0), 0)

    def wants_more(self, turn: Turn) -> bool:
        return bool(self._next) and not self._selection.finished

    def enter(self, turn: Turn, delivery: Episode) -> None:
        [index] = self._next
        self._arrivals.add(replace(delivery, index=index, seed=episode_seed(self.job.spec.seed, index)))
        self._add_arrivals(turn, self._arrivals.is_due)
        self._next = self._attempts.assign(1, set())

    def tend(self, turn: Turn) -> None:
        self._add_arrivals(turn, self._arrivals.is_due)
        super().tend(turn)

    def end(self, progress: Progress, turn: Turn | None) -> None:
        if turn:
            self._add_arrivals(turn, is_due=True)
        super().end(progress, turn)

    def _add_arrivals(self, turn: Turn, is_due: bool) -> None:
        for entry in self._arrivals.take() if is_due else ():
            super().enter(turn, Made(entry, None, None))
