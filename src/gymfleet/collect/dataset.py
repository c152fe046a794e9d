"""Writes a Minari dataset and its episodes.csv so that they are whole at every moment.

HDF5 has no journal, so a file that is being changed does not survive a kill. Here none is changed: episodes
go into parts, each written once, and the file that Minari opens holds only links and is replaced in one step.
"""

import csv
import io
import json
import os
import shutil
import threading
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import h5py
from minari.dataset.minari_storage import METADATA_FILE_NAME, MinariStorage

import gymfleet
from gymfleet.client.episode import Episode
from gymfleet.collect.disk import append, explained, replace_file, replacing, require_room
from gymfleet.collect.folder import Folder
from gymfleet.collect.parts import Part, group_name
from gymfleet.collect.tally import Tally
from gymfleet.errors import FleetError, UsageError
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import DATA_FOLDER, VIDEOS_FOLDER
from gymfleet.wire.messages import Description
from gymfleet.wire.spaces import restore_space

FORMAT_VERSION = 1
TABLE_FILE = "episodes.csv"
_INDEX, _PARTS = "main_data.hdf5", "parts"
_COLUMNS = ("episode", "seed", "length", "return", "success", "retries", "fault")
# A part holds a twentieth of the run so far, within these limits, so that a long run makes few files.
_SHORTEST_SECONDS, _LONGEST_SECONDS, _SHARE_OF_RUN = 2.0, 60.0, 0.05
_PART_BYTES = 32 * 2**20


def stored_tally(folder: Folder) -> Tally:
    """Of the episodes that an earlier run left."""
    if not folder.has_dataset:
        return Tally()
    try:
        ours = MinariStorage.read_raw_metadata(folder.path / DATA_FOLDER)["gymfleet"]
        if ours["format"] > FORMAT_VERSION:
            raise UsageError(f"cannot resume {folder.path}: a newer gymfleet wrote it")
        return Tally.model_validate(ours["tally"])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"cannot resume {folder.path}: its metadata cannot be read ({error!s:.200})"
        ) from None


