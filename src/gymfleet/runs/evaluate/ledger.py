"""What an evaluation has scored so far, and the `scores` folder that keeps it."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any

from pydantic import BaseModel, Field

from gymfleet.episodes.score import Score
from gymfleet.errors import FleetError, UsageError
from gymfleet.runs.folder import Folder
from gymfleet.spec.names import SCORES_FOLDER
from gymfleet.storage.log import Log
from gymfleet.storage.store import Store, explained

FORMAT_VERSION = 1
_RECORD, _LINES = "evaluation.json", "episodes"
Key = tuple[str | None, int]
"""A task, and an episode's number in it."""


class PolicyRecord(BaseModel):
    """What is known of a policy besides its scores."""

    label: str
    # What decides its actions, by field.
    definition: dict[str, Any]
    seconds: float = 0


class Record(BaseModel):
    """All that is stored besides the scores."""

    format: int = FORMAT_VERSION
    # The next four are of the latest run. The job is as `RolloutJob.for_workers` gives it.
    job: dict[str, Any] = Field(default_factory=dict)
    episodes: int = 0
    metrics: list[str] = Field(default_factory=list)
    # From the folder to the manifest of a local run.
    manifest: str | None = None
    # Also those of earlier runs, by name.
    tasks: dict[str, dict[str, Any]] = Field(default_factory=dict)
    policies: dict[str, PolicyRecord] = Field(default_factory=dict)
    versions: dict[str, str] = Field(default_factory=dict)
    # The training wrappers that the scores were measured below. None in a record from before that was done.
    measured_below: str | None = None
    faults: dict[str, int] = Field(default_factory=dict)
    warnings: dict[str, str] = Field(default_factory=dict)


class Ledger:
    """Scores are lines that are only ever added. Of two for one episode, the later one counts."""

    def __init__(self, folder: Store | None) -> None:
        """Reads what that output folder holds. Without one, the scores stay in memory."""
        self._store = folder and folder.inside(SCORES_FOLDER)
        self.record = Record()
        self.scores: defaultdict[str, dict[Key, Score]] = defaultdict(dict)
        self._unwritten: list[bytes] = []
        self._written, self.is_stored = b"", False
        with explained(folder, UsageError, "read"):
            self._log = self._store and Log(self._store, _LINES)
            if self._store and self._store.entries():
                self.record, self.is_stored = _read_record(self._store, folder), True
                for policy, score, _ in self._lines():
                    self.scores[policy][score.task, score.number] = score

    def wanted(self, policy: str, tasks: Collection[str | None]) -> list[Score]:
        """The scores that it has of the latest run's episodes, task by task."""
        own, numbers = self.scores[policy], range(self.record.episodes)
        return [own[task, number] for task in tasks for number in numbers if (task, number) in own]

    def add(self, policy: str, score: Score, actions: str | None) -> None:
        """It reaches the disk with the next `commit`."""
        self.scores[policy][score.task, score.number] = score
        if self._store:
            line = json.dumps(
                {"policy": policy, **score._asdict(), "actions": actions}, separators=(",", ":")
            )
            self._unwritten.append(f"{line}\n".encode())

    def commit(self, folder: Folder, save_code: Callable[[], None]) -> None:
        """Writes the record, the code's versions, and then the new scores. A kill loses no earlier one."""
        assert self._store
        assert self._log
        record, lines = json.dumps(self.record.model_dump(), indent=1).encode(), b"".join(self._unwritten)
        if record == self._written and not lines:
            return
        folder.claim()
        with explained(folder, FleetError):
            self._store.require_room(len(lines))
            if record != self._written:
                self._store.write(_RECORD, record)
            save_code()
            self._log.add(lines)
        self._unwritten, self._written, self.is_stored = [], record, True

    def actions_of(self, episodes: Collection[tuple[str, Key]]) -> dict[tuple[str, Key], str | None]:
        """The packed actions of these committed episodes, each of which is a policy and a key."""
        keyed = (((policy, (score.task, score.number)), actions) for policy, score, actions in self._lines())
        return {key: actions for key, actions in keyed if key in episodes}

    def _lines(self) -> Iterator[tuple[str, Score, str | None]]:
        """A damaged line is passed over, so its episode runs again."""
        assert self._log
        for line in self._log.lines():
            with contextlib.suppress(ValueError, TypeError, KeyError):
                fields = json.loads(line)
                score = Score(**{name: fields[name] for name in Score._fields if name in fields})
                yield fields["policy"], score, fields["actions"]


def _read_record(scores: Store, folder: object) -> Record:
    try:
        fields = json.loads(scores.read(_RECORD))
        if fields["format"] > FORMAT_VERSION:
            raise UsageError(f"a newer gymfleet wrote {folder}")
        return Record.model_validate(fields)
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{scores}/{_RECORD} cannot be read ({error!s:.200})") from None
