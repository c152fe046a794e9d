"""What a format must do: encode episodes on the workers, and list them in the driver."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol

from gymfleet.episodes.leaves import Keys
from gymfleet.episodes.recording import Recording
from gymfleet.errors import UsageError
from gymfleet.leasing.agents import plays_matches
from gymfleet.runs.datasets.entries import Entry
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import DATA_FOLDER
from gymfleet.spec.output import Format
from gymfleet.storage.disk import Disk
from gymfleet.storage.store import Store
from gymfleet.wire.messages import Built, Description
from gymfleet.wire.spaces import Space

Spaces = tuple[Space, Space]
Warn = Callable[[str], None]
Shares = dict[int, tuple[list[str], bytes]]
"""By attempt, the `files` and the `payload` of each entry of a part."""


class CameraClip(NamedTuple):
    """One episode as one camera saw it, and the dataset's file that it was cut from."""

    camera: str
    file: str
    video: bytes


class Stream(Protocol):
    """Takes one large leaf of a running episode's observations, such as a camera's frames, to the disk."""

    def add(self, value: Any) -> None: ...


class Part(Protocol):
    """Episodes that share their files. The files are temporary until the part is finished."""

    @property
    def size(self) -> int: ...

    def add(self, episode: Recording, spaces: Spaces, likely_position: int, warn: Warn) -> Any:
        """Return the entry's `at`. The episode's streams have all but its last observation."""

    def finish(self, ended: Collection[int]) -> tuple[dict[str, IO[bytes]], Shares]:
        """Return the files by their names below the dataset's folder, for the caller to close.

        `ended` has the part's attempts and those that were dropped meanwhile, which no other part can have.
        """


class Encoder(Protocol):
    """Makes a format's streams and parts. An encoder travels with each order, so it must be small."""

    def stream_makers(self, observation_space: Space) -> Mapping[Keys, Callable[[], Stream]]:
        """By the keys of each large leaf, a function that makes its stream for one episode."""

    def new_part(self, first: int) -> Part:
        """Begin a part whose first episode has the index `first`. No two parts get the same names."""


class DatasetFiles:
    """The files that the driver writes. `about` is gymfleet's own metadata."""

    # The first file to be written, which has `about`, and the key of the policy's name in that file.
    HEAD: str
    POLICY_KEY: str
    # The folder that workers write to, and the names of their files.
    WORKERS_FOLDER: str
    WORKERS_FILES: re.Pattern[str]
    # Whether an episode can be replaced by another of any length.
    can_replace = False

    def __init__(self, folder: Store, job: RolloutJob) -> None:
        self._folder, self.data, self.job = folder, folder.inside(DATA_FOLDER), job
        self.head: dict[str, Any] = {}
        """The fields of HEAD. `StoredDataset` reads them, and a new dataset has none."""
        self.flaw: str | None = None
        """What users must know of the episodes that `reopen` has found."""

    def encoder(self, description: Built, warn: Warn) -> Encoder:
        """Raises UsageError if the format cannot hold these episodes, or the dataset has others."""
        raise NotImplementedError

    def create(self, about: dict[str, Any], description: Description, policy: str) -> None:
        raise NotImplementedError

    def is_whole(self, name: str) -> bool:
        """Whether an existing file is undamaged. A bucket's are never cut short, and too slow to open."""
        if not isinstance(self.data, Disk):
            return True
        # A file that merely cannot be read just now raises here, and does not pass for a damaged one.
        with (self.data.path / name).open("rb") as file:
            file.read(1)
        return self._opens(self.data.path / name)

    def _opens(self, path: Path) -> bool:
        raise NotImplementedError

    def actions_of(self, entry: Entry) -> list[Any]:
        """The episode's actions, as its env got them."""
        raise NotImplementedError

    def cameras_of(self, episodes: int) -> Iterable[list[CameraClip]]:
        """For each of the first episodes, the videos that the dataset has of it. This follows `finish`."""
        return ()

    def files_of(self, entry: Entry) -> Sequence[str]:
        """The files without which the episode is lost."""
        return entry.files

    def require_unchanged(self, entries: Iterable[Entry]) -> None:
        """Raises OSError if a resume would undo what another program has done to these episodes' dataset."""

    def reopen(self, entries: Iterable[Entry]) -> None:
        """Take in the stored episodes. This comes before any `add`."""
        raise NotImplementedError

    def add(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        """Add episodes, and return their entries for the ledger. Readers see them only after `show`."""
        raise NotImplementedError

    def show(self, about: dict[str, Any], episodes: int, steps: int) -> None:
        raise NotImplementedError

    def finish(self) -> None:
        """Hook for work that is too slow for every commit. It follows a run's last one."""


def files_class(name: Format, built: Built | None = None) -> type[DatasetFiles]:
    """The files for these envs. Only the format that is needed is imported, since each loads libraries."""
    if built and (plays_matches(built) or len(built.agents) > 1):
        if name == "lerobot":
            raise UsageError(
                "a LeRobot dataset has one robot, and this env has several agents; use the format minari",
                "spec.output.format",
            )
        return _agents_files()
    if name == "lerobot":
        from gymfleet.runs.datasets.lerobot.files import LerobotFiles

        return LerobotFiles
    from gymfleet.runs.datasets.minari.files import MinariFiles

    return MinariFiles


def stored_class(folder: Store) -> type[DatasetFiles]:
    """The files of the dataset that a run's folder has."""
    for kind in files_class("minari"), _agents_files():
        if folder.inside(DATA_FOLDER).exists(kind.HEAD):
            return kind
    return files_class("lerobot")


def _agents_files() -> type[DatasetFiles]:
    from gymfleet.runs.datasets.minari.agents import AgentsFiles

    return AgentsFiles


def require_storable(job: RolloutJob, built: Built) -> None:
    """Raises UsageError unless the job's format can hold these envs' episodes."""
    files = files_class(job.spec.results.format, built)(Disk(Path(os.devnull)), job)
    files.encoder(built, lambda _: None)
