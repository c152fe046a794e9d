"""The protocol of openpi's policy server. It knows nothing of episodes."""

import contextlib
import threading
import time
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from gymfleet.episodes.recording import Recording
from gymfleet.policies.served.connection import CallFailed, OutOfStep, array_from
from gymfleet.policies.served.requests import frames_and_state, is_on_the_arm
from gymfleet.policies.served.websocket import WebsocketConnection

_ARRAY, _SCALAR = b"__ndarray__", b"__npgeneric__"
_SIDE = 224


class OpenPiConnection(WebsocketConnection):
    """A request is one observation, and its reply has `actions`. Nothing says which request it answers."""

    remembers = False
    chunks: ClassVar = {"libero": 5, "aloha": 10}
    instruction_key = "prompt"
    _last_reply: bytes | str = b""
    _pong: threading.Event | None = None

    def infer(self, request: Mapping[str, Any]) -> dict[str, Any]:
        started = time.monotonic()
        self._drop_repeats()
        self._send(request)
        data = self._receive()
        reply = self._map_in(data)
        is_stamped = False
        match reply:
            case {"server_timing": {"infer_ms": float(milliseconds)}}:
                # Two calls may well give the same actions, but hardly take the same nanoseconds.
                is_stamped = milliseconds != round(milliseconds, 3)
                self.queued_seconds += max(0, time.monotonic() - started - milliseconds / 1000)
        if is_stamped and data == self._last_reply:
            raise CallFailed("sent one reply twice")
        self._last_reply, self._pong = data, None
        # A pong comes after whatever else the server has sent. It costs a round trip, which a stamp saves.
        if not is_stamped:
            with contextlib.suppress(CallFailed), self._explained():  # the next call finds that out
                # Without data of its own, a ping would draw from the generator that an adapter uses.
                self._pong = self._websocket.ping(b"next", ack_on_close=True)
        return reply

    def _benchmark_request(self, episode: Recording) -> dict[str, Any]:
        """What openpi's examples `aloha_sim` and `libero` send. Other benchmarks get the keys of LIBERO."""
        frames, state = frames_and_state(episode.observations[-1])
        images: dict[str, Any] = {}
        for camera, frame in frames.items():
            key = "observation/wrist_image" if is_on_the_arm(camera) else "observation/image"
            if key not in images:
                images[key] = _padded(frame)
        if self.benchmark == "aloha":  # its checkpoint has a prompt of its own, which ours would replace
            cameras = dict(zip(["cam_high"], (it.transpose(2, 0, 1) for it in images.values()), strict=False))
            return {"state": state, "images": cameras}
        return images | {"observation/state": state} | self._instruction(episode)

    def _drop_repeats(self) -> None:
        """Reads what has come since the last reply, which would be taken for the next."""
        with self._explained():
            if self._pong and not self._pong.wait(self.server.timeout_seconds):
                raise TimeoutError
            with contextlib.suppress(TimeoutError):
                while self._websocket.recv(0) == self._last_reply:
                    pass
                raise OutOfStep("sent two different replies to one request")

    def _greet(self) -> None:
        self._note_greeting(self._map_in(self._receive()))  # the server speaks first, with its metadata

    def _encode(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind in "VOc":
            raise TypeError(f"it holds a {type(value).__name__}, and only plain data and arrays can be sent")
        if isinstance(value, np.generic):
            return {_SCALAR: True, b"data": value.item(), b"dtype": value.dtype.str}
        return {_ARRAY: True, b"data": value.tobytes(), b"dtype": value.dtype.str, b"shape": value.shape}

    def _decode(self, fields: dict[Any, Any]) -> Any:
        if _ARRAY in fields:
            return array_from(fields[b"data"], fields[b"dtype"], fields[b"shape"])
        return np.array(fields[b"data"], fields[b"dtype"])[()] if _SCALAR in fields else fields


def _padded(frame: Any) -> Any:
    """The frame in the middle of a black square. Pillow's own `pad` rounds otherwise than openpi does."""
    shrinking = max(frame.shape[:2]) / _SIDE
    height, width = (int(length / shrinking) for length in frame.shape[:2])
    top, left = (_SIDE - height) // 2, (_SIDE - width) // 2
    square = np.zeros((_SIDE, _SIDE, 3), np.uint8)
    resized = Image.fromarray(frame).resize((width, height), Image.Resampling.BILINEAR)
    square[top : top + height, left : left + width] = np.asarray(resized)
    return square
