"""The tables and the metadata of a LeRobot dataset, version 3.

LeRobot loads every table that it finds, so each is written whole, and only for episodes that have their
index. Each commit adds one table of rows and one of episodes. The latter are joined at the end of a run,
because LeRobot's merge loses track of several.
"""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gymfleet.errors import UsageError
from gymfleet.process.signals import checkpoint
from gymfleet.runs.datasets.entries import Entry
from gymfleet.runs.datasets.formats import CameraClip, DatasetFiles, Encoder, Warn
from gymfleet.runs.datasets.lerobot import tables
from gymfleet.runs.datasets.lerobot.contents import Contents
from gymfleet.runs.datasets.lerobot.layout import layout_for, whole_if_exact
from gymfleet.runs.datasets.lerobot.parts import LerobotEncoder, cut, video_path
from gymfleet.runs.datasets.lerobot.stats import NAMES, FeatureStats
from gymfleet.runs.datasets.lerobot.tables import EPISODES_FOLDER, ROWS_FOLDER, table_name
from gymfleet.runs.datasets.lerobot.video_order import VideoOrder
from gymfleet.wire.messages import Built, Description
from gymfleet.wire.values import decode

_INFO, _STATS = "meta/info.json", "meta/stats.json"
_ALL_EPISODES = table_name(EPISODES_FOLDER, 0)
_TABLE = re.compile(rf"({ROWS_FOLDER}|{EPISODES_FOLDER})/chunk-\d+/file-\d+\.parquet")
_VIDEO_COLUMNS = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
# LeRobot's own H.264 is decoded a frame early, and its merge fails if a video's lead is greater than that
# of the one before. So a dataset of format 2, which has none, stays without.
_DECODE_LEAD = 1
_OUT_OF_ORDER = (
    "an earlier gymfleet wrote this dataset's videos out of order. It trains as it is, but LeRobot's "
    "deleting and splitting can give an episode another's frames; collect it again before you use those"
)


