"""The Parquet tables of a LeRobot dataset: their names, their columns, and how they are read and written."""

import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gymfleet.runs.datasets.lerobot.parts import FILES_A_CHUNK
from gymfleet.runs.datasets.lerobot.stats import NAMES, of_ramps
from gymfleet.storage.store import Store

ROWS_FOLDER, EPISODES_FOLDER = "data", "meta/episodes"
TABLE_PATH = "chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
# LeRobot reads the tasks with pandas, and expects their texts as the index.
_TEXT_AS_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, kind, dtype in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


def numbers_of(table: int) -> dict[str, int]:
    """The two numbers by which LeRobot knows a folder's nth file."""
    return {"chunk_index": table // FILES_A_CHUNK, "file_index": table % FILES_A_CHUNK}


def table_name(folder: str, table: int) -> str:
    return f"{folder}/{TABLE_PATH.format(**numbers_of(table))}"


def tasks_table(texts: Sequence[str]) -> Any:
    table = pa.table({"task_index": range(len(texts)), "task": texts})
    return table.replace_schema_metadata({"pandas": json.dumps(_TEXT_AS_INDEX)})


def _with_columns(table: Any, columns: Mapping[str, Any]) -> Any:
    """The table with those columns added or replaced."""
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | dict(columns))


def placed(episodes: Any, folder: str, table: int) -> Any:
    """The episodes with the columns which say that they are in that table of the folder."""
    place = {f"{folder}/{key}": np.full(len(episodes), number) for key, number in numbers_of(table).items()}
    return _with_columns(episodes, place)


def stats_columns(name: str, stats: Any, lengths: Any) -> dict[str, Any]:
    """One feature's columns in the table of episodes. `stats` has an array of statistics for each."""
    columns = {f"stats/{name}/{key}": _lists(stats[:, at]) for at, key in enumerate(NAMES)}
    return columns | {f"stats/{name}/count": _lists(lengths[:, None])}


def with_counter_stats(episodes: Any, tasks: Mapping[str, int], fps: float) -> Any:
    """The episodes with the statistics of the features that LeRobot itself gives every row."""
    lengths = episodes["length"].to_numpy()
    ramps = {
        "timestamp": (np.zeros(len(lengths)), 1 / fps),
        "frame_index": (np.zeros(len(lengths)), 1),
        "episode_index": (episodes["episode_index"].to_numpy(), 0),
        "index": (episodes["dataset_from_index"].to_numpy(), 1),
        "task_index": (np.array([tasks[text] for [text] in episodes["tasks"].to_pylist()]), 0),
    }
    columns: dict[str, Any] = {}
    for name, (firsts, step) in ramps.items():
        columns |= stats_columns(name, of_ramps(firsts, lengths, step), lengths)
    return _with_columns(episodes, columns)


def feature_column(rows: Any) -> Any:
    """A feature's rows as a column. LeRobot stores a feature of one number as that number."""
    flat = pa.array(rows.ravel())
    return flat if rows.shape[1] == 1 else pa.FixedSizeListArray.from_arrays(flat, rows.shape[1])


def as_array(column: Any) -> Any:
    """An array with the numbers of each of the column's entries in a row."""
    flat = column.combine_chunks()
    while isinstance(flat, pa.ListArray | pa.FixedSizeListArray):
        flat = flat.flatten()
    return flat.to_numpy(zero_copy_only=False).reshape(len(column), -1)


def read_groups(store: Store, name: str, columns: list[str] | None = None) -> Iterable[Any]:
    """Yields a table's row groups, each of which fits in memory."""
    try:
        with store.local_copy(name) as path, pq.ParquetFile(path) as file:
            for group in range(file.num_row_groups):
                yield file.read_row_group(group, columns, use_threads=False)
    except pa.ArrowException as error:
        raise OSError(f"{name} is damaged ({error!s:.200})") from None


def write_table(store: Store, name: str, groups: Iterable[Any]) -> None:
    """Write a table by row groups, which may come from the file that they replace."""
    groups = iter(groups)
    first = next(groups)
    with store.writing(name) as file, pq.ParquetWriter(file, first.schema) as writer:
        for group in itertools.chain([first], groups):
            writer.write_table(group)
            store.require_room(0)


def _lists(values: Any) -> Any:
    """A column with one entry of nested lists for each row."""
    column = pa.array(values.ravel())
    for size in reversed(values.shape[1:]):
        column = pa.ListArray.from_arrays(np.arange(0, len(column) + 1, size, dtype=np.int32), column)
    return column
