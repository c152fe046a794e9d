"""Writes TensorBoard's event files, with steps that only rise however the points arrive.

TensorBoard takes a lower step for a restart, and forgets what came after it. So an update keeps the files
that are still right, and writes all later points again into one new file. No file ever grows, since a bucket
cannot append. A file's name says which points it has, so a resumed run needs no other record.
"""

import functools
import hashlib
import io
import itertools
import json
import math
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensorboardX import RecordWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from gymfleet.runs.evaluate.loggers.points import Point
from gymfleet.runs.evaluate.paths import file_name
from gymfleet.storage.store import Store

FOLDER = "tensorboard"
# TensorBoard reads files in the order of their names. A name has its number, a count of points and a digest.
_FILE = re.compile(r"events\.out\.tfevents\.(\d{10})\.(\d+)\.([0-9a-f]+)")
_GIF_SIDE, _GIF_FRAMES, _GIF_RATE = 256, 120, 25


class TensorBoard:
    """Each curve is one of TensorBoard's runs."""

    def __init__(self, output: Store, scratch: Path) -> None:
        self._output, self._scratch = output, scratch
        self._shown: dict[str, list[Point]] = {}

    def show(self, points: Sequence[Point]) -> None:
        for curve, group in itertools.groupby(points, lambda point: point.curve):
            own = list(group)
            if own != self._shown.get(curve):
                self._update(self._output.inside(f"{FOLDER}/{file_name(curve)}"), own)
                self._shown[curve] = own

    def finish(self) -> None:
        """`show` has written everything."""

    def close(self) -> None:
        """Nothing stays open."""

    def _update(self, run: Store, points: list[Point]) -> None:
        sizes = run.sizes()
        files = list(filter(None, map(_FILE.fullmatch, sorted(sizes))))
        stale = [file for file in files if sizes[file[0]]]
        while stale and stale[0][3] == _digest(points[: int(stale[0][2])]):
            points = points[int(stale.pop(0)[2]) :]
        if points:
            number = int(files[-1][1]) + 1 if files else 0
            with run.writing(f"events.out.tfevents.{number:010}.{len(points)}.{_digest(points)}") as file:
                for part in self._start(points[0].step), *map(self._records, points):
                    with part.open("rb") as records:
                        shutil.copyfileobj(records, file)
        for old in stale:
            # Emptied, since a running TensorBoard may wait for ever at a file that has gone.
            run.write(old[0], b"")

    def _start(self, step: int) -> Path:
        """The events that make a reader forget what it has of this step and later ones."""
        event = functools.partial(Event, wall_time=time.time())
        restart = event(step=step, session_log=SessionLog(status=SessionLog.START))
        return _write(self._scratch / "start", [event(file_version="brain.Event:2"), restart])

    def _records(self, point: Point) -> Path:
        """The point's events, which are encoded only once."""
        path = self._scratch / _digest([point])
        if not path.exists():
            summary = Summary(value=list(self._values(point)))
            _write(path, [Event(wall_time=time.time(), step=point.step, summary=summary)])
        return path

    def _values(self, point: Point) -> Iterator[Summary.Value]:
        for tag, value in point.scalars.items():
            yield Summary.Value(tag=tag, simple_value=value)
        for tag, video in point.videos.items():
            yield Summary.Value(tag=tag, image=_animation(self._output.read(video)))


def _write(path: Path, events: Sequence[Event]) -> Path:
    draft = path.with_name("draft")
    writer = RecordWriter(str(draft))
    for event in events:
        writer.write(event.SerializeToString())
    writer.close()
    return draft.replace(path)


def _digest(points: Sequence[Point]) -> str:
    return hashlib.sha256(json.dumps(points, sort_keys=True).encode()).hexdigest()[:16]


def _animation(video: bytes) -> Summary.Image:
    """TensorBoard plays only GIFs. Those are large, so this one is shrunk, and skips frames."""
    import av  # late, since few runs have videos

    with av.open(io.BytesIO(video), "r") as container:
        stream = container.streams.video[0]
        rate = float(stream.average_rate or _GIF_RATE)
        every = math.ceil(max(stream.frames / _GIF_FRAMES, rate / _GIF_RATE))
        images = []
        for frame in itertools.islice(container.decode(stream), 0, None, every):
            images.append(frame.to_image())  # type: ignore[no-untyped-call]
            images[-1].thumbnail((_GIF_SIDE, _GIF_SIDE))
    gif, (first, *others) = io.BytesIO(), images
    first.save(gif, "GIF", save_all=True, append_images=others, duration=1000 * every / rate, loop=0)
    return Summary.Image(
        height=first.height, width=first.width, colorspace=3, encoded_image_string=gif.getvalue()
    )