class LerobotFiles(DatasetFiles):
    """gymfleet.json, `meta/` and the tables of rows."""

    # Besides `about`, it has the policy, the features, the videos' timing and the count of shown episodes.
    HEAD, POLICY_KEY = "gymfleet.json", "policy"
    WORKERS_FOLDER = "videos"
    WORKERS_FILES = re.compile(r"videos/[^/]+/chunk-\d+/file-(?!000\.)\d+\.mp4")

    def encoder(self, description: Built, warn: Warn) -> Encoder:
        layout, features = layout_for(description, self.job.spec, warn, self.head.get("fps"))
        if not self.head:
            self.head = {"decode_lead": _DECODE_LEAD, "features": features, "fps": whole_if_exact(layout.fps)}
        if self.head["features"] != features:
            raise UsageError(
                f"cannot resume {self._folder}: the env now gives other features than its episodes have; "
                "choose a new folder"
            )
        return LerobotEncoder(layout, self.head.get("decode_lead", 0))

    def create(self, about: dict[str, Any], description: Description, policy: str) -> None:
        self.head = {self.POLICY_KEY: policy, **self.head}
        self.show(about, 0, 0)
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

    def cameras_of(self, episodes: int) -> Iterator[list[CameraClip]]:
        columns = [f"videos/{camera}/{key}" for camera in self._cameras for key in _VIDEO_COLUMNS]
        rows = (
            row for it in self._episodes(["episode_index", *columns]) for row in it[:episodes].to_pylist()
        )
        for row in itertools.islice(rows, episodes if self._cameras else 0):
            clips = []
            for camera in self._cameras:
                chunk, file, start, end = (row[f"videos/{camera}/{key}"] for key in _VIDEO_COLUMNS)
                name = video_path(camera, (chunk, file))
                with contextlib.suppress(av.FFmpegError, OSError), self.data.local_copy(name) as path:
                    clips.append(CameraClip(camera, name, cut(path, start, end)))
            yield clips

    def files_of(self, entry: Entry) -> Sequence[str]:
        """The entry's files but the table of episodes, which may have been joined and is checked apart."""
        return [name for name in entry.files if not name.startswith(EPISODES_FOLDER)]

    def require_unchanged(self, entries: Iterable[Entry]) -> None:
        """Check info.json and stats.json: each LeRobot tool that works in place rewrites one of them."""
        self._count(entries)
        for name in filter(self.data.exists, (_INFO, _STATS)):
            if not self._is_ours(name):
                raise OSError(
                    f"another program has changed data/{name}, as LeRobot's tools do, and a resume would "
                    "undo that; collect into a new folder with another seed, and merge the two with LeRobot"
                )
        if sum(map(len, self._episodes(["episode_index"]))) != self._contents.episodes:
            raise OSError(f"a table in data/{EPISODES_FOLDER} is missing or damaged; restore it")

    def reopen(self, entries: Iterable[Entry]) -> None:
        """Measure the stored episodes, and delete the tables of a commit that a kill has cut short."""
        self._count(entries)
        self._totals = {name: FeatureStats() for name in self.head["features"]}
        self._tasks_written = 0
        self._videos = VideoOrder(self.data, self._cameras)
        folders = ROWS_FOLDER, EPISODES_FOLDER
        found = {name for folder in folders for name in self.data.sizes(folder)}
        committed = {name for folder in folders for name in self._table_names(folder)}
        self.data.delete(filter(_TABLE.fullmatch, found - committed))
        if self._contents.tables and "seed" in next(self._episodes()).column_names:
            self._convert_format_2()
        for episodes in self._episodes():
            self._measure_episodes(episodes)
            self._videos.latest = self._video_numbers(episodes, -1) if self._cameras else None
        self.flaw = None if self._videos_are_in_order() else _OUT_OF_ORDER
        for name in self._table_names(ROWS_FOLDER):
            checkpoint()
            for rows in tables.read_groups(self.data, name):
                self._measure_rows(rows)

    def add(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        payloads = [decode(entry.payload) for entry in entries]
        number, first = self._contents.tables, self._contents.episodes
        shared = table_name(ROWS_FOLDER, number), _ALL_EPISODES
        entries = [
            entry._replace(files=[*self._videos.place(places), *shared], at=number)
            for entry, (_, _, places) in zip(entries, payloads, strict=True)
        ]
        for entry in entries:
            self._contents.add(entry)
        starts = np.array(self._contents.starts[first:])
        rows = self._rows_table(entries, [rows for rows, _, _ in payloads], starts)
        episodes = self._episodes_table(entries, payloads, starts, number)
        texts = list(self._contents.tasks)
        if len(texts) > self._tasks_written:
            tables.write_table(self.data, "meta/tasks.parquet", [tables.tasks_table(texts)])
            self._tasks_written = len(texts)
        tables.write_table(self.data, table_name(ROWS_FOLDER, number), [rows])
        tables.write_table(self.data, table_name(EPISODES_FOLDER, number), [episodes])
        self._measure_episodes(episodes)
        self._measure_rows(rows)
        return entries

    def show(self, about: dict[str, Any], episodes: int, steps: int) -> None:
        if episodes:
            stats = {name: self._stats_of(name, it) for name, it in self._totals.items() if it.count}
            self.data.write(_STATS, json.dumps(stats).encode())
            self.data.write(_INFO, self._contents.info())
        self.head |= {"total_episodes": episodes, "gymfleet": about}
        self.data.write(self.HEAD, json.dumps(self.head).encode())

    def finish(self) -> None:
        """Join the tables of episodes into the first. A kill can only leave some episodes listed twice."""
        if later := self._episode_tables()[1:]:
            groups = (tables.placed(group, EPISODES_FOLDER, 0) for group in self._episodes())
            tables.write_table(self.data, _ALL_EPISODES, groups)
            self.data.delete(later)

    def _count(self, entries: Iterable[Entry]) -> None:
        self._contents = Contents(self.job.spec, self.head["features"], self.head["fps"], entries)
        self._cameras = self._contents.cameras

    def _is_ours(self, name: str) -> bool:
        text = self.data.read(name)
        if name == _INFO:
            return self._contents.has_had(text)
        with contextlib.suppress(ValueError):
            return text == json.dumps(json.loads(text)).encode()
        return False

    def _table_names(self, folder: str) -> list[str]:
        return [table_name(folder, number) for number in range(self._contents.tables)]

    def _episode_tables(self) -> list[str]:
        found = self.data.sizes(EPISODES_FOLDER)
        return [name for name in self._table_names(EPISODES_FOLDER) if name in found]

    def _episodes(self, columns: list[str] | None = None) -> Iterator[Any]:
        """The committed episodes, in groups, and each once although a kill has interrupted `finish`."""
        count = 0
        for name in self._episode_tables():
            for group in tables.read_groups(self.data, name, columns):
                if group["episode_index"][0].as_py() == count:
                    count += len(group)
                    yield group

    def _video_numbers(self, episodes: Any, row: int) -> tuple[int, int]:
        place = f"videos/{self._cameras[0]}"
        return episodes[f"{place}/chunk_index"][row].as_py(), episodes[f"{place}/file_index"][row].as_py()

    def _videos_are_in_order(self) -> bool:
        """Whether the videos follow the episodes. Only format 2 let episodes that ran at once share one."""
        columns = [f"videos/{camera}/{key}" for camera in self._cameras[:1] for key in _VIDEO_COLUMNS]
        groups = (it.select(columns).to_pydict() for it in self._episodes(["episode_index", *columns]))
        places = (place for group in groups for place in zip(*group.values(), strict=True))
        return all(earlier <= later for earlier, later in itertools.pairwise(places))

    def _convert_format_2(self) -> None:
        """Give the episodes LeRobot's columns. Their tables are joined first, since all must be alike."""
        self.finish()
        if self._cameras:
            self._videos.copy(self._video_numbers(next(self._episodes()), 0), (0, 0))
        groups = (group.drop_columns(["seed", "faulted"]) for group in self._episodes())
        groups = (tables.with_counter_stats(it, self._contents.tasks, self.head["fps"]) for it in groups)
        tables.write_table(self.data, _ALL_EPISODES, groups)

    def _rows_table(self, entries: Sequence[Entry], rows: list[Any], starts: Any) -> Any:
        columns = {
            name: tables.feature_column(np.concatenate([own[name] for own in rows])) for name in rows[0]
        }
        index, lengths = np.arange(starts[0], starts[-1]), np.diff(starts)
        frames = index - np.repeat(starts[:-1], lengths)
        tasks = [self._contents.tasks[self._contents.task_of(entry)] for entry in entries]
        counters = {
            "timestamp": (frames / self.head["fps"]).astype(np.float32),
            "frame_index": frames,
            "episode_index": np.repeat([entry.position or 0 for entry in entries], lengths),
            "index": index,
            "task_index": np.repeat(tasks, lengths),
        }
        return pa.table(columns | counters)

    def _episodes_table(self, entries: Sequence[Entry], payloads: list[Any], starts: Any, number: int) -> Any:
        lengths = np.diff(starts)
        columns = {
            "episode_index": [entry.position for entry in entries],
            "tasks": [[self._contents.task_of(entry)] for entry in entries],
            "length": lengths,
            "dataset_from_index": starts[:-1],
            "dataset_to_index": starts[1:],
        }
        for key, value in tables.numbers_of(number).items():
            for folder in ROWS_FOLDER, EPISODES_FOLDER:
                columns[f"{folder}/{key}"] = np.full(len(entries), value)
        for name in self._cameras:
            for at, key in enumerate(_VIDEO_COLUMNS):
                columns[f"videos/{name}/{key}"] = [places[name][at] for _, _, places in payloads]
        for name in filter(payloads[0][1].__contains__, self.head["features"]):
            stats = np.stack([stats[name] for _, stats, _ in payloads])
            columns |= tables.stats_columns(name, self._shaped(name, stats), lengths)
        return tables.with_counter_stats(pa.table(columns), self._contents.tasks, self.head["fps"])

    def _is_uncut(self, table: Any) -> Any:
        """For each row, whether its episode came to its end. Statistics leave the others out."""
        return ~np.isin(table["episode_index"].to_numpy(), self._contents.cut_short)

    def _measure_episodes(self, episodes: Any) -> None:
        whole, lengths = self._is_uncut(episodes), episodes["length"].to_numpy()
        for name, totals in self._totals.items():
            stats = np.stack([tables.as_array(episodes[f"stats/{name}/{key}"]) for key in NAMES], axis=1)
            totals.add_episodes(stats[whole], lengths[whole])

    def _measure_rows(self, rows: Any) -> None:
        whole, indices = self._is_uncut(rows), rows["index"].to_numpy()
        for name in rows.column_names:
            self._totals[name].add_rows(tables.as_array(rows[name])[whole], indices[whole])

    def _stats_of(self, name: str, totals: FeatureStats) -> dict[str, Any]:
        figures = {key: self._shaped(name, values).tolist() for key, values in totals.by_name().items()}
        return figures | {"count": [totals.count]}

    def _shaped(self, name: str, values: Any) -> Any:
        """Shape an image's statistics to broadcast over its height and width."""
        return values[..., None, None] if name in self._cameras else values
