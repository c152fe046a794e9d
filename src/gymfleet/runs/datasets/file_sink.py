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

# So that a part mostly fits into the report, if it must go through the driver.
PART_BYTES = PIECE_BYTES // 2
# After a failure. One for lack of credentials takes long to show, and the simulator waits meanwhile.
_RETRY_SECONDS, _TIMES_A_FAILURE = 60, 50
# By the token of a run, when this process may next try its output.
_closed_until: dict[str, float] = {}


@dataclass
class FileSink(Sink):
    """The episodes of one order become one part. Without an encoder it only scores them."""

    encoder: Encoder | None
    only_successes: bool = False
    # The run's folder, and the token in its owner's file.
    output: tuple[Store, str] | None = None
    # The attempts that are scored as far as they got, if a fault ends them.
    last_tries: frozenset[int] = frozenset()
    # Earlier attempts that have no index. Minari's index is far smaller if a part guesses positions right.
    left_out: int = 0
    _part: Part | None = field(default=None, init=False)
    _entries: list[tuple[Entry, Fault | None, bool]] = field(default_factory=list, init=False)
    warnings: set[str] = field(default_factory=set, init=False)

    @property
    def size(self) -> int:
        return self._part.size if self._part else 0

    def room(self, steps: int, seconds: float, ended: int) -> int:
        return 0 if self.size >= PART_BYTES else super().room(steps, seconds, ended)

    def follower(self, episodes: Iterable[Recording], spaces: TaskSpaces) -> Callable[[], None] | None:
        if self.encoder and any(
            map(self.encoder.has_streams, {id(it): it for it in spaces.values()}.values())
        ):
            return functools.partial(self._follow_all, episodes, spaces)
        return None

    def take(
        self, episodes: Iterable[Recording], spaces: TaskSpaces, fault: Fault | None = None
    ) -> list[Receipt]:
        for episode in episodes:
            is_done = episode.index in self.last_tries & {fault.episode} if fault else episode.has_ended
            if is_done:
                self.add(
                    episode, spaces[episode.task], fault, episode.video.finish() if episode.video else None
                )
        return []

    def add(self, episode: Recording, spaces: Spaces, fault: Fault | None, video: bytes | None) -> None:
        """An episode that has ended. One that `fault` has cut short is only scored."""
        is_kept = not fault and (not self.only_successes or has_succeeded(episode))
        at = None
        if is_kept and self.encoder:
            with _temporary_files():
                self._follow(episode, spaces)
                self._part = self._part or self.encoder.new_part(episode.index, spaces)
                at = self._part.add(episode, episode.index - self.left_out, self.warnings.add)
        score = ScoreKeeper.of(episode).score(episode, faulted=bool(fault))
        video = video if is_kept else None
        entry = Entry(episode.index, score, episode.instruction, at=at, video=video or b"")
        self._entries.append((entry, fault, is_kept))

    def close(self) -> Closed:
        entries, files = self.finish()
        receipts = [Receipt(e.attempt, e.score.length, e.to_bytes(), fault=fault) for e, fault in entries]
        unstored = {} if files and self._has_stored(files) else files
        return Closed(receipts, unstored, {text: text for text in sorted(self.warnings)})

    def finish(self) -> tuple[list[tuple[Entry, Fault | None]], dict[str, IO[bytes]]]:
        """The entries so far, and their files, which the caller stores and closes."""
        part, entries, self._part, self._entries = self._part, self._entries, None, []
        unkept = {entry.attempt for entry, _, is_kept in entries if not is_kept}
        with _temporary_files():
            files, shares = part.finish(unkept) if part else ({}, {})
        size = sum(file.seek(0, 2) for file in files.values()) // max(1, len(shares))
        placed = []
        for entry, fault, _ in entries:
            if entry.attempt in shares:
                names, payload = shares[entry.attempt]
                entry = entry._replace(files=names, size=size, payload=payload)
            placed.append((entry, fault))
        return placed, files

    def _follow_all(self, episodes: Iterable[Recording], spaces: TaskSpaces) -> None:
        with _temporary_files():
            for episode in episodes:
                if episode.actions:
                    self._follow(episode, spaces[episode.task])

    def _follow(self, episode: Recording, spaces: Spaces) -> None:
        """Moves the large leaves out of every observation that the policy is done with."""
        assert self.encoder
        if not episode.kept:
            episode.kept, episode.streams = ScoreKeeper(episode), dict(self.encoder.streams(spaces))
        for step in range(episode.streamed, len(episode.actions)) if episode.streams else ():
            for keys, stream in episode.streams.items():
                stream.add(value := leaf_at(episode.observations[step], keys))
                episode.streamed_bytes += getattr(value, "nbytes", 0)
            episode.observations[step] = without_leaves(episode.observations[step], episode.streams.keys())
            episode.streamed = step + 1

    def _has_stored(self, files: dict[str, IO[bytes]]) -> bool:
        """If not, they go to the driver, which waits an outage out or says what is wrong."""
        if not self.output or time.monotonic() < _closed_until.get(self.output[1], 0):
            return False
        (store, token), started = self.output, time.monotonic()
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
