"""The tables and the metadata of a LeRobot dataset, version 3.

Its reader loads every table that it finds, so each is written whole, and only for episodes that have their
index. Each commit adds one table of rows and one of episodes.
"""

import contextlib
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gymfleet.datasets.entries import Entry
from gymfleet.datasets.formats import DatasetFiles, Encoder, Warn
from gymfleet.datasets.lerobot_layout import ACTION, OUTCOMES, layout_for, whole_if_exact
from gymfleet.datasets.lerobot_parts import FILES_A_CHUNK, VIDEO_PATH, LerobotEncoder
from gymfleet.datasets.lerobot_stats import NAMES, FeatureStats
from gymfleet.errors import UsageError
from gymfleet.process.signals import checkpoint
from gymfleet.spec.output import Lerobot
from gymfleet.wire.messages import Built, Description
from gymfleet.wire.values import decode

_DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_EPISODES_PATH = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_TABLE = re.compile(r"(data|meta/episodes)/chunk-\d+/file-\d+\.parquet")
_VIDEO_COLUMNS = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
# LeRobot reads the tasks with pandas, and expects their texts as the index.
_TEXT_AS_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, kind, dtype in (("task_index", "int64", "int64"), ("task", "unicode", "object"))
    ],
}


class LerobotFiles(DatasetFiles):
    """An entry's `at` is the number of its tables."""

    HEAD = "gymfleet.json"
    WORKERS_FOLDER, WORKERS_FILES = "videos", re.compile(r"videos/[^/]+/chunk-\d+/file-\d+\.mp4")
    # Besides `about`: the policy, the features, the frame rate, and how many episodes have been shown.
    _head: dict[str, Any]

    def read(self) -> tuple[dict[str, Any], int, str]:
        self._head = json.loads(self._data.read(self.HEAD))
        return self._head["gymfleet"], self._head["total_episodes"], self._head["policy"]

    def encoder(self, description: Description | Built, warn: Warn) -> Encoder:
        layout, features = layout_for(description, self._job.spec, warn)
        self._now = {"features": features, "fps": whole_if_exact(layout.fps)}
        for key, value in self._now.items():
            if getattr(self, "_head", self._now)[key] != value:
                raise UsageError(
                    f"cannot resume {self._folder}: the env now gives other {key} than its episodes have; "
                    "choose a new folder"
                )
        return LerobotEncoder(layout)

    def create(self, about: dict[str, Any], description: Description, policy: str) -> None:
        self._head = {"policy": policy, **self._now}
        self._write_head(about, 0)
        self.reopen([])

    def _opens(self, path: Path) -> bool:
        with contextlib.suppress(pa.ArrowException, av.FFmpegError, OSError):
            (av.open if path.suffix == ".mp4" else pq.ParquetFile)(str(path)).close()
            return True
        return False

    def actions_of(self, entry: Entry) -> list[Any]:
        raise UsageError(
            "a LeRobot dataset has its actions only as rounded rows, so its episodes cannot run again; watch "
            "its own videos, or collect with collect.videos"
        )

    def reopen(self, entries: Iterable[Entry]) -> None:
        """The tables of a commit that a kill has cut short are deleted."""
        measured = (name for name in self._head["features"] if name.startswith("observation."))
        self._totals = {name: FeatureStats() for name in (*measured, ACTION, *OUTCOMES)}
        self._tasks: dict[str, int] = {}
        self._tables = self._rows = self._tasks_written = 0
        for entry in entries:
            self._tasks.setdefault(self._task_of(entry), len(self._tasks))
            self._tables, self._rows = entry.at + 1, self._rows + max(1, entry.score.length)
        names = [_names(number) for number in range(self._tables)]
        found = {name for folder in ("data", "meta/episodes") for name in self._data.sizes(folder)}
        self._data.delete(filter(_TABLE.fullmatch, found.difference(*names)))
        for pair in names:
            checkpoint()
            self._measure(*map(self._read_table, pair))

    def add(self, entries: Sequence[Entry], warn: Warn) -> Sequence[Entry]:
        payloads = [decode(entry.payload) for entry in entries]
        lengths = np.array([max(1, entry.score.length) for entry in entries])
        texts = [self._task_of(entry) for entry in entries]
        tasks = [self._tasks.setdefault(text, len(self._tasks)) for text in texts]
        rows = self._rows_table(entries, [rows for rows, _, _ in payloads], lengths, tasks)
        episodes = self._episodes_table(entries, payloads, lengths, texts)
        if len(self._tasks) > self._tasks_written:
            table = pa.table({"task_index": range(len(self._tasks)), "task": list(self._tasks)})
            metadata = {"pandas": json.dumps(_TEXT_AS_INDEX)}
            self._write_table("meta/tasks.parquet", table.replace_schema_metadata(metadata))
            self._tasks_written = len(self._tasks)
        names, number = _names(self._tables), self._tables
        self._write_table(names[0], rows)
        self._write_table(names[1], episodes)
        self._tables, self._rows = number + 1, self._rows + len(rows)
        self._measure(rows, episodes)
        if any(entry.score.fault for entry in entries):
            warn(
                "episodes that a fault cut short are in the dataset, with one row of zeros if they had no "
                "step; train only on those whose `fault` in episodes.csv is empty"
            )
        return [entry._replace(files=[*entry.files, *names], at=number) for entry in entries]

    def show(self, about: dict[str, Any], episodes: int, steps: int) -> None:
        if episodes:
            stats = {name: self._stats_of(name, it) for name, it in self._totals.items() if it.count}
            info = {
                "codebase_version": "v3.0",
                "robot_type": (self._job.spec.results.lerobot or Lerobot()).robot_type,
                "total_episodes": episodes,
                "total_frames": self._rows,
                "total_tasks": len(self._tasks),
                "chunks_size": FILES_A_CHUNK,
                "data_files_size_in_mb": 100,
                "video_files_size_in_mb": 200,
                "fps": self._head["fps"],
                "splits": {"train": f"0:{episodes}"},
                "data_path": _DATA_PATH,
                "video_path": VIDEO_PATH if self._cameras else None,
                "features": self._head["features"],
            }
            self._data.write("meta/stats.json", json.dumps(stats).encode())
            self._data.write("meta/info.json", json.dumps(info, indent=2).encode())
        self._write_head(about, episodes)

    @property
    def _cameras(self) -> list[str]:
        return [name for name, feature in self._head["features"].items() if feature["dtype"] == "video"]

    def _task_of(self, entry: Entry) -> str:
        text = entry.instruction or entry.score.task or self._job.spec.env.label
        return text.encode(errors="backslashreplace").decode()

    def _rows_table(self, entries: Sequence[Entry], rows: list[Any], lengths: Any, tasks: list[int]) -> Any:
        columns = {name: _column(np.concatenate([own[name] for own in rows])) for name in rows[0]}
        index = np.arange(lengths.sum())
        frames = index - np.repeat(lengths.cumsum() - lengths, lengths)
        return pa.table(
            columns
            | {
                "timestamp": (frames / self._head["fps"]).astype(np.float32),
                "frame_index": frames,
                "episode_index": np.repeat([entry.position or 0 for entry in entries], lengths),
                "index": index + self._rows,
                "task_index": np.repeat(tasks, lengths),
            }
        )

    def _episodes_table(
        self, entries: Sequence[Entry], payloads: list[Any], lengths: Any, texts: list[str]
    ) -> Any:
        ends = self._rows + lengths.cumsum()
        columns = {
            "episode_index": [entry.position for entry in entries],
            "tasks": [[text] for text in texts],
            "length": lengths,
            "dataset_from_index": ends - lengths,
            "dataset_to_index": ends,
            "seed": [entry.score.seed for entry in entries],
            "faulted": [bool(entry.score.fault) for entry in entries],
        }
        for key, number in _numbers(self._tables).items():
            columns[f"data/{key}"] = columns[f"meta/episodes/{key}"] = np.full(len(entries), number)
        for name in self._cameras:
            for at, key in enumerate(_VIDEO_COLUMNS):
                columns[f"videos/{name}/{key}"] = [videos[name][at] for _, _, videos in payloads]
        for name in self._totals:
            stats = np.stack([stats[name] for _, stats, _ in payloads])
            for at, key in enumerate(NAMES):
                columns[f"stats/{name}/{key}"] = _lists(self._shaped(name, stats[:, at]))
            columns[f"stats/{name}/count"] = _lists(lengths[:, None])
        return pa.table(columns)

    def _measure(self, rows: Any, episodes: Any) -> None:
        """Episodes that a fault cut short do not count."""
        whole, lengths = ~episodes["faulted"].to_numpy(), episodes["length"].to_numpy()
        whole_rows, indices = np.repeat(whole, lengths), rows["index"].to_numpy()
        for name, totals in self._totals.items():
            stats = np.stack([_as_array(episodes[f"stats/{name}/{key}"]) for key in NAMES], axis=1)
            totals.add_episodes(stats[whole], lengths[whole])
            if name in rows.column_names:
                totals.add_rows(_as_array(rows[name])[whole_rows], indices[whole_rows])

    def _stats_of(self, name: str, totals: FeatureStats) -> dict[str, Any]:
        figures = {key: self._shaped(name, values).tolist() for key, values in totals.by_name().items()}
        return figures | {"count": [totals.count]}

    def _shaped(self, name: str, values: Any) -> Any:
        """An image's statistics are shaped to broadcast over its height and width."""
        return values[..., None, None] if name in self._cameras else values

    def _write_head(self, about: dict[str, Any], episodes: int) -> None:
        self._head |= {"total_episodes": episodes, "gymfleet": about}
        self._data.write(self.HEAD, json.dumps(self._head).encode())

    def _write_table(self, name: str, table: Any) -> None:
        buffer = pa.BufferOutputStream()
        pq.write_table(table, buffer)
        self._data.require_room(buffer.tell())
        self._data.write(name, buffer.getvalue().to_pybytes())

    def _read_table(self, name: str) -> Any:
        try:
            return pq.ParquetFile(pa.BufferReader(self._data.read(name))).read(use_threads=False)
        except pa.ArrowException as error:
            raise OSError(f"{name} is damaged ({error!s:.200})") from None


def _numbers(table: int) -> dict[str, int]:
    return {"chunk_index": table // FILES_A_CHUNK, "file_index": table % FILES_A_CHUNK}


def _names(table: int) -> list[str]:
    return [path.format(**_numbers(table)) for path in (_DATA_PATH, _EPISODES_PATH)]


def _column(rows: Any) -> Any:
    """LeRobot stores a feature of one number as that number."""
    flat = pa.array(rows.ravel())
    return flat if rows.shape[1] == 1 else pa.FixedSizeListArray.from_arrays(flat, rows.shape[1])


def _lists(values: Any) -> Any:
    """A column with one entry of nested lists for each row."""
    column = pa.array(values.ravel())
    for size in reversed(values.shape[1:]):
        column = pa.ListArray.from_arrays(np.arange(0, len(column) + 1, size, dtype=np.int32), column)
    return column


def _as_array(column: Any) -> Any:
    """With the numbers of each entry in a row."""
    flat = column.combine_chunks()
    while isinstance(flat, pa.ListArray | pa.FixedSizeListArray):
        flat = flat.flatten()
    return flat.to_numpy(zero_copy_only=False).reshape(len(column), -1)
