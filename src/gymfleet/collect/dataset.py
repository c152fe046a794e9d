"""Writes a Minari dataset and its episodes.csv, an episode at a time.

Minari's own writer rewrites its metadata in place on every call, which a kill can leave half done, and
chunks even the smallest array. So Minari makes the dataset, and episodes are added here in its layout.
"""

import contextlib
import csv
import errno
import json
import os
import shutil
import threading
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
from gymnasium import spaces
from minari.dataset.minari_storage import METADATA_FILE_NAME, MinariStorage

import gymfleet
from gymfleet.client.episode import Episode
from gymfleet.collect.infos import Warn, tabulate
from gymfleet.errors import FleetError, UsageError
from gymfleet.spec.model import RolloutJob
from gymfleet.wire.messages import Description
from gymfleet.wire.spaces import Space, restore_space

FORMAT_VERSION = 1
_COMMIT_SECONDS = 2.0
_COMPRESS_FROM_BYTES = 64 * 1024
# HDF5 crashes when a write that it had put off fails, so we stop while there is room for all of those.
_RESERVE_BYTES = 32 * 2**20
_STORABLE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Text)


def require_free(folder: Path) -> None:
    """Raises unless a dataset can be written there without touching anything."""
    with _explained(folder, UsageError):
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        if not existing.is_dir():
            raise UsageError(f"cannot write a dataset to {folder}: {existing} is a file")
        if existing == folder and any(entry.name != "lost+found" for entry in folder.iterdir()):
            raise UsageError(
                f"{folder} is not empty, and gymfleet never overwrites data; choose a new folder"
            )
        if os.statvfs(existing).f_flag & os.ST_RDONLY:
            raise OSError(errno.EROFS, "")
        _require_room(existing, 0)
        if not os.access(existing, os.W_OK | os.X_OK):
            raise UsageError(
                f"cannot write a dataset to {folder}: user {os.getuid()} may not write to {existing}"
            )


def require_storable(description: Description) -> None:
    _require_storable(restore_space(description.observation_space), "observation")
    _require_storable(restore_space(description.action_space), "action")


class DatasetWriter:
    def __init__(self, folder: Path, job: RolloutJob, description: Description, warn: Warn) -> None:
        observation_space = restore_space(description.observation_space)
        action_space = restore_space(description.action_space)
        require_free(folder)
        self._folder, self._data, self._warn = folder, folder / "data", warn
        with _explained(folder, FleetError):
            self._data.mkdir(parents=True)  # fails if another run has just taken the folder
            MinariStorage.new(self._data, observation_space, action_space, jpeg_encoding=False)
            self._metadata = MinariStorage.read_raw_metadata(self._data) | _provenance(job, description)
            # No lock: readers may open it while it grows, and network volumes often have none.
            self._episodes = h5py.File(self._data / "main_data.hdf5", "w", track_order=True, locking=False)
            self._table = (folder / "episodes.csv").open("x", newline="")
            self._rows = csv.writer(self._table, lineterminator="\n")
            self._rows.writerow(["episode", "seed", "length", "return", "success"])
            self._commit()
        self._writing = threading.Lock()
        # A timer, so that episodes reach the disk even if the next one never comes.
        self._timer: threading.Timer | None = None

    def add(self, episode: Episode) -> None:
        number = self._metadata["total_episodes"]
        assert episode.index == number
        with self._writing, _explained(self._folder, FleetError):
            last_step = np.arange(len(episode)) == len(episode) - 1
            arrays = {
                "observations": episode.observations,
                "actions": episode.actions,
                "rewards": episode.rewards,
                "terminations": last_step & episode.terminated,
                "truncations": last_step & episode.truncated,
                "infos": tabulate(episode.infos, self._warn),
            }
            _require_room(self._data, _size(arrays) + self._metadata_bytes)
            # Nameless until it is whole, so that an interruption leaves no half of an episode.
            group = self._episodes.create_group(None)
            group.attrs.update(id=number, seed=episode.seed, total_steps=len(episode))
            for name, value in arrays.items():
                _store(group, name, value)
            success = "" if episode.success is None else int(episode.success)
            row = [number, episode.seed, len(episode), episode.total_reward, success]
            totals = {
                "total_episodes": number + 1,
                "total_steps": self._metadata["total_steps"] + len(episode),
            }
            self._episodes[f"episode_{number}"] = group
            self._metadata |= totals
            self._rows.writerow(row)
            if not self._timer:
                self._timer = threading.Timer(_COMMIT_SECONDS, self._commit_if_open)
                self._timer.daemon = True
                self._timer.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with (
            self._writing,
            _explained(self._folder, FleetError),
            self._table,
            self._episodes,
        ):
            self._commit()

    def _commit_if_open(self) -> None:
        # If the disk is still failing, the next episode or the last commit will say so.
        with self._writing, contextlib.suppress(OSError, RuntimeError):
            self._timer = None
            if not self._table.closed:
                self._commit()

    def _commit(self) -> None:
        """Readers go by the metadata's count, so it is replaced last, and in one step."""
        self._episodes.flush()
        self._table.flush()
        self._metadata["dataset_size"] = round(os.path.getsize(self._episodes.filename) / 1e6, 1)
        draft = self._data / f"{METADATA_FILE_NAME}.new"
        self._metadata_bytes = draft.write_text(json.dumps(self._metadata))
        draft.replace(self._data / METADATA_FILE_NAME)


