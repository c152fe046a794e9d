"""Encodes the episodes that reach the driver whole: a gateway's, and an evaluation's trajectories."""

import functools
import time

from gymfleet.episodes.episode import Episode
from gymfleet.episodes.recording import Recording
from gymfleet.runs.datasets.dataset import Dataset
from gymfleet.runs.datasets.entries import Entry
from gymfleet.runs.datasets.file_sink import PART_BYTES, FileSink
from gymfleet.runs.datasets.formats import Spaces

_PART_SECONDS = 1.0


class Arrivals:
    """Gathers episodes into parts. `dataset` is None for a run that keeps nothing."""

    def __init__(self, sink: FileSink, spaces: Spaces, dataset: Dataset | None) -> None:
        self._sink, self._spaces, self._dataset = sink, spaces, dataset
        self._retries: dict[int, int] = {}
        self._since = 0.0

    @property
    def is_due(self) -> bool:
        return bool(self._retries) and (
            self._sink.size >= PART_BYTES or time.monotonic() > self._since + _PART_SECONDS
        )

    def add(self, episode: Episode) -> None:
        self._sink.add(Recording.of(episode, *self._spaces), self._spaces, episode.fault, None)
        if not self._retries:
            self._since = time.monotonic()
        self._retries[episode.index] = episode.retries

    def take(self) -> list[Entry]:
        """Store the files of the episodes so far, and return their entries."""
        entries, files = self._sink.finish()
        for name, file in files.items():
            assert self._dataset
            with file:
                size = file.seek(0, 2)
                file.seek(0)
                self._dataset.store_file(name, size, iter(functools.partial(file.read, 2**20), b""))
        if self._dataset:
            for warning in sorted(self._sink.warnings):
                self._dataset.tally.warn(warning)
        retries, self._retries = self._retries, {}
        return [entry.as_tried(retries[entry.attempt], fault) for entry, fault in entries]
