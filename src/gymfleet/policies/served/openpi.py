"""The protocol of openpi's policy server. It keeps no memory of an episode."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from gymfleet.policies.served.connection import Connection, array_from

_ARRAY, _SCALAR = b"__ndarray__", b"__npgeneric__"


class OpenPiConnection(Connection):
    """A request is one observation, and its reply has `actions`."""

    remembers = False
    instruction_key = "prompt"

    def infer(self, request: Mapping[str, Any]) -> dict[str, Any]:
        started = time.monotonic()
        self._send(request)
        reply = self._receive()
        match reply:
            case {"server_timing": {"infer_ms": float(milliseconds)}}:
                self.queued_seconds += max(0, time.monotonic() - started - milliseconds / 1000)
        return reply

    def _greet(self) -> None:
        self._receive()  # the server speaks first, with its metadata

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
