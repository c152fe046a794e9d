"""Episodes in Minari's HDF5 layout, as a worker encodes them."""

import contextlib
import functools
import math
import secrets
import tempfile
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
from gymnasium import spaces
from h5py import h5a, h5d, h5g, h5o, h5p, h5s, h5t
from isal import isal_zlib

from gymfleet.episodes.batches import ARRAY_SPACES, stack
from gymfleet.episodes.leaves import CONTAINER_SPACES, Keys, leaves, name_of, parts_of
from gymfleet.episodes.recording import Recording
from gymfleet.errors import UsageError
from gymfleet.runs.datasets.formats import Shares, Spaces, Warn
from gymfleet.runs.datasets.minari.infos import NOT_IN_HDF5_TEXT, infos_and_extras
from gymfleet.storage.disk import require_room
from gymfleet.wire.spaces import Space

PARTS_FOLDER = "parts"
EPISODE_KEYS = ("observations", "actions", "rewards", "terminations", "truncations", "infos")
# What h5py raises for a damaged file.
DAMAGE = (OSError, KeyError, ValueError, RuntimeError)
# A leaf is streamed from this size of one step's value, and else compressed from that size of an episode's.
_STREAM_FROM_BYTES, _COMPRESS_FROM_BYTES = 4 * 1024, 64 * 1024
_STREAM_MEMORY = 2**19
_GZIP = {"compression": "gzip", "compression_opts": 1}
_STORABLE = (*ARRAY_SPACES, *CONTAINER_SPACES, spaces.Text)
_hdf5_type, _hdf5_shape = functools.cache(h5t.py_create), functools.lru_cache(4096)(h5s.create_simple)
_UTF8_NAME, _NO_TIMES = h5p.create(h5p.LINK_CREATE), h5p.create(h5p.DATASET_CREATE)
_UTF8_NAME.set_char_encoding(h5t.CSET_UTF8)
_NO_TIMES.set_obj_track_times(False)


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
        steps = len(self._chunks)
        stored = group.create_dataset(name, (steps, *shape), dtype, chunks=(1, *shape), **_GZIP)
        with self._file as file:
            file.seek(0)
            for step, (size, own_dtype) in enumerate(self._chunks):
                if own_dtype == dtype:
                    stored.id.write_direct_chunk((step, *[0] * len(shape)), file.read(size))
                else:
                    raw = isal_zlib.decompress(file.read(size))
                    stored[step] = np.frombuffer(raw, own_dtype).reshape(shape)


class MinariEncoder:
    """Encodes without loss. Arrays keep the dtype that they were given."""

    def stream_makers(self, observation_space: Space) -> dict[Keys, Callable[[], Chunks]]:
        large = {keys: leaf for keys, leaf in leaves(observation_space) if _is_large(leaf)}
        return {keys: functools.partial(Chunks, keys, leaf) for keys, leaf in large.items()}

    def new_part(self, first: int) -> "MinariPart":
        return MinariPart(part_name(first))


