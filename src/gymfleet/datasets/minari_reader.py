"""What an earlier run has left in a folder."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from minari.dataset.minari_storage import MinariStorage
from minari.serialization import serialize_space

from gymfleet.datasets.episodes_csv import Row
from gymfleet.datasets.minari_parts import rows_in
from gymfleet.datasets.tally import Tally
from gymfleet.errors import UsageError
from gymfleet.spec.names import DATA_FOLDER, VIDEOS_FOLDER
from gymfleet.wire.messages import Description
from gymfleet.wire.spaces import restore_space

FORMAT_VERSION = 1
PARTS_FOLDER = "parts"


@dataclass
class Stored:
    """A dataset's metadata, totals and parts. The defaults are those of an empty one."""

    metadata: dict[str, Any] = field(default_factory=dict)
    tally: Tally = field(default_factory=Tally)
    # By their file's name, the episodes of each part that can be read.
    parts: dict[str, range] = field(default_factory=dict)

    def missing(self, wanted: int) -> list[range]:
        """The episodes that it lacks: below `wanted`, and among those that it once had."""
        gaps, start = [], 0
        for episodes in sorted(self.parts.values(), key=lambda episodes: episodes.start):
            gaps.append(range(start, episodes.start))
            start = episodes.stop
        gaps.append(range(start, max(wanted, self.metadata.get("total_episodes", 0))))
        return [gap for gap in gaps if gap]

    def require_same_spaces(self, description: Description, folder: Path) -> None:
        for key in ("observation_space", "action_space") if self.metadata else ():
            now = restore_space(getattr(description, key))
            if _comparable(serialize_space(now)) != _comparable(self.metadata[key]):
                raise UsageError(
                    f"cannot resume {folder}: the env's {key.replace('_', ' ')} is now {now!s:.200}, and its "
                    "episodes have another; choose a new folder"
                )


def read_stored(folder: Path) -> Stored:
    """It counts the episodes that are there, whatever the metadata says."""
    if not (folder / DATA_FOLDER).exists():
        return Stored()
    try:
        metadata = MinariStorage.read_raw_metadata(folder / DATA_FOLDER)
        if metadata["gymfleet"]["format"] > FORMAT_VERSION:
            raise UsageError(f"cannot resume {folder}: a newer gymfleet wrote it")
        stored = Stored(metadata, Tally.model_validate(metadata["gymfleet"]["tally"]).without_episodes())
        count = metadata["total_episodes"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"cannot resume {folder}: its metadata cannot be read ({error!s:.200})") from None
    for name, rows in rows_of_parts(folder, count):
        stored.parts[name] = range(rows[0].episode, rows[-1].episode + 1)
        for row in rows:
            stored.tally.add_row(row)
    stored.tally.videos = sum(1 for _ in (folder / VIDEOS_FOLDER).glob("episode-*.mp4"))
    return stored


def stored_rows(folder: Path, count: int) -> Iterator[Row]:
    """In order, of the episodes below `count` that are there."""
    return (row for _, rows in rows_of_parts(folder, count) for row in rows)


def part_name(first_episode: int) -> str:
    """Its path inside the dataset's data folder."""
    return f"{PARTS_FOLDER}/{first_episode:010}.hdf5"


def rows_of_parts(folder: Path, count: int) -> Iterator[tuple[str, list[Row]]]:
    """One that begins at `count` was written just before a kill, and never counted."""
    data, start = folder / DATA_FOLDER, 0
    for path in sorted((data / PARTS_FOLDER).glob(f"{'[0-9]' * 10}.hdf5")):
        rows: list[Row] = []
        with contextlib.suppress(OSError, KeyError, ValueError, RuntimeError):  # as h5py says "damaged"
            rows = rows_in(path) if start <= int(path.stem) < count else []
        if rows:
            start = rows[-1].episode + 1
            yield part_name(rows[0].episode), rows


def _comparable(serialized: Any) -> Any:
    """Minari writes a Text's characters in the order of a set."""

    def in_order(fields: dict[str, Any]) -> dict[str, Any]:
        return fields | ({"charset": sorted(fields["charset"])} if fields.get("type") == "Text" else {})

    return json.loads(serialized, object_hook=in_order)
