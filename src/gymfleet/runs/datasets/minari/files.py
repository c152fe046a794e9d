"""The files through which Minari finds a dataset's episodes.

HDF5 has no journal, so a file that is being changed does not survive a kill. Here none is changed: episodes
are in parts, each written once, and the file that Minari opens holds only links and is replaced whole.
"""

import json
import os
import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
from minari.dataset.minari_dataset import DATASET_ID_RE
from minari.dataset.minari_storage import METADATA_FILE_NAME
from minari.serialization import serialize_space

from gymfleet.errors import UsageError
from gymfleet.runs.datasets.entries import Entry
from gymfleet.runs.datasets.formats import DatasetFiles, Encoder, Warn
from gymfleet.runs.datasets.minari.parts import (
    EPISODE_KEYS,
    PARTS_FOLDER,
    MinariEncoder,
    at_step,
    attributes_of,
    group_name,
    is_readable,
    require_storable,
)
from gymfleet.storage.disk import Disk
from gymfleet.wire.messages import Built, Description
from gymfleet.wire.spaces import restore_space

_INDEX = "main_data.hdf5"
_SPACES = ("observation_space", "action_space")
# The first Minari with this layout. Minari refuses a dataset that names a later version than its own.
_MINARI_VERSION = "0.5.4"


class MinariFiles(DatasetFiles):
    """main_data.hdf5 and metadata.json."""

    HEAD, POLICY_KEY = METADATA_FILE_NAME, "algorithm_name"
    WORKERS_FOLDER, WORKERS_FILES = PARTS_FOLDER, re.compile(rf"{PARTS_FOLDER}/\d{{10}}(-\w+)?\.hdf5(\.new)?")
    can_replace = True
    _fixed = b""

    def encoder(self, description: Built, warn: Warn) -> Encoder:
        for key in _SPACES:
            now = restore_space(getattr(description, key))
            require_storable(now, key.removesuffix("_space"))
            if self.head and _comparable(serialize_space(now)) != _comparable(self.head[key]):
                raise UsageError(
                    f"cannot resume {self._folder}: the env's {key.replace('_', ' ')} is now {now!s:.200}, "
                    "which differs from that of the stored episodes; choose a new folder"
                )
        place = self._place_under_root()
        if place and not _is_id(place):
            warn(f"`minari list` needs a folder whose name ends in a version, such as {place}-v0")
        return MinariEncoder()

    def create(self, about: dict[str, Any], description: Description, policy: str) -> None:
        self.describe(description, policy, f"gymfleet/{self.job.metadata.name}-v0")
        self.reopen([])
        self._write_metadata(about, 0, 0)
        self._write_index()

    def describe(self, description: Built, policy: str, dataset_id: str) -> None:
        """Fill in the metadata of a new dataset."""
        self.head = {
            "data_format": "hdf5",
            "jpeg_encoding": False,
            **{key: serialize_space(restore_space(getattr(description, key))) for key in _SPACES},
            "dataset_id": dataset_id,
            "minari_version": _MINARI_VERSION,
            self.POLICY_KEY: policy,
            **({"env_spec": description.gymnasium_spec} if description.gymnasium_spec else {}),
        }

    def _opens(self, path: Path) -> bool:
        return is_readable(path)

    def actions_of(self, entry: Entry) -> list[Any]:
        return self.column_of(entry, "actions")

    def column_of(self, entry: Entry, name: str) -> list[Any]:
        """What the episode has stored under that name, for each step."""
        with self.data.local_copy(entry.files[0]) as path, h5py.File(path, "r", locking=False) as file:
            column = file[group_name(entry.at)][name]
            return [at_step(column, step) for step in range(entry.score.length)]

    def reopen(self, entries: Iterable[Entry]) -> None:
        # The index is built in memory, because HDF5 can crash when a write to a full disk fails.
        self._links = h5py.File(
            secrets.token_hex(8), "w", driver="core", backing_store=False, block_size=2**20, track_order=True
        )
        self._bytes = 0
        for entry in entries:
            self.link(entry)

    def add(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        for entry in entries:
            self.link(entry)
        return entries

    def show(self, about: dict[str, Any], episodes: int, steps: int) -> None:
        self._write_index()
        self._write_metadata(about, episodes, steps)

    def link(self, entry: Entry, more: Mapping[str, Any] = {}) -> None:
        """Link an episode into the index. If its part's attributes are out of date, it gets a group here."""
        assert entry.position is not None
        name, there = group_name(entry.position), group_name(entry.at or 0)
        score = entry.score
        [part] = entry.files
        self._bytes += entry.size
        if self._links.id.links.exists(name.encode()):
            del self._links[name]
        was_disturbed = score.retries or score.fault or score.code
        if entry.at == entry.position and self.job.spec.env.can.seeds_episodes and not was_disturbed:
            self._links.id.links.create_external(name.encode(), part.encode(), there.encode())
            return
        group = self._links.create_group(name)
        known = attributes_of(entry.position, score.seed, score.length, score.task, entry.instruction)
        late = {"retries": score.retries, "fault": score.fault, "fault_report": score.fault_report}
        group.attrs.update(known | {"code": score.code, **more} | {key: it for key, it in late.items() if it})
        for key in EPISODE_KEYS:
            group[key] = h5py.ExternalLink(part, f"{there}/{key}")

    def _write_index(self) -> None:
        self._links.flush()
        self.data.write(_INDEX, self._links.id.get_file_image())

    def _write_metadata(self, about: dict[str, Any], episodes: int, steps: int) -> None:
        place = self._place_under_root()
        if _is_id(place):
            self.head["dataset_id"] = place
        size = round(self._bytes / 1e6, 1)
        changing = {"total_episodes": episodes, "total_steps": steps, "dataset_size": size, "gymfleet": about}
        if not self._fixed:  # an image's space lists the bounds of every pixel, which take long to encode
            self._fixed = json.dumps({k: it for k, it in self.head.items() if k not in changing}).encode()
        with self.data.writing(self.HEAD) as file:
            file.writelines([memoryview(self._fixed)[:-1], b", ", json.dumps(changing).encode()[1:]])

    def _place_under_root(self) -> str:
        """The folder's path below Minari's root, or "". Minari lists a dataset only if that is its id."""
        setting = os.environ.get("MINARI_DATASETS_PATH") or os.path.expanduser("~/.minari/datasets")
        root = Path(setting).resolve()
        if isinstance(self._folder, Disk) and (path := self._folder.path.resolve()).is_relative_to(root):
            return path.relative_to(root).as_posix()
        return ""


def _is_id(name: str) -> bool:
    match = DATASET_ID_RE.fullmatch(name)
    return bool(match and match["version"])


def _comparable(serialized: Any) -> Any:
    """A serialized space with each Text's characters sorted, since Minari writes them in a set's order."""

    def in_order(fields: dict[str, Any]) -> dict[str, Any]:
        return fields | ({"charset": sorted(fields["charset"])} if fields.get("type") == "Text" else {})

    return json.loads(serialized, object_hook=in_order)
