"""A Minari dataset as `collect` uses it. Another format is a class with the same methods."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from gymfleet.datasets.code_versions import CodeVersions
from gymfleet.datasets.episodes_csv import Row
from gymfleet.datasets.folder import Folder
from gymfleet.datasets.minari_parts import require_storable
from gymfleet.datasets.minari_reader import Stored, read_stored, stored_rows
from gymfleet.datasets.minari_writer import DatasetWriter, Origin, mend_derived_files
from gymfleet.datasets.tally import Tally
from gymfleet.episodes.episode import Episode
from gymfleet.spec.model import RolloutJob
from gymfleet.wire.messages import Description


class MinariDataset:
    """The dataset in a run's folder, with what earlier runs have left there."""

    require_storable = staticmethod(require_storable)

    def __init__(self, folder: Folder, job: RolloutJob, policy: str, manifest: Path | None = None) -> None:
        """`policy` names what plays its episodes, and `manifest` is that of a local run."""
        self._folder, self._origin = folder, Origin(job, policy, manifest)
        self._stored = self._read()

    @property
    def tally(self) -> Tally:
        """The totals of its episodes, which are stored with them."""
        return self._stored.tally

    def missing(self, wanted: int) -> list[range]:
        """The indices of the episodes that it lacks."""
        return self._stored.missing(wanted)

    def code_versions(self, may_change: bool) -> CodeVersions:
        return CodeVersions(self._folder.path, self._stored.metadata, may_change)

    @contextlib.contextmanager
    def writing(
        self, description: Description, code: CodeVersions
    ) -> Iterator[Callable[[Episode, int], None]]:
        """Yields a function that stores and counts an episode, given the number of the code that made it."""
        require_storable(description)
        self._stored.require_same_spaces(description, self._folder.path)
        writer: DatasetWriter | None = None

        def add(episode: Episode, number: int) -> None:
            nonlocal writer
            # Only now, so that a run which never starts leaves the folder free.
            writer = writer or stack.enter_context(
                DatasetWriter(self._folder, self._origin, description, self._stored, code)
            )
            writer.add(episode, number)

        try:
            with contextlib.ExitStack() as stack:
                yield add
        finally:
            if writer and not writer.has_written_all:  # as when the disk has filled
                self._stored = self._read()

    def finish(self) -> Iterator[Row]:
        """Brings the files that are derived from the episodes up to date, and returns a row for each."""
        mend_derived_files(self._folder, self._stored)
        return stored_rows(self._folder.path, self._stored.metadata["total_episodes"])

    def _read(self) -> Stored:
        return read_stored(self._folder.path) if self._folder.has_dataset else Stored()
