"""One `collect`, from a ready fleet to its summary. The same on a cluster and on a laptop."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

from gymfleet.client.fleet import Fleet
from gymfleet.datasets.code_versions import CodeChanged, CodeVersions
from gymfleet.datasets.episodes_csv import Row
from gymfleet.datasets.folder import Folder, Resume
from gymfleet.datasets.minari_parts import require_storable
from gymfleet.datasets.minari_reader import Stored, read_stored, stored_rows
from gymfleet.datasets.minari_writer import DatasetWriter, mend_derived_files
from gymfleet.datasets.tally import Totals
from gymfleet.episodes.episode import Episode
from gymfleet.errors import FleetError, PolicyError
from gymfleet.jobs.report import report_page
from gymfleet.runtime.file_digests import Inputs, texts_in
from gymfleet.sampling.input_watch import Watched
from gymfleet.sampling.sampler import Sampler
from gymfleet.spec.faults import Fault
from gymfleet.spec.health import failures_allowed
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import REPORT_FILE, SUMMARY_FILE
from gymfleet.spec.status import Summary
from gymfleet.wire.arguments import ManifestArguments
from gymfleet.wire.messages import Description


class Collection:
    """Raises UsageError at once if the folder cannot be used."""

    def __init__(self, job: RolloutJob, path: Path | None, resume: Resume) -> None:
        assert job.spec.collect
        self._job, self._collect, self._resume = job, job.spec.collect, resume
        self._folder = Folder(path, job, resume) if path else None
        self._stored = self._read_stored()
        self._new_reports: list[Path] = []
        self._was_refused = False

    @property
    def remaining(self) -> int:
        return sum(map(len, self._stored.missing(self._collect.episodes)))

    def run(
        self,
        fleet: Fleet,
        on_episode: Callable[[], object] = lambda: None,
        on_fault: Callable[[Fault], object] = lambda _: None,
    ) -> None:
        tally = self._stored.tally

        def note_fault(fault: Fault) -> None:
            tally.count_fault(fault)
            self.keep(fault)
            on_fault(fault)

        description, kwargs = fleet.description_for(None), self._collect.sorted_kwargs
        if self._folder:
            require_storable(description)
            self._stored.require_same_spaces(description, self._folder.path)
        for name in description.tasks:  # so that results list them in the job's order
            tally.tasks.setdefault(name, Totals())
        try:
            with fleet.sampler(
                self._collect.policy,
                policy_kwargs=None if kwargs is None else ManifestArguments(kwargs),
                gpus=self._collect.policy_gpus,
                videos=self._collect.videos if self._folder else 0,
                on_fault=note_fault,
            ) as sampler:
                if self._folder:
                    self._write(self._folder, description, sampler, on_episode)
                else:
                    for episode, _ in self._episodes(sampler, None):
                        tally.count(Row.of(episode), has_video=False)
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
        tally = self._stored.tally
        return tally.summary(str(self._folder.path) if self._folder and tally.episodes else None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if not (folder := self._folder):
            return
        # The dataset has all that these say, so a full disk is no new failure.
        with contextlib.closing(folder), contextlib.suppress(FleetError):
            if folder.has_dataset and not self._was_refused:
                mend_derived_files(folder, self._stored)
                folder.write(SUMMARY_FILE, json.dumps(self.summary().model_dump(exclude={"dataset"})))
                rows = stored_rows(folder.path, self._stored.metadata["total_episodes"])
                folder.write(REPORT_FILE, report_page(self._job, self._stored.tally, rows, folder.path))

    def _read_stored(self) -> Stored:
        return read_stored(self._folder.path) if self._folder and self._folder.has_dataset else Stored()

    def _write(
        self, folder: Folder, description: Description, sampler: Sampler, on_episode: Callable[[], object]
    ) -> None:
        stored, writer = self._stored, None
        # Nobody is there to ask when a job's own driver starts again.
        code = CodeVersions(folder.path, stored.metadata, may_change=self._resume != "asked")
        named = [*texts_in(self._job.spec.env.plain()), *texts_in(self._collect.policy_kwargs)]
        try:
            with contextlib.ExitStack() as stack:
                for episode, inputs in self._episodes(sampler, Watched(named, code.files)):
                    number = code.number_for(inputs, description)
                    if code.warning:
                        stored.tally.warn(code.warning, "code")
                    # Only now, so that a run which never starts leaves the folder free.
                    writer = writer or stack.enter_context(
                        DatasetWriter(folder, self._job, description, stored, code)
                    )
                    if episode.fault:
                        self.keep(episode.fault, always=True)
                    writer.add(episode, number)
                    on_episode()
        except CodeChanged:  # a refused resume leaves the folder as it was
            for path in self._new_reports:
                path.unlink(missing_ok=True)
            self._stored, self._was_refused = self._read_stored(), True
            raise
        finally:
            if writer and not writer.has_written_all:  # as when the disk has filled
                self._stored = self._read_stored()

    def _episodes(self, sampler: Sampler, watched: Watched | None) -> Iterator[tuple[Episode, Inputs | None]]:
        tally, earlier_seconds = self._stored.tally, self._stored.tally.seconds
        allowed = failures_allowed(self._job.spec.health.max_failed_episodes, self._collect.episodes)
        for gap in self._stored.missing(self._collect.episodes):
            for made in sampler.episodes_for_dataset(gap, max(0, allowed - tally.failed_episodes), watched):
                assert sampler.working_since
                tally.seconds = earlier_seconds + time.monotonic() - sampler.working_since
                for topic, warning in sampler.warnings_by_topic.items():
                    tally.warn(warning, topic)
                yield made
