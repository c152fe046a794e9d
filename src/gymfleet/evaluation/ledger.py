"""What an evaluation has scored so far, and the `scores` folder that keeps it."""

import contextlib
import json
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from gymfleet.datasets.disk import append, explained, replace_file, require_room
from gymfleet.datasets.folder import Folder
from gymfleet.episodes.score import Score
from gymfleet.errors import FleetError, UsageError
from gymfleet.spec.names import SCORES_FOLDER

FORMAT_VERSION = 1
_RECORD, _LINES = "evaluation.json", "episodes.jsonl"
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
    faults: dict[str, int] = Field(default_factory=dict)
    warnings: dict[str, str] = Field(default_factory=dict)


class Ledger:
    """Scores are lines that are only ever appended. Of two for one episode, the later one counts."""

    def __init__(self, path: Path | None) -> None:
        """Reads what the output folder at `path` holds. Without one, the scores stay in memory."""
        self._path = path and path / SCORES_FOLDER
        self.record = Record()
        self.scores: defaultdict[str, dict[Key, Score]] = defaultdict(dict)
        self._unwritten: list[bytes] = []
        self._whole_bytes, self._written = 0, b""
        if path and self._path and self._path.exists():
            self.record = _read_record(self._path / _RECORD, path)
            for policy, score, _ in self._lines():
                self.scores[policy][score.task, score.number] = score

    def wanted(self, policy: str, tasks: Collection[str | None]) -> list[Score]:
        """The scores that it has of the latest run's episodes, task by task."""
        own, numbers = self.scores[policy], range(self.record.episodes)
        return [own[task, number] for task in tasks for number in numbers if (task, number) in own]

    def add(self, policy: str, score: Score, actions: str | None) -> None:
        """It reaches the disk with the next `commit`."""
        self.scores[policy][score.task, score.number] = score
        if self._path:
            line = json.dumps(
                {"policy": policy, **score._asdict(), "actions": actions}, separators=(",", ":")
            )
            self._unwritten.append(f"{line}\n".encode())

    def commit(self, folder: Folder, save_code: Callable[[], None]) -> None:
        """Writes the record, the code's versions, and then the new scores. A kill loses no earlier one."""
        assert self._path
        record, lines = json.dumps(self.record.model_dump(), indent=1).encode(), b"".join(self._unwritten)
        if record == self._written and not lines:
            return
        folder.claim()
        with explained(folder.path, FleetError):
            require_room(folder.path, len(lines))
            if not self._path.exists():
                draft = self._path.with_name(f"{SCORES_FOLDER}.new")
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                replace_file(draft / _RECORD, record)
                draft.rename(self._path)
            elif record != self._written:
                replace_file(self._path / _RECORD, record)
            save_code()
            (self._path / _LINES).touch()
            os.truncate(self._path / _LINES, self._whole_bytes)  # a kill may have left half a line
            append(self._path / _LINES, lines)
        self._whole_bytes, self._unwritten, self._written = self._whole_bytes + len(lines), [], record

    def actions_of(self, episodes: Collection[tuple[str, Key]]) -> dict[tuple[str, Key], str | None]:
        """The packed actions of these committed episodes, each of which is a policy and a key."""
        keyed = (((policy, (score.task, score.number)), actions) for policy, score, actions in self._lines())
        return {key: actions for key, actions in keyed if key in episodes}

    def _lines(self) -> Iterator[tuple[str, Score, str | None]]:
        """A damaged line is passed over, so its episode runs again."""
        assert self._path
        size = 0
        with contextlib.suppress(FileNotFoundError), (self._path / _LINES).open("rb") as file:
            for line in (line for line in file if line.endswith(b"\n")):
                size += len(line)
                with contextlib.suppress(ValueError, TypeError, KeyError):
                    fields = json.loads(line)
                    score = Score(**{name: fields[name] for name in Score._fields})
                    yield fields["policy"], score, fields["actions"]
        self._whole_bytes = size


def _read_record(path: Path, folder: Path) -> Record:
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > FORMAT_VERSION:
            raise UsageError(f"a newer gymfleet wrote {folder}")
        return Record.model_validate(fields)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{path} cannot be read ({error!s:.200})") from None
