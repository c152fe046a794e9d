"""The report of one fault, as clients get it and as it is stored. Fields are only ever added."""

import os
import secrets
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from gymfleet.spec.status import FaultBrief, timestamp

FORMAT_VERSION = 1
ID_PATTERN = r"^[0-9]{8}-[0-9]{6}-[0-9a-f]{10}$"
# Beside reports that were saved from a cluster: the files of their job's ConfigMap.
SOURCE_FOLDER = "source"
_BRIEF_MESSAGE = 300

Kind = Literal["crash", "hang", "exception", "invalid", "lost"]


def _new_id() -> str:
    """A new fault's id. Ids sort by time."""
    now = datetime.now(UTC)
    return f"{now:%Y%m%d-%H%M%S}-{now.microsecond // 16:04x}{secrets.token_hex(3)}"


class Fault(BaseModel):
    """What went wrong in a simulator, and all that is needed to make it happen again."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT_VERSION
    id: str = Field(default_factory=_new_id, pattern=ID_PATTERN)
    time: str = Field(default_factory=lambda: timestamp(datetime.now(UTC)))
    kind: Kind
    message: str
    field: str | None = None
    phase: str | None = None
    starting: bool = False
    worker: str | None = None
    simulator: int | None = None
    signal: str | None = None
    exit_status: int | None = None
    memory_bytes: int | None = None
    task: str | None = None
    # The variation of an evaluation's episode, such as `actionDelay=2`. The actions below are the policy's.
    variation: str | None = None
    episode: int | None = None
    seed: int | None = None
    steps: int | None = None
    episodes: tuple[int, ...] = ()
    running: int = 0
    earlier_episodes: int = 0
    traceback: str = Field(default="", repr=False)
    stack: str = Field(default="", repr=False)
    output: str = Field(default="", repr=False)
    last_actions: tuple[str, ...] = Field(default=(), repr=False)
    recipe: dict[str, Any] | None = Field(default=None, repr=False)
    build_seed: int = Field(default=0, repr=False)
    trial_seed: int = Field(default=0, repr=False)
    manifest: str | None = Field(default=None, repr=False)
    packed_actions: str | None = Field(default=None, repr=False)
    packed_reset: str | None = Field(default=None, repr=False)
    # A flag for each action that says whether its step was unread. None if all were read.
    packed_unread: str | None = Field(default=None, repr=False)

    @property
    def headline(self) -> str:
        """The report in one line."""
        return f"{self.field}: {self.account}" if self.field else self.account

    @property
    def account(self) -> str:
        """The message, with the task and the episode if they are known."""
        places = [] if self.task is None else [f"task {self.task}"]
        places += [f"with {self.variation}"] if self.variation else []
        if self.episode is not None and not self.field:
            places += [
                f"episode {self.episode}",
                f"seed {self.seed}",
                f"step {self.steps}" if self.steps else "reset",
            ]
        return f"{self.message} ({', '.join(places)})" if places else self.message

    @property
    def details(self) -> str:
        """The evidence, as text to show."""
        if self.field:
            return ""
        output = self.output and f"The simulator's last output:\n{self.output}"
        return "\n".join(part.strip("\n") for part in (output, self.traceback, self.stack) if part)

    def brief(self) -> FaultBrief:
        """The form in which a job's status lists the fault."""
        return FaultBrief(
            id=self.id,
            time=self.time,
            kind=self.kind,
            pod=self.worker,
            task=self.task,
            message=self.headline[:_BRIEF_MESSAGE],
        )

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes the report as a file for `gymfleet replay`, and returns the path."""
        path = Path(folder, f"{self.id}.json")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".new")
        try:
            draft.write_text(self.model_dump_json(indent=1), encoding="utf-8")
            return draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """Reads a file that `save` or a run has written."""
        return cls.model_validate_json(Path(path).read_bytes())
