"""Episodes for a LeRobot dataset, as a worker encodes them.

The worker writes the videos. The rows go to the driver, since each needs its index in the whole dataset.
"""

import functools
import io
import secrets
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import av
import numpy as np

from gymfleet.episodes.batches import stack
from gymfleet.episodes.leaves import Keys, leaf_at, leaves, name_of
from gymfleet.episodes.lerobot_features import Camera
from gymfleet.episodes.recording import Recording
from gymfleet.episodes.success import success_flags
from gymfleet.runs.datasets.formats import Shares, Spaces, Warn
from gymfleet.runs.datasets.lerobot.layout import ACTION, Layout
from gymfleet.runs.datasets.lerobot.stats import of_histograms, of_rows
from gymfleet.wire.spaces import Space
from gymfleet.wire.values import encode

VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
FILES_A_CHUNK = 1000
# A trainer decodes single frames, so every second one is a key frame, as in LeRobot's own videos.
_X264 = {"preset": "veryfast", "tune": "zerolatency", "crf": "18", "g": "2", "bf": "0", "threads": "1"}
ENCODER_INFO = {
    "video.g": int(_X264["g"]),
    "video.crf": int(_X264["crf"]),
    "video.preset": _X264["preset"],
    "video.fast_decode": 0,
    "video.video_backend": "pyav",
    "video.extra_options": {},
}
"""The settings with which LeRobot encodes a video again when it trims one."""
_STREAM_MEMORY = 2**19
# For the statistics, pixels are counted at about this many points along each side.
_SAMPLES_A_SIDE = 32
_RANDOM_PART = 10**6


def video_path(camera: str, numbers: tuple[int, int]) -> str:
    return VIDEO_PATH.format(video_key=camera, chunk_index=numbers[0], file_index=numbers[1])


def cut(path: Path, start: float, end: float) -> bytes:
    """One episode's seconds of a video. It begins with a key frame, so nothing is encoded again."""
    file = io.BytesIO()
    with av.open(str(path)) as video, av.open(file, "w", format="mp4") as clip:
        source: Any = video.streams.video[0]
        stream = clip.add_stream_from_template(source)
        first, last = (round(seconds / source.time_base) for seconds in (start, end))
        packets: Iterator[Any] = video.demux(source)
        for packet in (packet for packet in packets if packet.size and first <= packet.pts < last):
            packet.pts = packet.dts = packet.pts - first
            packet.stream = stream
            clip.mux(packet)
    return file.getvalue()


