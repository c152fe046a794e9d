"""Reads what a run has left of a dataset."""

import functools
import json
from collections.abc import Iterator
from typing import Self

from gymfleet.runs.datasets.entries import DatasetLedger, Entry
from gymfleet.runs.datasets.formats import DatasetFiles, stored_class
from gymfleet.runs.datasets.tally import Tally
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import DATA_FOLDER
from gymfleet.storage.store import Store

FORMAT_VERSION = 3


class StoredDataset:
    """A dataset on a disk or in a bucket. Raises OSError if its metadata or its ledger cannot be read."""

    def __init__(self, files: DatasetFiles) -> None:
        self.files = files
        try:
            files.head = head = json.loads(files.data.read(files.HEAD))
            self.about, self.policy = head["gymfleet"], head[files.POLICY_KEY]
            self._shown = head["total_episodes"]
            if self.about["format"] > FORMAT_VERSION:
                raise OSError("a newer gymfleet wrote it")
            self.tally = Tally.model_validate(self.about["tally"])
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise OSError(f"its metadata cannot be read ({error!s:.200})") from None
        self.has_ledger = self.about["format"] > 1
        self._is_whole = functools.cache(files.is_whole)

    @classmethod
    def at(cls, folder: Store) -> Self:
        """Open the dataset of a run's folder, in either format. Only its data folder is needed."""
        data = folder.inside(DATA_FOLDER)
        kind = stored_class(folder)
        about = json.loads(data.read(kind.HEAD))["gymfleet"]
        return cls(kind(folder, RolloutJob.model_validate(about["job"])))

    def entries(self) -> Iterator[Entry]:
        """Yield the entries of all attempts, kept or not, in order."""
        if not self.has_ledger:
            from gymfleet.runs.datasets.minari.format1 import entries_of_parts

            yield from entries_of_parts(self.files.data, self._shown, self.files.job.spec.env)
            return
        count = 0
        try:
            for entry in DatasetLedger(self.files.data).entries():
                count += entry.position is not None
                yield entry
        except (ValueError, KeyError, TypeError) as error:
            raise OSError(f"its ledger is damaged ({error!s:.200})") from None
        if count < self._shown:
            raise OSError(f"its ledger lists {count:,} of its {self._shown:,} episodes")

    def lost_file(self, entry: Entry) -> str | None:
        """One of the entry's files that is missing or damaged."""
        names = self.files.files_of(entry)
        return next((name for name in names if not (name in self._present and self._is_whole(name))), None)

    @functools.cached_property
    def _present(self) -> set[str]:
        return set(self.files.data.sizes())
