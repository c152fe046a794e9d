"""Writes a Minari dataset and its episodes.csv so that they are whole at every moment.

HDF5 has no journal, so a file that is being changed does not survive a kill. Here none is changed: episodes
go into parts, each written once, and the file that Minari opens holds only links and is replaced in one step.
"""

import json
import os
import shutil
import threading
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import h5py
from minari.dataset.minari_storage import METADATA_FILE_NAME, MinariStorage

import gymfleet
from gymfleet.datasets.code_versions import CodeVersions
from gymfleet.datasets.disk import explained, replace_file, replacing, require_room
from gymfleet.datasets.episodes_csv import Table
from gymfleet.datasets.folder import Folder, video_path
from gymfleet.datasets.minari_parts import Part, group_name, image_of, in_memory
from gymfleet.datasets.minari_reader import FORMAT_VERSION, PARTS_FOLDER, Stored, part_name, stored_rows
from gymfleet.episodes.episode import Episode
from gymfleet.errors import FleetError
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import DATA_FOLDER
from gymfleet.wire.messages import Description
from gymfleet.wire.spaces import restore_space

_INDEX = "main_data.hdf5"
# A part holds a twentieth of the run so far, within these limits, so that a long run makes few files.
_SHORTEST_SECONDS, _LONGEST_SECONDS, _SHARE_OF_RUN = 2.0, 60.0, 0.05
_PART_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Origin:
    """What a dataset says about the run that made it."""

    job: RolloutJob
    policy: str
    manifest: Path | None = None


