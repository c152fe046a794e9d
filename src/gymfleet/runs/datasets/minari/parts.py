"""Episodes in Minari's HDF5 layout, as a worker encodes them."""

import math
import secrets
import tempfile
from collections.abc import Collection
from typing import IO, Any

import h5py
import numpy as np
from gymnasium import spaces
from isal import isal_zlib

from gymfleet.episodes.batches import stack
from gymfleet.episodes.leaves import Keys, leaves, name_of, parts_of
from gymfleet.episodes.recording import Recording
from gymfleet.errors import UsageError
from gymfleet.runs.datasets.formats import Shares, Spaces, Warn
from gymfleet.runs.datasets.minari.infos import NOT_IN_HDF5_TEXT, infos_and_extras
from gymfleet.storage.disk import require_room
from gymfleet.wire.messages import Built, Description
from gymfleet.wire.spaces import Space, restore_space

PARTS_FOLDER = "parts"
EPISODE_KEYS = ("observations", "actions", "rewards", "terminations", "truncations", "infos")
# What h5py raises for a damaged file.
DAMAGE = (OSError, KeyError, ValueError, RuntimeError)
# Of one step's value, and of a whole episode's.
_STREAM_FROM_BYTES, _COMPRESS_FROM_BYTES = 4 * 1024, 64 * 1024
_STREAM_MEMORY = 2**19
_STORABLE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Text)


class Chunks:
    """A leaf's values, each compressed as HDF5's gzip filter would, but about five times as fast."""

    def __init__(self, keys: Keys, space: Space) -> None:
        self._space, self._name = space, name_of("observation", keys)
        self._file = tempfile.SpooledTemporaryFile(_STREAM_MEMORY)  # noqa: SIM115
        self._chunks: list[tuple[int, np.dtype[Any]]] = []

    @property
    def size(self) -> int:
        return self._file.tell()

    def add(self, value: Any) -> None:
        array = stack(self._space, [value], self._name)
        self._chunks.append((self._file.write(isal_zlib.compress(array, 2)), array.dtype))

    def move_to(self, group: Any, name: str) -> None:
        shape = self._space.shape or ()
        dtype = np.result_type(*{dtype for _, dtype in self._chunks})
        stored = group.create_dataset(
            name,
            (len(self._chunks), *shape),
            dtype,
            chunks=(1, *shape),
            compression="gzip",
            compression_opts=1,
        )
        with self._file as file:
            file.seek(0)
            for step, (size, own_dtype) in enumerate(self._chunks):
                if own_dtype == dtype:
                    stored.id.write_direct_chunk((step, *[0] * len(shape)), file.read(size))
                else:
                    stored[step] = np.frombuffer(isal_zlib.decompress(file.read(size)), own_dtype).reshape(
                        shape
                    )


class MinariEncoder:
    """Nothing is lossy, and arrays keep the dtype that they were given."""

    def streams(self, spaces: Spaces) -> dict[Keys, Chunks]:
        return {keys: Chunks(keys, leaf) for keys, leaf in leaves(spaces[0]) if _is_large(leaf)}

    def has_streams(self, spaces: Spaces) -> bool:
        return any(_is_large(leaf) for _, leaf in leaves(spaces[0]))

    def new_part(self, first: int, spaces: Spaces) -> "MinariPart":
        return MinariPart(f"{PARTS_FOLDER}/{first:010}-{secrets.token_hex(4)}.hdf5", spaces)


class MinariPart:
    """One HDF5 file. An entry's `at` is the number of its group."""

    def __init__(self, name: str, spaces: Spaces) -> None:
        self._name, self._spaces, self.size = name, spaces, 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._hdf5 = h5py.File(self._file, "w")
        self._shares: Shares = {}

    def add(self, episode: Recording, likely_position: int, warn: Warn) -> int:
        # HDF5 can crash when a write to a full disk fails.
        require_room(tempfile.gettempdir(), episode.size + sum(it.size for it in episode.streams.values()))
        steps = len(episode.rewards)
        # Nameless until it is whole, so that an error leaves no half of an episode.
        group = self._hdf5.create_group(None)
        group.attrs.update(
            attributes_of(likely_position, episode.seed, steps, episode.task, episode.instruction)
        )
        last_step = np.arange(steps) == steps - 1
        _store_steps(group, "observations", episode.observations, self._spaces[0], episode.streams)
        _store_steps(group, "actions", episode.actions, self._spaces[1], {}, "action")
        _store(group, "rewards", np.array(episode.rewards, np.float64))
        _store(group, "terminations", last_step & episode.terminated)
        _store(group, "truncations", last_step & episode.truncated)
        _store(group, "infos", infos_and_extras(episode, warn))
        self._hdf5[group_name(likely_position)] = group
        self.size = self._hdf5.id.get_filesize()
        self._shares[episode.index] = [self._name], b""
        return likely_position

    def finish(self, unkept: Collection[int]) -> tuple[dict[str, IO[bytes]], Shares]:
        self._hdf5.close()
        return {self._name: self._file}, self._shares


def group_name(index: int) -> str:
    """Minari's name for an episode."""
    return f"episode_{index}"


def attributes_of(
    index: int, seed: int, steps: int, task: str | None, instruction: str | None
) -> dict[str, Any]:
    """The metadata of an episode that ran once, on the dataset's first code."""
    attributes: dict[str, Any] = {"id": index, "seed": seed, "total_steps": steps, "code": 0}
    if task is not None:
        attributes["task"] = task
    if instruction is not None:
        attributes["instruction"] = NOT_IN_HDF5_TEXT.sub(lambda match: ascii(match[0])[1:-1], instruction)
    return attributes


def at_step(stored: Any, step: int) -> Any:
    """One observation or action of a stored episode."""
    if isinstance(stored, h5py.Dataset):
        value = stored[step]
        return value.decode() if isinstance(value, bytes) else value
    if "_index_0" in stored:
        return tuple(at_step(stored[f"_index_{position}"], step) for position in range(len(stored)))
    return {key: at_step(inner, step) for key, inner in stored.items()}


def require_storable(description: Description | Built) -> None:
    """Raises unless Minari can hold both spaces."""
    _require_storable(restore_space(description.observation_space), "observation")
    _require_storable(restore_space(description.action_space), "action")


def _is_large(leaf: Space) -> bool:
    return isinstance(leaf, spaces.Box) and math.prod(leaf.shape) * leaf.low.itemsize >= _STREAM_FROM_BYTES


def _store_steps(
    group: Any,
    name: str,
    values: list[Any],
    space: Space,
    streams: dict[Keys, Chunks],
    role: str = "observation",
    keys: Keys = (),
) -> None:
    if (parts := parts_of(space)) is not None:
        inner = group.create_group(name)
        for key, part in parts.items():
            own_name = key if isinstance(space, spaces.Dict) else f"_index_{key}"
            _store_steps(inner, own_name, [value[key] for value in values], part, streams, role, (*keys, key))
    elif keys in streams:
        streams[keys].add(values[-1])
        streams[keys].move_to(group, name)
    else:
        batch = stack(space, values, name_of(role, keys))
        _store(group, name, np.array(batch, object) if isinstance(space, spaces.Text) else batch)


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
