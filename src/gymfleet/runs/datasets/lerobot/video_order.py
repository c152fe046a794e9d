"""Keeps a LeRobot dataset's videos in the order of its episodes."""

from collections.abc import Mapping, Sequence
from typing import Any

from gymfleet.runs.datasets.lerobot.parts import video_path
from gymfleet.storage.store import Store

Numbers = tuple[int, int]
"""A video's chunk and file. All cameras of an episode have the same."""


class VideoOrder:
    """LeRobot merges videos by their numbers, and its trimming assumes that the episodes are then in order.

    Otherwise they get each other's frames. Workers number videos by attempt, so only two kinds need a copy:
    the first, since LeRobot needs a number 0, and those of successes that a resume adds after later attempts.
    """

    def __init__(self, data: Store, cameras: Sequence[str]) -> None:
        self._data, self._cameras = data, cameras
        self.latest: Numbers | None = None
        """The numbers of the last episode's video."""
        # Where that episode was in its worker's video.
        self._source: Numbers | None = None
        self._end = 0.0

    def place(self, places: Mapping[str, list[Any]]) -> list[str]:
        """Correct the numbers in the next episode's places, and return the names of its videos."""
        if not places:
            return []
        chunk, file, start, end = places[self._cameras[0]]
        source = chunk, file
        if self.latest and source == self._source and start >= self._end:
            numbers = self.latest
        elif self.latest and source > self.latest:
            numbers = source
        else:
            numbers = (self.latest[0], self.latest[1] + 1) if self.latest else (0, 0)
            self.copy(source, numbers)
        self.latest, self._source, self._end = numbers, source, end
        for place in places.values():
            place[:2] = numbers
        return [video_path(camera, numbers) for camera in self._cameras]

    def copy(self, source: Numbers, target: Numbers) -> None:
        for camera in self._cameras:
            with self._data.local_copy(video_path(camera, source)) as path, path.open("rb") as file:
                self._data.require_room(path.stat().st_size)
                self._data.copy_in(video_path(camera, target), file)