class MinariPart:
    """One HDF5 file. An entry's `at` is the number of its group."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.size = 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        # HDF5 1.8's groups take a kilobyte less each than the oldest kind, and are written sooner.
        self._hdf5 = h5py.File(self._file, "w", libver=("v108", "v108"))
        self._shares: Shares = {}

    def add(
        self,
        episode: Recording,
        spaces: Spaces,
        likely_position: int,
        warn: Warn,
        more: Mapping[str, Any] = {},
    ) -> int:
        """`more` has further attributes of the episode."""
        # HDF5 can crash when a write to a full disk fails.
        require_room(tempfile.gettempdir(), episode.size + sum(it.size for it in episode.streams.values()))
        steps = len(episode.rewards)
        # The group has no name until it is whole, so that an error leaves no half of an episode.
        group = h5g.create(self._hdf5.id, None)
        attributes = attributes_of(likely_position, episode.seed, steps, episode.task, episode.instruction)
        for name, value in {**attributes, **more}.items():
            _set_attribute(group, name, value)
        last_step = np.arange(steps) == steps - 1
        observations = _stacked(spaces[0], episode.observations, "observation", episode.streams)
        _store(group, "observations", observations)
        _store(group, "actions", _stacked(spaces[1], episode.actions, "action", {}))
        _store(group, "rewards", np.array(episode.rewards, np.float64))
        _store(group, "terminations", last_step & episode.terminated)
        _store(group, "truncations", last_step & episode.truncated)
        _store(group, "infos", infos_and_extras(episode, warn))
        h5o.link(group, self._hdf5.id, group_name(likely_position).encode())
        self.size = self._hdf5.id.get_filesize()
        self._shares[episode.index] = [self._name], b""
        return likely_position

    def finish(self, ended: Collection[int]) -> tuple[dict[str, IO[bytes]], Shares]:
        self._hdf5.close()
        return {self._name: self._file}, self._shares


def part_name(first: int) -> str:
    """A name that no other try has, for a part whose first episode has this index."""
    return f"{PARTS_FOLDER}/{first:010}-{secrets.token_hex(4)}.hdf5"


def is_readable(path: Path) -> bool:
    """Whether a part opens, and has episodes."""
    with contextlib.suppress(*DAMAGE), h5py.File(path, "r", locking=False) as file:
        return bool(len(file))
    return False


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


def _is_large(leaf: Space) -> bool:
    return isinstance(leaf, spaces.Box) and math.prod(leaf.shape) * leaf.low.itemsize >= _STREAM_FROM_BYTES


def _stacked(space: Space, values: list[Any], role: str, streams: dict[Keys, Chunks], keys: Keys = ()) -> Any:
    """All steps' values in nested dicts, by Minari's names. Each leaf is an array, or its finished stream."""
    if isinstance(space, CONTAINER_SPACES):
        prefix = "_index_" if isinstance(space, spaces.Tuple) else ""
        return {
            f"{prefix}{key}": _stacked(part, [value[key] for value in values], role, streams, (*keys, key))
            for key, part in parts_of(space).items()
        }
    if keys in streams:
        streams[keys].add(values[-1])
        return streams[keys]
    batch = stack(space, values, name_of(role, keys))
    return np.array(batch, object) if isinstance(space, spaces.Text) else batch


def _set_attribute(group: h5g.GroupID, name: str, value: int | str) -> None:
    if isinstance(value, str):
        h5py.Group(group).attrs[name] = value
    else:
        array = np.array(value)
        kind = _hdf5_type(array.dtype)
        h5a.create(group, name.encode(), kind, _hdf5_shape(())).write(array, kind)


def _store(group: h5g.GroupID, name: str, value: Any) -> None:
    """Groups and plain arrays take h5py's low-level calls, which cost a short episode a third as much."""
    if isinstance(value, dict):
        inner = h5g.create(group, name.encode(), _UTF8_NAME)
        for key, item in value.items():
            _store(inner, key, item)
    elif isinstance(value, Chunks):
        value.move_to(h5py.Group(group), name)
    elif value.dtype == object:
        h5py.Group(group).create_dataset(name, data=value, dtype=h5py.string_dtype())
    elif value.dtype == np.uint8 and value.nbytes >= _COMPRESS_FROM_BYTES:
        h5py.Group(group).create_dataset(name, data=value, **_GZIP)
    else:
        kind = _hdf5_type(value.dtype)
        stored = h5d.create(
            group, name.encode(), kind, _hdf5_shape(value.shape), dcpl=_NO_TIMES, lcpl=_UTF8_NAME
        )
        stored.write(h5s.ALL, h5s.ALL, np.ascontiguousarray(value), kind)


def require_storable(space: Space, role: str) -> None:
    """Raise UsageError unless Minari can hold the space. `role` is "observation" or "action"."""
    if not isinstance(space, _STORABLE):
        kind = type(space).__name__
        raise UsageError(f"Minari cannot store a {kind} {role}; convert it with a wrapper", "spec.env")
    for key, inner in parts_of(space).items():
        if isinstance(space, spaces.Dict) and (not isinstance(key, str) or "/" in key or key in ("", ".")):
            raise UsageError(
                f"Minari cannot store the {role} key {key!r}; rename it with a wrapper", "spec.env"
            )
        require_storable(inner, role)