def _provenance(job: RolloutJob, description: Description) -> dict[str, Any]:
    assert job.spec.collect
    packages = {name: version(name) for name in ("gymnasium", "numpy", "ray")}
    return {
        "dataset_id": f"gymfleet/{job.metadata.name}-v0",
        "minari_version": version("minari"),
        "algorithm_name": job.spec.collect.policy,
        **({"env_spec": description.gymnasium_spec} if description.gymnasium_spec else {}),
        "gymfleet": {
            "format": FORMAT_VERSION,
            "job": json.loads(job.for_driver()),
            "versions": {"gymfleet": gymfleet.__version__, **packages},
        },
    }


def _require_room(folder: Path, size: int) -> None:
    if shutil.disk_usage(folder).free < size + _RESERVE_BYTES:
        raise OSError(f"No space left on device, beyond the {_RESERVE_BYTES // 2**20} MiB that are kept free")


def _size(value: Any) -> int:
    if isinstance(value, str):
        return len(value.encode(errors="replace"))
    if isinstance(value, np.ndarray) and value.dtype != object:
        return value.nbytes
    return sum(map(_size, value.values() if isinstance(value, dict) else value))


def _store(group: Any, name: str, value: Any) -> None:
    if isinstance(value, tuple) and value and all(isinstance(item, str) for item in value):
        value = np.array(value, object)  # the steps of a Text space
    if isinstance(value, tuple):
        value = {f"_index_{position}": item for position, item in enumerate(value)}
    if isinstance(value, dict):
        inner = group.create_group(name)
        for key, item in value.items():
            _store(inner, key, item)
    elif value.dtype == object:
        group.create_dataset(name, data=value, dtype=h5py.string_dtype())
    elif value.dtype == np.uint8 and value.nbytes >= _COMPRESS_FROM_BYTES:
        group.create_dataset(name, data=value, compression="gzip", compression_opts=1)
    else:
        group.create_dataset(name, data=value)


def _require_storable(space: Space, role: str) -> None:
    if isinstance(space, spaces.Dict):
        for key, inner in space.spaces.items():
            if not isinstance(key, str) or "/" in key or key in ("", "."):
                raise UsageError(
                    f"Minari cannot store the {role} key {key!r}; rename it with a wrapper", "spec.env"
                )
            _require_storable(inner, role)
    elif isinstance(space, spaces.Tuple):
        for inner in space.spaces:
            _require_storable(inner, role)
    elif not isinstance(space, _STORABLE):
        raise UsageError(
            f"Minari cannot store a {type(space).__name__} {role}; convert it with a wrapper",
            "spec.env",
        )


@contextlib.contextmanager
def _explained(folder: Path, kind: type[FleetError]) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:  # h5py raises either for a full disk
        cause = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else error
        raise kind(f"cannot write a dataset to {folder}: {cause}") from None
