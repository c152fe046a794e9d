"""What a LeRobot dataset holds according to its ledger, and the info.json that says so."""

import bisect
import json
from array import array
from collections.abc import Iterable
from typing import Any

from gymfleet.runs.datasets.entries import Entry
from gymfleet.runs.datasets.lerobot.parts import ENCODER_INFO, FILES_A_CHUNK, VIDEO_PATH
from gymfleet.runs.datasets.lerobot.tables import ROWS_FOLDER, TABLE_PATH
from gymfleet.spec.model import Spec
from gymfleet.spec.output import Lerobot


class Contents:
    """Counts rows, tasks and tables. An entry's `at` is the number of its tables."""

    def __init__(self, spec: Spec, features: dict[str, Any], fps: float, entries: Iterable[Entry]) -> None:
        self._spec, self._features, self._fps = spec, features, fps
        self.cameras = [name for name, feature in features.items() if feature["dtype"] == "video"]
        self.tables = 0
        self.tasks: dict[str, int] = {}
        """The number of each task's text."""
        self._first_episodes_of_tasks: list[int] = []
        self.starts = array("q", [0])
        """The first row of each episode, and then the number of rows."""
        self.cut_short: list[int] = []
        """The episodes that format 2 kept although they were cut short. Each has at least one row."""
        for entry in entries:
            self.add(entry)

    @property
    def episodes(self) -> int:
        return len(self.starts) - 1

    def add(self, entry: Entry) -> None:
        text = self.task_of(entry)
        if text not in self.tasks:
            self.tasks[text] = len(self.tasks)
            self._first_episodes_of_tasks.append(self.episodes)
        if entry.score.fault:
            self.cut_short.append(self.episodes)
        self.starts.append(self.starts[-1] + max(1, entry.score.length))
        self.tables = entry.at + 1

    def task_of(self, entry: Entry) -> str:
        text = entry.instruction or entry.score.task or self._spec.env.label
        return text.encode(errors="backslashreplace").decode()

    def info(self) -> bytes:
        return self._info(self.episodes, ENCODER_INFO)

    def has_had(self, info: bytes) -> bool:
        """Whether gymfleet wrote this very info.json. After a kill it may be a commit behind the ledger."""
        try:
            episodes = json.loads(info)["total_episodes"]
            # Format 2 has no settings of the encoder.
            return info in (self._info(episodes, ENCODER_INFO), self._info(episodes, {}))
        except (ValueError, LookupError, TypeError):
            return False

    def _info(self, episodes: int, encoder: dict[str, Any]) -> bytes:
        features = dict(self._features)
        for name in self.cameras:
            features[name] = features[name] | {"info": features[name]["info"] | encoder}
        info = {
            "codebase_version": "v3.0",
            "robot_type": (self._spec.results.lerobot or Lerobot()).robot_type,
            "total_episodes": episodes,
            "total_frames": self.starts[episodes],
            "total_tasks": bisect.bisect_left(self._first_episodes_of_tasks, episodes),
            "chunks_size": FILES_A_CHUNK,
            "data_files_size_in_mb": 100,
            "video_files_size_in_mb": 200,
            "fps": self._fps,
            "splits": {"train": f"0:{episodes}"},
            "data_path": f"{ROWS_FOLDER}/{TABLE_PATH}",
            "video_path": VIDEO_PATH if self.cameras else None,
            "features": features,
        }
        return json.dumps(info, indent=2).encode()
