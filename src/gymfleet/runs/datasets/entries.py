"""What is known of an episode besides its steps, and the files that keep that: the ledger, and `waiting/`."""

import contextlib
import json
import secrets
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from gymfleet.episodes.score import Score
from gymfleet.spec.faults import Fault
from gymfleet.storage.log import Log
from gymfleet.storage.store import Store
from gymfleet.wire.values import decode, encode

_LEDGER, _WAITING = "ledger", "waiting"


class Entry(NamedTuple):
    """One attempt, as a worker reports it once its files are written. The ledger stores these names."""

    # The index that the episode ran under, which decided its seed and its task.
    attempt: int
    score: Score
    instruction: str | None = None
    # The episode's files below the dataset's folder, and its share of their bytes. A dropped one has none.
    files: Sequence[str] = ()
    size: int = 0
    # Where the episode is in those files, in the format's own terms.
    at: Any = None
    # The episode's index in the dataset, once it has one.
    position: int | None = None
    # What the format adds to its own files, and a video to watch. The ledger stores neither.
    payload: bytes = b""
    video: bytes = b""

    def to_bytes(self) -> bytes:
        return encode([self.attempt, list(self.score), *self[2:]])

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        attempt, score, *rest = decode(data)
        return cls(attempt, Score(*score), *rest)

    def as_tried(self, retries: int, fault: Fault | None) -> Self:
        """The entry with its retries and its last fault, which only the plan knows."""
        return self._replace(score=self.score.as_tried(retries, fault)) if retries or fault else self

    def light(self) -> Self:
        """The entry without its payload and video, for keeping in memory."""
        return self._replace(payload=b"", video=b"") if self.payload or self.video else self


class DatasetLedger:
    """A line for each attempt that has been decided, in order. A later line may replace a lost episode."""

    def __init__(self, data: Store) -> None:
        self._log = Log(data.inside(_LEDGER), "episodes")

    def entries(self) -> Iterator[Entry]:
        """Raises ValueError if a line is damaged or missing."""
        count, replacements = 0, {}
        for entry in self._lines():
            if entry.position is None:
                continue
            if entry.position > count:
                raise ValueError(f"{_LEDGER}/ lacks episode {count:,}")
            if entry.position < count:
                replacements[entry.position] = entry
            else:
                count += 1
        count = 0
        for entry in self._lines():
            if entry.position is None:
                yield entry
            elif entry.position == count:
                yield replacements.get(count, entry)
                count += 1

    def add(self, entries: Iterable[Entry]) -> None:
        self._log.add("".join(map(_line, entries)).encode())

    def start_anew(self, entries: Iterable[Entry]) -> None:
        self._log.clear()
        self.add(entries)

    def _lines(self) -> Iterator[Entry]:
        for line in self._log.lines():
            fields = json.loads(line)
            yield Entry(**fields | {"score": Score(**fields["score"])})


def _line(entry: Entry) -> str:
    fields = entry._asdict() | {"score": entry.score._asdict()}
    del fields["payload"], fields["video"], fields["score"]["instruction"]
    if not entry.score.returns:
        del fields["score"]["returns"]
    return json.dumps(fields, separators=(",", ":")) + "\n"


class WaitingFiles:
    """Keeps the entries that wait for an earlier attempt, so that they survive a kill and take no memory."""

    def __init__(self, data: Store) -> None:
        self._store = data.inside(_WAITING)
        self._files: set[str] = set()
        # The file of each attempt that still waits.
        self._file_of: dict[int, str] = {}

    def read(self) -> Iterator[Entry]:
        """Yield the entries that earlier runs have left waiting. The attempts of a damaged file run again."""
        self._files |= self._store.entries()
        for name in sorted(self._files):
            with contextlib.suppress(ValueError, TypeError):
                for entry in self._entries_in(name):
                    if entry.attempt not in self._file_of:
                        self._file_of[entry.attempt] = name
                        yield entry.light()

    def save(self, entries: Sequence[Entry]) -> None:
        if entries:
            name = f"{secrets.token_hex(6)}.msgpack"
            self._store.write(name, encode([entry.to_bytes() for entry in entries]))
            self._files.add(name)
            self._file_of |= {entry.attempt: name for entry in entries}

    def whole(self, entries: Sequence[Entry]) -> list[Entry]:
        """The entries with their payloads and videos read back."""
        wanted = {entry.attempt: self._file_of.get(entry.attempt) for entry in entries}
        saved = {
            entry.attempt: entry
            for name in filter(None, set(wanted.values()))
            for entry in self._entries_in(name)
            if wanted.get(entry.attempt) == name
        }
        return [saved.get(entry.attempt, entry)._replace(position=entry.position) for entry in entries]

    def forget(self, attempts: Iterable[int]) -> None:
        for attempt in attempts:
            self._file_of.pop(attempt, None)

    def delete_spent(self) -> None:
        """Delete the files in which no entry waits any more."""
        spent = self._files.difference(self._file_of.values())
        self._store.delete(spent)
        self._files -= spent

    def _entries_in(self, name: str) -> Iterator[Entry]:
        return map(Entry.from_bytes, decode(self._store.read(name)))
