"""One `collect`, from a ready fleet to its summary. The same on a cluster and on a laptop."""

import contextlib
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from gymfleet.client.episode import Episode
from gymfleet.client.fleet import Fleet
from gymfleet.client.sampler import Sampler
from gymfleet.collect.dataset import DatasetWriter, stored_tally
from gymfleet.collect.folder import Folder, Resume
from gymfleet.collect.parts import require_storable
from gymfleet.collect.report import report_page
from gymfleet.collect.tally import Tally, Totals
from gymfleet.errors import FleetError, PolicyError
from gymfleet.spec.faults import Fault
from gymfleet.spec.health import failures_allowed
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import REPORT_FILE, SUMMARY_FILE
from gymfleet.spec.status import Summary
from gymfleet.wire.messages import Description


class Collection:
    """Raises UsageError at once if the folder cannot be used."""

    def __init__(self, job: RolloutJob, path: Path | None, resume: Resume) -> None:
        assert job.spec.collect
        self._job, self._collect = job, job.spec.collect
        self._folder = Folder(path, job, resume) if path else None
        self._tally = stored_tally(self._folder) if self._folder else Tally()

    @property
    def remaining(self) -> int:
        return max(0, self._collect.episodes - self._tally.episodes)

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

        allowed = failures_allowed(self._job.spec.health.max_failed_episodes, self._collect.episodes)
        description = fleet.description_for(None)
        if self._folder:
            require_storable(description)
        for name in description.tasks:  # so that results list them in the job's order
            self._tally.tasks.setdefault(name, Totals())
        with fleet.sampler(
            self._collect.policy,
            policy_kwargs=self._collect.sorted_kwargs,
            gpus=self._collect.policy_gpus,
            videos=self._collect.videos,
            on_fault=note_fault,
        ) as sampler:
            self._take_episodes(
                description, sampler, max(0, allowed - self._tally.failed_episodes), on_episode
            )

    def keep(self, fault: Fault, always: bool = False) -> Path | None:
        """Saves a report beside the dataset."""
        return self._folder.keep(fault, always) if self._folder else None

    def summary(self) -> Summary:
        """Of the episodes so far. Another thread may ask while `run` is going."""
        return self._tally.summary(str(self._folder.path) if self._folder and self._tally.episodes else None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._folder:
            if self._folder.has_dataset:
                # The dataset has all that this says, so a full disk is no new failure.
                with contextlib.suppress(FleetError):
                    self._folder.write(
                        SUMMARY_FILE, json.dumps(self.summary().model_dump(exclude={"dataset"}))
                    )
                    self._folder.write(REPORT_FILE, report_page(self._job, self._tally, self._folder.path))
            self._folder.close()

    def _take_episodes(
        self, description: Description, sampler: Sampler, allowed: int, on_episode: Callable[[], object]
    ) -> None:
        tally, earlier_seconds = self._tally, self._tally.seconds
        add: Callable[[Episode], None] | None = None if self._folder else tally.count
        try:
            with contextlib.ExitStack() as stack:
                for episode in sampler.episodes(self.remaining, start=tally.episodes, max_failed=allowed):
                    if add is None:
                        assert self._folder
                        # Only now, so that a run which never starts leaves the folder free.
                        writer = DatasetWriter(self._folder, self._job, description, tally)
                        add = stack.enter_context(writer).add
                    assert sampler.working_since
                    tally.seconds = earlier_seconds + time.monotonic() - sampler.working_since
                    for topic, warning in sampler.warnings_by_topic.items():
                        tally.warn(warning, topic)
                    if episode.extras and self._folder:
                        tally.warn("the policy returns extras, which a dataset does not store")
                    if episode.fault:
                        self.keep(episode.fault, always=True)
                    add(episode)
                    on_episode()
        except PolicyError as error:
            raise PolicyError(
                error.message, error.field and f"spec.collect.{error.field}", error.details
            ) from None
        finally:
            if self._folder and self._folder.has_dataset:
                self._tally = stored_tally(self._folder)  # less than was counted, if the disk filled