class DatasetWriter:
    """It counts each episode in `tally`, and stores that with them."""

    def __init__(self, folder: Folder, job: RolloutJob, description: Description, tally: Tally) -> None:
        self._folder, self._data, self._tally = folder.path, folder.path / DATA_FOLDER, tally
        self._spaces = restore_space(description.observation_space), restore_space(description.action_space)
        self._part: Part | None = None
        self._rows: list[tuple[object, ...]] = []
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
                self._create(job, description)

    def add(self, episode: Episode) -> None:
        assert episode.index == self._tally.episodes
        with self._writing:
            if self._failure:
                raise self._failure
            if episode.video:
                self._write_video(episode.index, episode.video)
            self._part = part = self._part or Part(*self._spaces)
            part.add(episode, self._tally.warn)
            success = "" if episode.success is None else int(episode.success)
            fault = episode.fault.kind if episode.fault else ""
            figures = (episode.index, episode.seed, len(episode), episode.total_reward)
            self._failure = self._broken_off
            self._rows.append((*figures, success, episode.retries, fault, *filter(None, [episode.task])))
            self._tally.count(episode)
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
        part, rows = self._part, self._rows
        self._failure = self._broken_off
        self._part, self._rows, self._timer = None, [], None
        try:
            with explained(self._folder, FleetError):
                if part and rows:
                    self._write_part(part, self._tally.episodes - len(rows), self._tally.episodes)
                self._write_counts(rows)
        except FleetError as failure:
            self._failure = failure
        else:
            self._failure = None

    def _write_video(self, index: int, video: bytes) -> None:
        path = video_path(self._folder, index)
        with explained(self._folder, FleetError):
            require_room(self._folder, len(video))
            path.parent.mkdir(exist_ok=True)
            replace_file(path, video)

    def _write_part(self, part: Part, first: int, stop: int) -> None:
        image, name, index = part.finish(), _part_name(first), self._data / _INDEX
        require_room(self._data, len(image) + index.stat().st_size)
        replace_file(self._data / name, image)
        self._ours["part_bytes"] += len(image)
        with replacing(index) as draft, _copied(index, draft) as links:
            for number in range(first, stop):
                links[group_name(number)] = h5py.ExternalLink(name, group_name(number))

    def _write_counts(self, rows: list[tuple[object, ...]]) -> None:
        """Readers go by the metadata's count, so it comes last."""
        lines = _as_csv(rows)
        self._ours["table_bytes"] += len(lines)
        self._ours["tally"] = self._tally.model_dump()
        self._metadata |= {
            "total_episodes": self._tally.episodes,
            "total_steps": self._tally.steps,
            "dataset_size": round(self._ours["part_bytes"] / 1e6, 1),
        }
        with replacing(self._data / METADATA_FILE_NAME) as draft:
            draft.write_text(json.dumps(self._metadata))
            append(self._folder / TABLE_FILE, lines)
        self._free = shutil.disk_usage(self._data).free

    @property
    def _ours(self) -> dict[str, Any]:
        ours: dict[str, Any] = self._metadata["gymfleet"]
        return ours

    def _create(self, job: RolloutJob, description: Description) -> None:
        draft = self._data.with_name(f"{DATA_FOLDER}.new")
        shutil.rmtree(draft, ignore_errors=True)
        require_room(self._folder, 0)
        MinariStorage.new(draft, *self._spaces, jpeg_encoding=False)
        (draft / _PARTS).mkdir()
        with replacing(draft / _INDEX) as index:
            h5py.File(index, "w", track_order=True, locking=False).close()
        self._metadata = MinariStorage.read_raw_metadata(draft) | _provenance(job, description)
        replace_file(
            self._folder / TABLE_FILE, heading := _as_csv([_COLUMNS + ("task",) * bool(description.tasks)])
        )
        self._ours.update(part_bytes=0, table_bytes=len(heading), tally=self._tally.model_dump())
        replace_file(draft / METADATA_FILE_NAME, json.dumps(self._metadata).encode())
        draft.rename(self._data)
        self._free = shutil.disk_usage(self._data).free

    def _reopen(self, description: Description) -> None:
        """Drops whatever was written after the last count."""
        storage, count = MinariStorage.read(self._data), self._tally.episodes
        self._metadata = MinariStorage.read_raw_metadata(self._data)
        if not all(map(_same_layout, self._spaces, (storage.observation_space, storage.action_space))):
            raise UsageError(
                f"cannot resume {self._folder}: the env's spaces are no longer those of its data"
            )
        index = self._data / _INDEX
        require_room(self._data, index.stat().st_size)
        with replacing(index) as draft, _copied(index, draft) as links:
            for number in range(count, len(links)):
                del links[group_name(number)]
        (self._data / _part_name(count)).unlink(missing_ok=True)
        os.truncate(self._folder / TABLE_FILE, self._ours["table_bytes"])
        self._ours["resumed"].append(
            {"episode": count, "versions": _versions(), "source_hash": description.source_hash}
        )
        self._free = shutil.disk_usage(self._data).free


def video_path(folder: Path, episode: int) -> Path:
    return folder / VIDEOS_FOLDER / f"episode-{episode:04}.mp4"


def _part_name(first_episode: int) -> str:
    return f"{_PARTS}/{first_episode:010}.hdf5"


def _copied(index: Path, draft: Path) -> Any:
    shutil.copyfile(index, draft)
    # No lock: nobody else knows this file, and network volumes often have none.
    return h5py.File(draft, "r+", locking=False)


def _as_csv(rows: list[tuple[object, ...]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _same_layout(one: Any, other: Any) -> bool:
    """Minari does not keep all of a space, such as a Discrete's dtype, so equality would be too strict."""
    parts, other_parts = getattr(one, "spaces", None), getattr(other, "spaces", None)
    if type(one) is not type(other) or parts is None or other_parts is None:
        return type(one) is type(other) and one.shape == other.shape
    if isinstance(parts, dict):
        return parts.keys() == other_parts.keys() and all(
            _same_layout(parts[k], other_parts[k]) for k in parts
        )
    return len(parts) == len(other_parts) and all(map(_same_layout, parts, other_parts))


def _versions() -> dict[str, str]:
    return {"gymfleet": gymfleet.__version__} | {
        name: version(name) for name in ("gymnasium", "numpy", "ray")
    }


def _provenance(job: RolloutJob, description: Description) -> dict[str, Any]:
    assert job.spec.collect
    return {
        "dataset_id": f"gymfleet/{job.metadata.name}-v0",
        "minari_version": version("minari"),
        "algorithm_name": job.spec.collect.policy,
        **({"env_spec": description.gymnasium_spec} if description.gymnasium_spec else {}),
        "gymfleet": {
            "format": FORMAT_VERSION,
            "job": json.loads(job.for_driver()),
            "versions": _versions(),
            "simulator_versions": description.versions,
            "renderer": description.renderer,
            "source_hash": description.source_hash,
            "resumed": [],
        },
    }