class Frames:
    """One camera's frames in one episode, as a video of their own."""

    def __init__(self, camera: Camera, space: Space, fps: float) -> None:
        self._camera, self._space = camera, space
        self.count = 0
        self.file = tempfile.SpooledTemporaryFile(_STREAM_MEMORY)  # noqa: SIM115
        self._video: Any = av.open(self.file, "w", format="mp4")
        self._stream = self._video.add_stream("libx264", Fraction(fps).limit_denominator(1000), _X264)
        self._stream.height, self._stream.width = camera.height, camera.width
        self._stream.pix_fmt = camera.pixel_format
        self.histograms = np.zeros((3, 256), np.int64)

    def add(self, value: Any) -> None:
        frame = self._camera.as_rgb(stack(self._space, [value], name_of("observation", self._camera.keys))[0])
        rows, columns = (max(1, side // _SAMPLES_A_SIDE) for side in frame.shape[:2])
        for channel, histogram in enumerate(self.histograms):
            histogram += np.bincount(frame[::rows, ::columns, channel].ravel(), minlength=256)
        self._video.mux(self._stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        self.count += 1

    def finish(self) -> None:
        with self._video:
            self._video.mux(self._stream.encode())
        del self._video, self._stream  # an encoder holds megabytes, and a part keeps many of these


class _JoinedVideo:
    """The videos of several episodes, end to end. Nothing is encoded again."""

    def __init__(self, fps: float, decode_lead: int) -> None:
        self._decode_lead = decode_lead
        self.frames = 0
        self.file = tempfile.SpooledTemporaryFile(_STREAM_MEMORY)  # noqa: SIM115
        self._video: Any = av.open(self.file, "w", format="mp4")
        self._frame_time = 1 / Fraction(fps).limit_denominator(1000)
        self._stream: Any = None

    def add(self, frames: Frames) -> list[float]:
        """Append an episode's frames, and return the seconds at which they begin and end."""
        start = self.frames
        frames.file.seek(0)
        with frames.file, av.open(frames.file, "r", format="mp4") as video:
            source = video.streams.video[0]
            self._stream = self._stream or self._video.add_stream_from_template(source)
            for packet in (packet for packet in video.demux(source) if packet.size):
                packet.pts, packet.dts = self.frames, self.frames - self._decode_lead
                packet.time_base, packet.duration, packet.stream = self._frame_time, 1, self._stream
                self._video.mux(packet)
                self.frames += 1
        assert self.frames - start == frames.count
        return [float(start * self._frame_time), float(self.frames * self._frame_time)]

    def finish(self) -> IO[bytes]:
        self._video.close()
        return self.file


@dataclass(frozen=True)
class LerobotEncoder:
    """Encodes an episode of T steps as T rows, so its last observation is not kept."""

    layout: Layout
    # How many frames before it is shown a frame is decoded.
    decode_lead: int

    def stream_makers(self, observation_space: Space) -> dict[Keys, Callable[[], Frames]]:
        found, fps = dict(leaves(observation_space)), self.layout.fps
        return {
            it.keys: functools.partial(Frames, it, found[it.keys], fps) for it in self.layout.cameras.values()
        }

    def new_part(self, first: int) -> "LerobotPart":
        return LerobotPart(self.layout, self.decode_lead)


class LerobotPart:
    """Episodes for LeRobot. An entry's payload has its rows, its statistics, and its places in the videos.

    Episodes share a video only if no other can come between them, for the reason that `VideoOrder` gives.
    """

    def __init__(self, layout: Layout, decode_lead: int) -> None:
        self._layout, self._decode_lead = layout, decode_lead
        # By attempt: the rows, the statistics, and each camera's frames.
        self._episodes: dict[int, tuple[dict[str, Any], dict[str, Any], dict[str, Frames]]] = {}
        self.size = 0

    def add(self, episode: Recording, spaces: Spaces, likely_position: int, warn: Warn) -> None:
        rows = self._rows(episode, spaces)
        stats = {name: of_rows(column) for name, column in rows.items()}
        filmed = {name: episode.streams[camera.keys] for name, camera in self._layout.cameras.items()}
        for name, frames in filmed.items():
            frames.finish()
            stats[name] = of_histograms(frames.histograms)
            self.size += frames.file.seek(0, 2)
        self.size += sum(array.nbytes for array in (*rows.values(), *stats.values()))
        self._episodes[episode.index] = rows, stats, filmed

    def finish(self, ended: Collection[int]) -> tuple[dict[str, IO[bytes]], Shares]:
        files: dict[str, IO[bytes]] = {}
        shares: Shares = {}
        for attempts in _unbroken_runs(self._episodes, ended):
            # Another try of the same attempt must not get the same number, and the driver gives out 0.
            chunk = attempts[0] // FILES_A_CHUNK
            number = (attempts[0] + 1) * _RANDOM_PART + secrets.randbelow(_RANDOM_PART)
            videos = {
                name: _JoinedVideo(self._layout.fps, self._decode_lead) for name in self._layout.cameras
            }
            paths = [video_path(name, (chunk, number)) for name in videos]
            for attempt in attempts:
                rows, stats, filmed = self._episodes[attempt]
                places = {name: [chunk, number, *videos[name].add(it)] for name, it in filmed.items()}
                shares[attempt] = paths, encode([rows, stats, places])
            files |= {path: video.finish() for path, video in zip(paths, videos.values(), strict=True)}
        return files, shares

    def _rows(self, episode: Recording, spaces: Spaces) -> dict[str, Any]:
        observed, moves = (dict(leaves(space)) for space in spaces)
        steps = len(episode.rewards)
        last = np.arange(steps) == steps - 1
        rows = {}
        for name, joined in self._layout.joined.items():
            own = {keys: observed[keys] for keys in joined}
            rows[name] = _joined(episode.observations[:steps], own, "observation", "float32")
        rows[ACTION] = _joined(episode.actions, moves, "action", self._layout.action_dtype)
        outcomes = {
            "next.reward": np.array(episode.rewards, np.float32),
            "next.done": last,
            "next.truncated": last & episode.truncated,
            "next.success": np.array(success_flags(episode.infos[1:], episode.success_rule), bool),
        }
        return rows | {name: column[:, None] for name, column in outcomes.items()}


def _unbroken_runs(attempts: Iterable[int], ended: Collection[int]) -> list[list[int]]:
    """The attempts in order, split wherever one that has not ended here lies between two."""
    runs: list[list[int]] = []
    for attempt in sorted(attempts):
        if runs and all(between in ended for between in range(runs[-1][-1] + 1, attempt)):
            runs[-1].append(attempt)
        else:
            runs.append([attempt])
    return runs


def _joined(values: list[Any], own: dict[Keys, Space], role: str, dtype: str) -> Any:
    batches = (
        stack(leaf, [leaf_at(it, keys) for it in values], name_of(role, keys)) for keys, leaf in own.items()
    )
    flat = [batch.reshape(len(values), int(np.prod(batch.shape[1:]))) for batch in batches]
    return np.concatenate(flat, axis=1, dtype=dtype, casting="unsafe")
