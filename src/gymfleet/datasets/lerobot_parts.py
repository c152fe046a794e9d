"""Episodes for a LeRobot dataset, as a worker encodes them.

It writes the videos. The rows go to the driver, since each needs its index in the whole dataset.
"""

import itertools
import secrets
import tempfile
from dataclasses import dataclass
from fractions import Fraction
from typing import IO, Any

import av
import numpy as np

from gymfleet.datasets.formats import Spaces, Warn
from gymfleet.datasets.lerobot_layout import ACTION, Camera, Layout
from gymfleet.datasets.lerobot_stats import of_histograms, of_rows
from gymfleet.episodes.batches import stack
from gymfleet.episodes.leaves import Keys, leaf_at, leaves, name_of
from gymfleet.episodes.recording import Recording
from gymfleet.episodes.success import success_flags
from gymfleet.wire.spaces import Space
from gymfleet.wire.values import encode

VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
FILES_A_CHUNK = 1000
# A trainer decodes single frames, so every second one is a key frame, as in LeRobot's own videos.
_X264 = {"preset": "veryfast", "tune": "zerolatency", "crf": "18", "g": "2", "bf": "0", "threads": "1"}
_STREAM_MEMORY = 2**19
# For the statistics, pixels are counted at about this many points along each side.
_SAMPLES_A_SIDE = 32
_RANDOM_PART = 10**6


class Frames:
    """One camera's frames in one episode, as a video of their own."""

    def __init__(self, camera: Camera, space: Space, fps: float) -> None:
        self._camera, self._space, self.count = camera, space, 0
        self.file = tempfile.SpooledTemporaryFile(_STREAM_MEMORY)  # noqa: SIM115
        self._video: Any = av.open(self.file, "w", format="mp4")
        self._stream = self._video.add_stream("libx264", Fraction(fps).limit_denominator(1000), _X264)
        self._stream.height, self._stream.width = camera.height, camera.width
        self._stream.pix_fmt = camera.pixel_format
        self.histograms = np.zeros((3, 256), np.int64)

    def add(self, value: Any) -> None:
        frame = self._as_rgb(stack(self._space, [value], name_of("observation", self._camera.keys))[0])
        rows, columns = (max(1, side // _SAMPLES_A_SIDE) for side in frame.shape[:2])
        for channel, histogram in enumerate(self.histograms):
            histogram += np.bincount(frame[::rows, ::columns, channel].ravel(), minlength=256)
        self._video.mux(self._stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        self.count += 1

    def finish(self) -> None:
        if not self.count:
            self.add(np.zeros(self._space.shape or (), self._space.dtype))
        with self._video:
            self._video.mux(self._stream.encode())
        self.file.seek(0)

    def _as_rgb(self, frame: Any) -> Any:
        camera = self._camera
        frame = frame[..., None] if camera.channels is None else np.moveaxis(frame, camera.channels, 2)
        if frame.dtype != np.uint8 or camera.white != 255:
            frame = np.rint(np.clip(frame * (255 / camera.white), 0, 255)).astype(np.uint8)
        return np.ascontiguousarray(frame if frame.shape[2] == 3 else frame.repeat(3, axis=2))


class _JoinedVideo:
    """The videos of several episodes, end to end. Nothing is encoded again."""

    def __init__(self, fps: float) -> None:
        self.file, self.frames = tempfile.TemporaryFile(), 0  # noqa: SIM115
        self._video: Any = av.open(self.file, "w", format="mp4")
        self._frame_time = 1 / Fraction(fps).limit_denominator(1000)
        self._stream: Any = None

    def add(self, frames: Frames) -> list[float]:
        """Returns when they begin and end."""
        start = self.frames
        with frames.file, av.open(frames.file, "r", format="mp4") as video:
            source = video.streams.video[0]
            self._stream = self._stream or self._video.add_stream_from_template(source)
            for packet in (packet for packet in video.demux(source) if packet.size):
                packet.pts = packet.dts = self.frames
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
    """An episode of T steps has T rows: its last observation is not kept."""

    layout: Layout

    def streams(self, spaces: Spaces) -> dict[Keys, Frames]:
        found, fps = dict(leaves(spaces[0])), self.layout.fps
        return {it.keys: Frames(it, found[it.keys], fps) for it in self.layout.cameras.values()}

    def has_streams(self, spaces: Spaces) -> bool:
        return bool(self.layout.cameras)

    def new_part(self, first: int, spaces: Spaces) -> "LerobotPart":
        return LerobotPart(self.layout, first, spaces)


class LerobotPart:
    """A video for each camera. An entry's payload has its rows, its statistics, and its place in those."""

    def __init__(self, layout: Layout, first: int, spaces: Spaces) -> None:
        self._layout, self._observed, self._moves = layout, dict(leaves(spaces[0])), dict(leaves(spaces[1]))
        self._videos = {name: _JoinedVideo(layout.fps) for name in layout.cameras}
        # The format numbers its files, and another try of the same episode must not get the same number.
        self._numbers = {
            "chunk_index": first // FILES_A_CHUNK,
            "file_index": first * _RANDOM_PART + secrets.randbelow(_RANDOM_PART),
        }
        self._payload_bytes = 0

    @property
    def size(self) -> int:
        return self._payload_bytes + sum(video.file.tell() for video in self._videos.values())

    def add(self, episode: Recording, warn: Warn) -> tuple[None, bytes]:
        rows = self._rows(episode)
        stats, videos = {name: of_rows(column) for name, column in rows.items()}, {}
        for name, camera in self._layout.cameras.items():
            frames = episode.streams[camera.keys]
            frames.finish()
            stats[name] = of_histograms(frames.histograms)
            videos[name] = [*self._numbers.values(), *self._videos[name].add(frames)]
        payload = encode([rows, stats, videos])
        self._payload_bytes += len(payload)
        return None, payload

    def finish(self) -> dict[str, IO[bytes]]:
        return {
            VIDEO_PATH.format(video_key=name, **self._numbers): it.finish()
            for name, it in self._videos.items()
        }

    def _rows(self, episode: Recording) -> dict[str, Any]:
        """The format has no episode without a row, so one whose first step faulted gets a row of zeros."""
        steps = len(episode.rewards)
        observations, last = episode.observations[:steps], np.arange(steps) == steps - 1
        rows = {
            name: _joined(
                observations, {keys: self._observed[keys] for keys in own}, "observation", "float32"
            )
            for name, own in self._layout.joined.items()
        }
        rows[ACTION] = _joined(episode.actions, self._moves, "action", self._layout.action_dtype)
        outcomes = {
            "next.reward": np.array(episode.rewards, np.float32),
            "next.done": last,
            "next.truncated": last & episode.truncated,
            "next.success": np.array(
                success_flags(itertools.islice(episode.infos, 1, None), episode.success_rule), bool
            ),
        }
        rows |= {name: column[:, None] for name, column in outcomes.items()}
        ends = ("next.done", "next.truncated")
        return (
            rows
            if steps
            else {name: np.full((1, it.shape[1]), name in ends, it.dtype) for name, it in rows.items()}
        )


def _joined(values: list[Any], own: dict[Keys, Space], role: str, dtype: str) -> Any:
    batches = (
        stack(leaf, [leaf_at(it, keys) for it in values], name_of(role, keys)) for keys, leaf in own.items()
    )
    flat = [batch.reshape(len(values), int(np.prod(batch.shape[1:]))) for batch in batches]
    return np.concatenate(flat, axis=1, dtype=dtype, casting="unsafe")
