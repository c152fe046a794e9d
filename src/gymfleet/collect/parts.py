"""Episodes in Minari's HDF5 layout, gathered in memory until they are written as one file."""

import secrets
from typing import Any

import h5py
import numpy as np
from gymnasium import spaces

from gymfleet.client.episode import Episode
from gymfleet.collect.infos import Warn, tabulate
from gymfleet.errors import UsageError
from gymfleet.wire.messages import Built, Description
from gymfleet.wire.spaces import Space, restore_space

_COMPRESS_FROM_BYTES = 64 * 1024
_STORABLE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Text)


def group_name(index: int) -> str:
    return f"episode_{index}"


class Part:
    """In memory, because HDF5 can crash when a write to a full disk fails."""

    def __init__(self, observation_space: Space, action_space: Space) -> None:
        self._spaces = observation_space, action_space
        self._file = h5py.File(
            secrets.token_hex(8), "w", driver="core", backing_store=False, block_size=2**20
        )

    @property
    def size(self) -> int:
        return int(self._file.id.get_filesize())

    def add(self, episode: Episode, warn: Warn) -> None:
        # Nameless until it is whole, so that an interruption leaves no half of an episode.
        group = self._file.create_group(None)
        group.attrs.update(id=episode.index, seed=episode.seed, total_steps=len(episode))
        if episode.task is not None:
            group.attrs["task"] = episode.task
        if episode.retries:
            group.attrs["retries"] = episode.retries
        if episode.fault:
            group.attrs.update(fault=episode.fault.kind, fault_report=episode.fault.id)
        last_step = np.arange(len(episode)) == len(episode) - 1
        _store_steps(group, "observations", episode.observations, self._spaces[0])
        _store_steps(group, "actions", episode.actions, self._spaces[1])
        _store(group, "rewards", episode.rewards)
        _store(group, "terminations", last_step & episode.terminated)
        _store(group, "truncations", last_step & episode.truncated)
        _store(group, "infos", tabulate(episode.infos, warn))
        self._file[group_name(episode.index)] = group

    def finish(self) -> bytes:
        with self._file:
            self._file.flush()
            return bytes(self._file.id.get_file_image())


def require_storable(description: Description | Built) -> None:
    _require_storable(restore_space(description.observation_space), "observation")
    _require_storable(restore_space(description.action_space), "action")


def _store_steps(group: Any, name: str, value: Any, space: Space) -> None:
    if isinstance(space, spaces.Dict):
        inner = group.create_group(name)
        for key, subspace in space.items():
            _store_steps(inner, key, value[key], subspace)
    elif isinstance(space, spaces.Tuple):
        inner = group.create_group(name)
        for position, subspace in enumerate(space):
            _store_steps(inner, f"_index_{position}", value[position], subspace)
    else:
        _store(group, name, np.array(value, object) if isinstance(space, spaces.Text) else value)


def _store(group: Any, name: str, value: Any) -> None:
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
