"""Encodes an episode's frames as they come, so that none is kept."""

import tempfile
from fractions import Fraction
from typing import Any

import numpy as np


class Video:
    """H.264 in MP4, as browsers play it."""

    def __init__(self, rate: float) -> None:
        self._rate = Fraction(rate).limit_denominator(100)
        self._file: Any = None
        self._container: Any = None
        self._stream: Any = None

    def add(self, frame: Any) -> None:
        import av  # late, since few runners need it

        if frame.ndim == 2 or frame.shape[2] < 3:
            frame = np.dstack([np.atleast_3d(frame)[..., 0]] * 3)
        # The format halves each side for colour.
        frame = np.pad(frame[..., :3], ((0, frame.shape[0] % 2), (0, frame.shape[1] % 2), (0, 0)), "edge")
        if not self._container:
            # The file needs a name, because moving the index to the front opens it a second time.
            self._file = tempfile.NamedTemporaryFile(prefix="gymfleet-", suffix=".mp4")  # noqa: SIM115
            self._container = av.open(self._file.name, "w", options={"movflags": "faststart"})
            options = {"preset": "veryfast", "threads": "1"}
            self._stream = self._container.add_stream("libx264", self._rate, options)
            self._stream.height, self._stream.width = frame.shape[:2]
            self._stream.pix_fmt = "yuv420p"
        self._container.mux(self._stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))

    def finish(self) -> bytes | None:
        """Return the MP4 file, or None if no frame was added."""
        if not self._container:
            return None
        with self._file:
            with self._container:
                self._container.mux(self._stream.encode())
            return bytes(self._file.read())
