"""One `collect`, from a ready fleet to its summary. The same on a cluster and on a laptop."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

from gymfleet.client.fleet import Fleet
from gymfleet.datasets.code_versions import CodeChanged
from gymfleet.datasets.episodes_csv import Row
from gymfleet.datasets.folder import Folder, Resume
from gymfleet.datasets.minari_dataset import MinariDataset
from gymfleet.datasets.tally import Tally, Totals
from gymfleet.episodes.episode import Episode
from gymfleet.errors import FleetError, PolicyError
from gymfleet.jobs.report import report_page
from gymfleet.policies.input_watch import WatchedPaths
from gymfleet.runtime.file_digests import Inputs
from gymfleet.sampling.sampler import Sampler
from gymfleet.spec.faults import Fault
from gymfleet.spec.health import failures_allowed
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import REPORT_FILE, SUMMARY_FILE
from gymfleet.spec.status import Summary
from gymfleet.wire.messages import Description
from gymfleet.wire.placeholder import texts_in

_TIME_SECONDS = 1


def dataset_format(job: RolloutJob) -> type[MinariDataset]:
    """The class that stores this job's episodes."""
    return MinariDataset


class Collection:
    """Runs a job's `collect` into the folder at `path`, or without one only counts its episodes.

    Raises UsageError at once if the folder cannot be used.
    """

    def __init__(
        self, job: RolloutJob, path: Path | None, resume: Resume, manifest: Path | None = None
    ) -> None:
        assert job.spec.collect
        self._job, self._collect, self._resume = job, job.spec.collect, resume
        self._folder = Folder(path, job, resume) if path else None
        self._dataset = (
            dataset_format(job)(self._folder, job, self._collect.policy_label, manifest)
            if self._folder
            else None
        )
        self._unstored = Tally()
        self._new_reports: list[Path] = []
        self._was_refused = False
        self._sampler: Sampler | None = None

    @property
    def policy_obstacle(self) -> str:
        """Why the run waits for its policy, if it does."""
        return self._sampler.policy_obstacle if self._sampler else ""

    @property
    def remaining(self) -> int:
        return sum(map(len, self._missing()))

    def run(
        self,
        fleet: Fleet,
        on_episode: Callable[[], object] = lambda: None,
        on_fault: Callable[[Fault], object] = lambda _: None,
    ) -> None:
        def note_fault(fault: Fault) -> None:
            self._tally.count_fault(fault)
            self.keep(fault)
            on_fault(fault)

        description = fleet.description_for(None)
        for name in description.tasks:  # so that results list them in the job's order
            self._tally.tasks.setdefault(name, Totals())
        try:
            videos = self._collect.videos if self._folder else 0
            with fleet.sampler_for(self._job.spec, None, videos, note_fault) as sampler:
                self._sampler = sampler
                if self._dataset:
                    self._write(self._dataset, description, sampler, on_episode)
                else:
                    for episode, _ in self._episodes(sampler, None):
                        self._tally.count(Row.of(episode), has_video=False)
                        on_episode()
        except PolicyError as error:
            raise PolicyError(
                error.message, error.field and f"spec.collect.{error.field}", error.details
            ) from None

    def keep(self, fault: Fault, always: bool = False) -> Path | None:
        """Saves a report beside the dataset."""
        path = self._folder.keep(fault, always) if self._folder else None
        if path:
            self._new_reports.append(path)
        return path

    def summary(self) -> Summary:
        """Of the episodes so far. Another thread may ask while `run` is going."""
        tally = self._tally.with_failures(self._job.spec.env.success_keys)
        return tally.summary(str(self._folder.path) if self._folder and tally.episodes else None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        folder = self._folder
        if not (folder and self._dataset):
            return
        # The dataset has all that these say, so a full disk is no new failure.
        with contextlib.closing(folder), contextlib.suppress(FleetError):
            if folder.has_dataset and not self._was_refused:
                rows = self._dataset.finish()
                folder.write(SUMMARY_FILE, json.dumps(self.summary().model_dump(exclude={"dataset"})))
                folder.write(REPORT_FILE, report_page(self._job, self._tally, rows, folder.path))

    @property
    def _tally(self) -> Tally:
        return self._dataset.tally if self._dataset else self._unstored

    def _missing(self) -> list[range]:
        wanted = self._collect.episodes
        return self._dataset.missing(wanted) if self._dataset else [range(wanted)]

    def _write(
        self,
        dataset: MinariDataset,
        description: Description,
        sampler: Sampler,
        on_episode: Callable[[], object],
    ) -> None:
        # Nobody is there to ask when a job's own driver starts again.
        code = dataset.code_versions(may_change=self._resume != "asked")
        collect = self._collect
        command = collect.server and collect.server.command
        of_policy = list(texts_in([collect.policy, collect.policy_kwargs, command]))
        watched = WatchedPaths(list(texts_in(self._job.spec.env.plain())), of_policy, code.files)
        try:
            with dataset.writing(description, code) as add:
                for episode, inputs in self._episodes(sampler, watched):
                    number = code.number_for(inputs, description)
                    if code.warning:
                        self._tally.warn(code.warning, "code")
                    if episode.fault:
                        self.keep(episode.fault, always=True)
                    add(episode, number)
                    on_episode()
        except CodeChanged:  # a refused resume leaves the folder as it was
            self._was_refused = True
            for path in self._new_reports:
                path.unlink(missing_ok=True)
            raise

    def _episodes(
        self, sampler: Sampler, watched: WatchedPaths | None
    ) -> Iterator[tuple[Episode, Inputs | None]]:
        tally, earlier_seconds, next_look = self._tally, self._tally.seconds, 0.0
        allowed = failures_allowed(self._job.spec.health.max_failed_episodes, self._collect.episodes)
        for gap in self._missing():
            for made in sampler.episodes_for_dataset(gap, max(0, allowed - tally.failed_episodes), watched):
                assert sampler.working_since
                tally.seconds = earlier_seconds + time.monotonic() - sampler.working_since
                if tally.seconds > next_look or made[0].index == gap[-1]:
                    tally.time, next_look = sampler.time_spent, tally.seconds + _TIME_SECONDS
                for topic, warning in sampler.warnings_by_topic.items():
                    tally.warn(warning, topic)
                yield made
