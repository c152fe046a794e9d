"""Episodes in Minari's HDF5 layout, gathered in memory until they are written as one file."""

import json
import re
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from gymnasium import spaces

from gymfleet.datasets.episodes_csv import Row
from gymfleet.episodes.batches import split_rows
from gymfleet.episodes.episode import Episode
from gymfleet.episodes.success import USUAL_KEYS, success_in
from gymfleet.errors import UsageError
from gymfleet.wire.messages import Built, Description
from gymfleet.wire.snapshot import exact_array
from gymfleet.wire.spaces import Space, restore_space

_COMPRESS_FROM_BYTES = 64 * 1024
_STORABLE = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary, spaces.Text)
# Beside a part's episodes, so that their table can be made without reading them.
_ROWS = "rows"
Warn = Callable[[str], None]
_NOT_IN_HDF5_TEXT = re.compile(r"[\0\ud800-\udfff]")


def in_memory(**options: Any) -> Any:
    """A new HDF5 file that is on no disk."""
    return h5py.File(
        secrets.token_hex(8), "w", driver="core", backing_store=False, block_size=2**20, **options
    )


def image_of(file: Any) -> bytes:
    """The bytes of a file from `in_memory`."""
    file.flush()
    return bytes(file.id.get_file_image())


def group_name(index: int) -> str:
    """Minari's name for an episode."""
    return f"episode_{index}"


class Part:
    """In memory, because HDF5 can crash when a write to a full disk fails."""

    def __init__(self, observation_space: Space, action_space: Space) -> None:
        self._spaces = observation_space, action_space
        self._file = in_memory()
        self.rows: list[Row] = []

    @property
    def size(self) -> int:
        return int(self._file.id.get_filesize())

    def add(self, episode: Episode, code: int, warn: Warn) -> Row:
        """The episode counts once its row is in `rows`."""
        # Nameless until it is whole, so that an interruption leaves no half of an episode.
        group = self._file.create_group(None)
        group.attrs.update(id=episode.index, seed=episode.seed, total_steps=len(episode), code=code)
        if episode.task is not None:
            group.attrs["task"] = episode.task
        if episode.instruction is not None:
            escaped = _NOT_IN_HDF5_TEXT.sub(lambda match: ascii(match[0])[1:-1], episode.instruction)
            group.attrs["instruction"] = escaped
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
        _store(group, "infos", _infos_and_extras(episode, warn))
        self._file[group_name(episode.index)] = group
        return Row.of(episode, code)

    def finish(self) -> bytes:
        with self._file:
            self._file[_ROWS] = json.dumps(self.rows)
            return image_of(self._file)


def rows_in(part: Path) -> list[Row]:
    """The table's rows for the episodes of one part."""
    with h5py.File(part, "r", locking=False) as file:
        if _ROWS in file:
            return [Row(*row) for row in json.loads(file[_ROWS][()])]
        return sorted(map(_row_of, file.values()))


def require_storable(description: Description | Built) -> None:
    """Raises unless Minari can hold both spaces."""
    _require_storable(restore_space(description.observation_space), "observation")
    _require_storable(restore_space(description.action_space), "action")


def infos_in(columns: Any, keys: list[str], count: int) -> list[dict[str, Any]]:
    """A stored episode's `count` infos, with only those keys."""
    infos: list[dict[str, Any]] = [{} for _ in range(count)]
    for key in keys:
        name = key.replace("/", "%2F")
        name = name if name in columns else name.replace(".", "/")
        if isinstance(column := columns.get(name), h5py.Dataset):
            values, mask = column[()], column.parent.get(f"_{name.rpartition('/')[2]}")
            for step in range(len(values)) if mask is None else np.flatnonzero(mask[()]):
                infos[step][key] = values[step]
    return infos


def _row_of(group: Any) -> Row:
    """For a part that has no rows of its own."""
    about, columns, rewards = group.attrs, group["infos"], group["rewards"][()]
    infos = infos_in(columns, list(USUAL_KEYS), len(rewards) + 1)
    success = success_in(infos, faulted="fault" in about)
    figures = int(about["id"]), int(about["seed"]), len(rewards), float(rewards.sum()), success
    return Row(*figures, int(about.get("retries", 0)), about.get("fault"), about.get("task"), 0)


def _infos_and_extras(episode: Episode, warn: Warn) -> dict[str, Any]:
    """Minari reads nothing else, so the policy's extras go among the infos. An env's own key moves aside."""
    columns = tabulate(episode.infos, warn)
    if not episode.extras:
        return columns
    moved = {"extras": "env_extras", "_extras": "_env_extras"}
    extras = tabulate(split_rows(_with_names(episode.extras), len(episode), "extras"), warn, "extras")
    return {moved.get(name, name): column for name, column in columns.items()} | {"extras": extras}


def _with_names(extras: Any) -> Any:
    """The parts of a tuple are named as Minari names them in a space."""
    if isinstance(extras, tuple):
        extras = {f"_index_{position}": part for position, part in enumerate(extras)}
    return {key: _with_names(part) for key, part in extras.items()} if isinstance(extras, dict) else extras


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


def tabulate(infos: Sequence[dict[Any, Any]], warn: Warn, parent: str = "info") -> dict[str, Any]:
    """A key that is missing or None at some steps gets a mask under `_key`, as in Gymnasium's vector envs."""
    names = {key: _name(key) for info in infos for key in info}
    taken = set(names.values())
    table: dict[str, Any] = {}
    for key, name in names.items():
        if name in table:  # such as the keys 1 and "1"
            name = _unused(name, taken)
        values = [info.get(key) for info in infos]
        present = np.array([value is not None for value in values])
        table[name] = _column([v for v in values if v is not None], present, warn, f"{parent}[{key!r}]")
        if not present.all():
            table[_unused(f"_{name}", taken)] = present
    return table


def _name(key: Any) -> str:
    """In HDF5 a name cannot hold "/" or NUL, or be "." or empty."""
    name = str(key).encode(errors="backslashreplace").decode().replace("/", "%2F").replace("\0", "%00")
    return {"": "%", ".": "%2E"}.get(name, name)


def _unused(name: str, taken: set[str]) -> str:
    while name in taken:
        name = f"_{name}"
    taken.add(name)
    return name


def _column(values: list[Any], present: Any, warn: Warn, name: str) -> Any:
    if all(isinstance(value, dict) for value in values):
        given = iter(values)
        return tabulate([next(given) if here else {} for here in present], warn, name)
    rows = _as_numbers(values)
    if rows is None:
        if not all(isinstance(value, str) and not _NOT_IN_HDF5_TEXT.search(value) for value in values):
            warn(
                f"{name} is neither plain text nor numbers of one shape and type, so the dataset holds it as "
                "JSON text"
            )
            values = [json.dumps(_plain(value)) for value in values]
        rows = np.array([str(value) for value in values], object)
    column = np.full((len(present), *rows.shape[1:]), "" if rows.dtype == object else 0, rows.dtype)
    column[present] = rows
    return column


def _as_numbers(values: list[Any]) -> Any:
    try:
        rows = exact_array(values)
    except ValueError:
        return None
    return rows if rows.dtype.kind in "biufc" else None


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_plain(item) for item in value]
    return value if value is None or isinstance(value, bool | int | float | str) else repr(value)
