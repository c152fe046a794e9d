"""The protocol of openpi's policy server. It knows nothing of episodes."""

import contextlib
import threading
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from gymfleet.policies.served.connection import CallFailed, Connection, OutOfStep, array_from

_ARRAY, _SCALAR = b"__ndarray__", b"__npgeneric__"


class OpenPiConnection(Connection):
    """A request is one observation, and its reply has `actions`. Nothing says which request it answers."""

    remembers = False
    instruction_key = "prompt"
    _last_reply: bytes | str = b""
    _pong: threading.Event | None = None

    def infer(self, request: Mapping[str, Any]) -> dict[str, Any]:
        started = time.monotonic()
        self._drop_repeats()
        self._send(request)
        data = self._receive()
        reply = self._unpacked(data)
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
        self._note_greeting(self._unpacked(self._receive()))  # the server speaks first, with its metadata

    def _encode(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind in "VOc":
            raise TypeError(f"it holds a {type(value).__name__}, and only plain data and arrays can be sent")
        if isinstance(value, np.generic):
            return {_SCALAR: True, b"dtype": value.dtype.str, b"data": value.item()}
        return {_ARRAY: True, b"dtype": value.dtype.str, b"shape": value.shape, b"data": value.tobytes()}

    def _decode(self, fields: dict[Any, Any]) -> Any:
        if _ARRAY in fields:
            return array_from(fields[b"data"], fields[b"dtype"], fields[b"shape"])
        return np.array(fields[b"data"], fields[b"dtype"])[()] if _SCALAR in fields else fields
