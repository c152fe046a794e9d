"""An episode's infos and extras as arrays, which is all that Minari reads of them."""

import json
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from gymfleet.episodes.batches import split_rows
from gymfleet.episodes.recording import Recording
from gymfleet.runs.datasets.formats import Warn
from gymfleet.wire.snapshot import exact_array

NOT_IN_HDF5_TEXT = re.compile(r"[\0\ud800-\udfff]")


def infos_and_extras(episode: Recording, warn: Warn) -> dict[str, Any]:
    """The infos' columns. Minari reads nothing else, so extras go there, and an env's `extras` move aside."""
    columns, joined = tabulate(episode.infos, warn), episode.joined_extras()
    if not joined:
        return columns
    moved = {"extras": "env_extras", "_extras": "_env_extras"}
    extras = tabulate(split_rows(_with_names(joined), len(episode.rewards), "extras"), warn, "extras")
    return {moved.get(name, name): column for name, column in columns.items()} | {"extras": extras}


def _with_names(extras: Any) -> Any:
    """The extras with each tuple as a dict, whose keys are those that Minari gives a Tuple's parts."""
    if isinstance(extras, tuple):
        extras = {f"_index_{position}": part for position, part in enumerate(extras)}
    return {key: _with_names(part) for key, part in extras.items()} if isinstance(extras, dict) else extras


def tabulate(infos: Sequence[dict[Any, Any]], warn: Warn, parent: str = "info") -> dict[str, Any]:
    """Make a column of each key. One that some steps lack gets a mask, `_key`, as in Gymnasium."""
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
    """The key as an HDF5 name, which cannot hold "/" or NUL, or be "." or empty."""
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
        if not all(isinstance(value, str) and not NOT_IN_HDF5_TEXT.search(value) for value in values):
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
