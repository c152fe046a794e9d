"""The protocol of vla-eval's model server. It remembers one episode for each connection."""

import io
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from gymfleet.episodes.recording import Recording
from gymfleet.episodes.score import has_succeeded
from gymfleet.errors import PolicyError
from gymfleet.policies.served.connection import CallFailed, Connection, array_from, error_reply

_VERSION = 1
_ARRAY, _IMAGE = "__ndarray__", "__image__"


class VlaEvalConnection(Connection):
    """Frames go as plain arrays, which costs less than the PNG that vla-eval's own runner makes."""

    remembers = True
    instruction_key = "task_description"
    _sequence = 0

    def begin(self, episode: Recording) -> None:
        name = episode.task or episode.instruction or ""
        self._post(
            "episode_start", {"task": {"name": name, "episode_idx": episode.index, "seed": episode.seed}}
        )

    def infer(self, request: Mapping[str, Any]) -> dict[str, Any]:
        self._post("observation", request)
        match self._receive():
            case {"type": "action", "payload": dict(reply), "seq": self._sequence}:
                return reply
            case {"type": "action", "payload": dict()}:
                raise CallFailed(
                    "sent an action for an earlier observation; turn its continuous inference off"
                )
            case {"type": "error", "payload": {"error": cause}}:
                raise error_reply(str(cause))
            case other:
                raise CallFailed(f"sent {other!r:.200} instead of an action")

    def end(self, episode: Recording) -> None:
        metrics = {"success": has_succeeded(episode)}
        self._post("episode_end", {"metrics": metrics, "steps": episode.start + len(episode.rewards)})

    def _greet(self) -> None:
        self._post("hello", {"protocol_version": _VERSION, "harness_version": "gymfleet"})
        match self._receive():
            case {"type": "hello", "payload": {"protocol_version": version}} if version != _VERSION:
                raise PolicyError(
                    f"{self.server.name} speaks version {version!r:.20}, and gymfleet {_VERSION}"
                )
            case {"type": "hello"}:
                pass
            case _:
                raise PolicyError(
                    f"{self.server.name} does not greet as vla-eval does; check server.protocol"
                )

    def _post(self, kind: str, payload: Mapping[str, Any]) -> None:
        self._sequence += 1
        self._send({"type": kind, "payload": payload, "seq": self._sequence, "timestamp": time.time()})

    def _encode(self, value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
            raise TypeError(f"it holds a {type(value).__name__}, and only plain data and numbers can be sent")
        return {_ARRAY: True, "dtype": value.dtype.str, "shape": value.shape, "data": value.tobytes()}

    def _decode(self, fields: dict[Any, Any]) -> Any:
        if _IMAGE in fields and fields["format"] != "raw":
            return np.array(Image.open(io.BytesIO(fields["data"])))
        is_array = _ARRAY in fields or _IMAGE in fields
        return array_from(fields["data"], fields["dtype"], fields["shape"]) if is_array else fields
