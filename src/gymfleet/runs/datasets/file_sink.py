"""The sink that turns episodes into a dataset's files, in the runner that plays them."""

import contextlib
import functools
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import IO

from gymfleet.episodes.leaves import leaf_at, without_leaves
from gymfleet.episodes.recording import Recording
from gymfleet.episodes.score import ScoreKeeper, has_succeeded
from gymfleet.errors import FleetError
from gymfleet.leasing.tasks import TaskSpaces
from gymfleet.runs.datasets.entries import Entry
from gymfleet.runs.datasets.formats import Encoder, Part, Spaces
from gymfleet.sampling.outbox import PIECE_BYTES
from gymfleet.sampling.sinks import Closed, Receipt, Sink
from gymfleet.spec.faults import Fault
from gymfleet.spec.names import DATA_FOLDER
from gymfleet.storage.ownership import is_open_to
from gymfleet.storage.store import Store, explained

# A part of this size mostly fits into one report, if it must go through the driver.
PART_BYTES = PIECE_BYTES // 2
# A worker pauses its writes after one has failed: a lack of credentials is slow to show, and stalls the env.
_RETRY_SECONDS, _TIMES_A_FAILURE = 60, 50
# By the token of a run, when this process may next try its output.
_closed_until: dict[str, float] = {}


@dataclass
class FileSink(Sink):
    """Makes one part of each order's episodes. Without an encoder, it only scores them."""

    encoder: Encoder | None
    only_successes: bool = False
    # The run's folder, and the token in its owner's file.
    output: tuple[Store, str] | None = None
    # The attempts that are scored as far as they got, if a fault ends them.
    last_tries: frozenset[int] = frozenset()
    # Earlier attempts that have no index. Minari's index is far smaller if a part guesses positions right.
    left_out: int = 0
    _part: Part | None = field(default=None, init=False)
    _entries: list[tuple[Entry, Fault | None]] = field(default_factory=list, init=False)
    warnings: set[str] = field(default_factory=set, init=False)

    @property
    def size(self) -> int:
        return self._part.size if self._part else 0

    def room(self, steps: int, seconds: float, ended: int) -> int:
        return 0 if self.size >= PART_BYTES else super().room(steps, seconds, ended)

    def follower(self, episodes: Iterable[Recording], spaces: TaskSpaces) -> Callable[[], None] | None:
        # Tasks mostly share one object, and this runs for every order.
        distinct = {id(space): space for space, _ in spaces.values()}.values()
        if self.encoder and any(map(self.encoder.stream_makers, distinct)):
            return functools.partial(self._follow_all, episodes, spaces)
        return None

    def take(
        self, episodes: Iterable[Recording], spaces: TaskSpaces, fault: Fault | None = None
    ) -> list[Receipt]:
        for episode in episodes:
            is_cut_short = fault and episode.index == fault.episode and episode.index in self.last_tries
            if is_cut_short or (episode.has_ended and not fault):
                video = episode.video.finish() if episode.video else None
                self.add(episode, spaces[episode.role], fault, video)
        return []

    def add(self, episode: Recording, spaces: Spaces, fault: Fault | None, video: bytes | None) -> None:
        """Add an episode that has ended. If `fault` has cut it short, it is only scored."""
        is_kept = not fault and (not self.only_successes or has_succeeded(episode))
        at = None
        if is_kept and self.encoder:
            with _temporary_files():
                self._follow(episode, spaces)
                self._part = self._part or self.encoder.new_part(episode.index)
                at = self._part.add(episode, spaces, episode.index - self.left_out, self.warnings.add)
        score = ScoreKeeper.of(episode).score(episode, faulted=bool(fault))
        video = video if is_kept else None
        entry = Entry(episode.index, score, episode.instruction, at=at, video=video or b"")
        self._entries.append((entry, fault))

    def close(self) -> Closed:
        entries, files = self.finish()
        receipts = [Receipt(e.attempt, e.score.length, e.to_bytes(), fault=fault) for e, fault in entries]
        unstored = {} if files and self._try_storing(files) else files
        return Closed(receipts, unstored, {text: text for text in sorted(self.warnings)})

    def finish(self) -> tuple[list[tuple[Entry, Fault | None]], dict[str, IO[bytes]]]:
        """Return the entries so far, and their files, which the caller stores and closes."""
        part, self._part = self._part, None
        entries, self._entries = self._entries, []
        with _temporary_files():
            files, shares = part.finish({entry.attempt for entry, _ in entries}) if part else ({}, {})
        size = sum(file.seek(0, 2) for file in files.values()) // max(1, len(shares))
        placed = []
        for entry, fault in entries:
            if entry.attempt in shares:
                names, payload = shares[entry.attempt]
                entry = entry._replace(files=names, size=size, payload=payload)
            placed.append((entry, fault))
        return placed, files

    def _follow_all(self, episodes: Iterable[Recording], spaces: TaskSpaces) -> None:
        with _temporary_files():
            for episode in episodes:
                if episode.actions:
                    self._follow(episode, spaces[episode.role])

    def _follow(self, episode: Recording, spaces: Spaces) -> None:
        """Move the large leaves out of every observation that the policy is done with."""
        assert self.encoder
        if not episode.kept:
            episode.kept = ScoreKeeper(episode)
            episode.streams = {keys: make() for keys, make in self.encoder.stream_makers(spaces[0]).items()}
        for step in range(episode.streamed, len(episode.actions)) if episode.streams else ():
            for keys, stream in episode.streams.items():
                value = leaf_at(episode.observations[step], keys)
                stream.add(value)
                episode.streamed_bytes += getattr(value, "nbytes", 0)
            episode.observations[step] = without_leaves(episode.observations[step], episode.streams.keys())
            episode.streamed = step + 1

    def _try_storing(self, files: dict[str, IO[bytes]]) -> bool:
        """Return whether the files were stored. If not, they go to the driver, which can wait or explain."""
        started = time.monotonic()
        if not self.output or started < _closed_until.get(self.output[1], 0):
            return False
        store, token = self.output
        try:
            if not is_open_to(store, token):
                return False
            for name, file in files.items():
                store.require_room(file.seek(0, 2))
                store.copy_in(f"{DATA_FOLDER}/{name}", file)
        except OSError as error:
            print(f"gymfleet: this worker cannot write to {store}, so its files go to the driver: {error}")
            _closed_until[token] = started + _RETRY_SECONDS + _TIMES_A_FAILURE * (time.monotonic() - started)
            return False
        for file in files.values():
            file.close()
        return True


def _temporary_files() -> contextlib.AbstractContextManager[None]:
    return explained(tempfile.gettempdir(), FleetError, "encode episodes in")