class DatasetWriter:
    """It keeps `stored` up to date. Its tally counts an episode at once, and is stored with them."""

    def __init__(
        self, folder: Folder, origin: Origin, description: Description, stored: Stored, code: CodeVersions
    ) -> None:
        self._owner, self._folder, self._data = folder, folder.path, folder.path / DATA_FOLDER
        self._stored, self._tally, self._code = stored, stored.tally, code
        self._spaces = restore_space(description.observation_space), restore_space(description.action_space)
        self._table = _table(folder.path, stored, bool(description.tasks))
        self._part: Part | None = None
        self._writing = threading.Lock()
        self._timer: threading.Timer | None = None
        self._failure: FleetError | None = None
        # Set around each change, and left by whatever interrupts one, so that nothing unwritten is counted.
        self._broken_off = FleetError(f"writing to {self._folder} was broken off")
        self._began = time.monotonic()
        folder.claim()
        with explained(self._folder, FleetError):
            if folder.has_dataset:
                self._reopen(description)
            else:
                self._create(origin, description)
            self._free = shutil.disk_usage(self._data).free

    @property
    def has_written_all(self) -> bool:
        return not (self._failure or self._part)

    def add(self, episode: Episode, code: int = 0) -> None:
        """`code` is the number of the version that made it."""
        with self._writing:
            if self._part and self._part.rows and self._part.rows[-1].episode + 1 != episode.index:
                self._commit()  # a part has no gaps
            if self._failure:
                raise self._failure
            had_video = video_path(self._folder, episode.index).exists() if episode.video else True
            if episode.video:
                self._write_video(episode.index, episode.video)
            self._part = part = self._part or Part(*self._spaces)
            row = part.add(episode, code, self._tally.warn)
            self._failure = self._broken_off
            part.rows.append(row)
            self._tally.count(row, has_video=not had_video)
            self._failure = None
            # On a disk that is filling up, parts shrink, so that the last of it is used.
            if part.size >= min(_PART_BYTES, self._free // 2):
                self._commit()
            elif not self._timer:
                # So that episodes reach the disk even if the next one never comes.
                share = (time.monotonic() - self._began) * _SHARE_OF_RUN
                self._timer = threading.Timer(
                    min(max(share, _SHORTEST_SECONDS), _LONGEST_SECONDS), self._flush
                )
                self._timer.daemon = True
                self._timer.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        self._flush()
        if self._failure and not raised:
            raise self._failure

    def _flush(self) -> None:
        with self._writing:
            if not self._failure:
                self._commit()

    def _commit(self) -> None:
        """A failure is kept for the next call to raise, and nothing is written after it."""
        if self._timer:
            self._timer.cancel()
        self._failure = self._broken_off
        part, self._part, self._timer = self._part, None, None
        try:
            self._owner.claim()
            with explained(self._folder, FleetError):
                self._code.save()
                if part and part.rows:
                    self._write_part(part)
                self._write_counts()
                self._table.update(part.rows if part else [], has_code=len(self._code) > 1)
        except FleetError as failure:
            self._failure = failure
        else:
            self._failure = None

    def _write_video(self, index: int, video: bytes) -> None:
        path = video_path(self._folder, index)
        self._owner.claim()
        with explained(self._folder, FleetError):
            require_room(self._folder, len(video))
            path.parent.mkdir(exist_ok=True)
            replace_file(path, video)

    def _write_part(self, part: Part) -> None:
        episodes = range(part.rows[0].episode, part.rows[-1].episode + 1)
        image, name, index = part.finish(), part_name(episodes.start), self._data / _INDEX
        require_room(self._data, len(image) + index.stat().st_size)
        replace_file(self._data / name, image)
        with replacing(index) as draft:
            shutil.copyfile(index, draft)
            # No lock: nobody else knows this file, and network volumes often have none.
            with h5py.File(draft, "r+", locking=False) as links:
                _link(links, name, episodes)
        self._stored.parts[name] = episodes
        self._part_bytes += len(image)

    def _write_counts(self) -> None:
        """Readers go by the metadata's count, so it comes after the episodes."""
        metadata = self._stored.metadata
        metadata["gymfleet"]["tally"] = self._tally.model_dump()
        ends = [episodes.stop for episodes in self._stored.parts.values()]
        metadata |= {
            "total_episodes": max([metadata["total_episodes"], *ends]),
            "total_steps": self._tally.steps,
            "dataset_size": round(self._part_bytes / 1e6, 1),
        }
        replace_file(self._data / METADATA_FILE_NAME, json.dumps(metadata).encode())
        self._free = shutil.disk_usage(self._data).free

    def _create(self, origin: Origin, description: Description) -> None:
        draft = self._data.with_name(f"{DATA_FOLDER}.new")
        shutil.rmtree(draft, ignore_errors=True)
        require_room(self._folder, 0)
        MinariStorage.new(draft, *self._spaces, jpeg_encoding=False)
        (draft / PARTS_FOLDER).mkdir()
        _write_index(draft, {})
        metadata = MinariStorage.read_raw_metadata(draft) | _provenance(origin, description, self._folder)
        metadata["gymfleet"]["tally"] = self._tally.model_dump()
        replace_file(draft / METADATA_FILE_NAME, json.dumps(metadata).encode())
        self._stored.metadata, self._part_bytes = metadata, 0
        self._table.update([], has_code=False)
        draft.rename(self._data)

    def _reopen(self, description: Description) -> None:
        """Drops the links to whatever is missing, or was written after the last count."""
        stored = self._stored
        (self._data / PARTS_FOLDER).mkdir(exist_ok=True)
        _write_index(self._data, stored.parts)
        (self._data / part_name(stored.metadata["total_episodes"])).unlink(missing_ok=True)
        self._part_bytes = sum((self._data / name).stat().st_size for name in stored.parts)
        first = next((gap.start for gap in stored.missing(0)), stored.metadata["total_episodes"])
        stored.metadata["gymfleet"]["resumed"].append(
            {"episode": first, "versions": _versions(), "source_hash": description.source_hash}
        )


def mend_derived_files(folder: Folder, stored: Stored) -> None:
    """Writes the table, and the index if it has gone, from the parts."""
    folder.claim()
    with explained(folder.path, FleetError):
        if not (folder.path / DATA_FOLDER / _INDEX).exists():
            _write_index(folder.path / DATA_FOLDER, stored.parts)
        has_code = len(CodeVersions(folder.path, stored.metadata, may_change=True)) > 1
        _table(folder.path, stored, bool(stored.tally.tasks)).update([], has_code)


def _table(folder: Path, stored: Stored, has_tasks: bool) -> Table:
    return Table(folder, has_tasks, lambda: stored_rows(folder, stored.metadata["total_episodes"]))


def _write_index(data: Path, parts: dict[str, range]) -> None:
    # In memory, as a part is, and for the same reason.
    with in_memory(track_order=True) as links:
        for name, episodes in parts.items():
            _link(links, name, episodes)
        image = image_of(links)
    require_room(data, len(image))
    replace_file(data / _INDEX, image)


def _link(links: Any, name: str, episodes: range) -> None:
    for number in episodes:
        links[group_name(number)] = h5py.ExternalLink(name, group_name(number))


def _versions() -> dict[str, str]:
    return {"gymfleet": gymfleet.__version__} | {
        name: version(name) for name in ("gymnasium", "numpy", "ray")
    }


def _provenance(origin: Origin, description: Description, folder: Path) -> dict[str, Any]:
    job = origin.job
    return {
        "dataset_id": f"gymfleet/{job.metadata.name}-v0",
        "minari_version": version("minari"),
        "algorithm_name": origin.policy,
        **({"env_spec": description.gymnasium_spec} if description.gymnasium_spec else {}),
        "gymfleet": {
            "format": FORMAT_VERSION,
            "job": json.loads(job.for_driver()),
            "manifest": origin.manifest and os.path.relpath(origin.manifest, folder),
            "versions": _versions(),
            "simulator_versions": description.versions,
            "renderer": description.renderer,
            "source_hash": description.source_hash,
            "resumed": [],
        },
    }
