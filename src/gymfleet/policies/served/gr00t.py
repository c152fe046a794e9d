"""The protocol of NVIDIA's GR00T server, N1.6 and later: ZeroMQ's request and reply, in msgpack."""

import functools
import io
import socket
import uuid
import weakref
from collections.abc import Mapping
from typing import Any, ClassVar
from urllib.parse import urlsplit

import numpy as np
import zmq

from gymfleet.episodes.recording import Recording
from gymfleet.errors import PolicyError
from gymfleet.policies.served.connection import DIAL_SECONDS, CallFailed, Connection, ErrorReply, array_from
from gymfleet.policies.served.gr00t_requests import Modalities, flattened
from gymfleet.policies.served.requests import contents
from gymfleet.spec import names

# N1.6 sends an array as a .npy file, and later versions as msgpack-numpy does.
_NPY, _CONFIG_OF_NPY_SERVER = "__ndarray_class__", "__ModalityConfig_class__"
# The answers to a greeting in msgpack from a server that reads only torch's pickles.
_OF_PICKLING_SERVER = (b"ERROR", b"PK\x03\x04")


class Gr00tConnection(Connection):
    """A request is a batch of one observation, and its reply has a chunk for each part of the action."""

    remembers = False
    chunks: ClassVar = {"libero": 8}
    _sends_npy = False
    # Whether the server has `--use-sim-policy-wrapper`, which only the keys of a reply show.
    _is_flat: bool | None = None

    def begin(self, episode: Recording) -> None:
        if self.server.one_at_a_time:
            self._call("reset", {"options": None})

    def request_for(self, episode: Recording) -> dict[str, Any]:
        nested = self._modalities.observation_for(episode)
        if self._is_flat is None:  # either kind of server ignores the other's keys
            return nested | flattened(nested)
        return flattened(nested) if self._is_flat else nested

    def actions_of(self, reply: Mapping[str, Any]) -> Any:
        self._is_flat = all(str(key).startswith("action.") for key in reply)
        return self._modalities.chunk_of({str(key).removeprefix("action."): reply[key] for key in reply})

    def infer(self, request: Mapping[str, Any]) -> dict[str, Any]:
        match self._call("get_action", {"observation": request, "options": None}):
            case [dict(actions), _]:
                return actions
            case other:
                raise CallFailed(f"sent {contents(other)} instead of actions and their info")

    def _open(self) -> None:
        place = urlsplit(self.server.url)
        # ZeroMQ connects in the background, and never says why it cannot.
        with socket.create_connection((place.hostname, place.port or 0), DIAL_SECONDS) as trial:
            address = trial.getpeername()[0]
        self._socket = line = self._closing.enter_context(_context().socket(zmq.REQ))
        line.linger, line.ipv6 = 0, ":" in address
        line.reconnect_ivl = -1  # a server that has restarted would never answer the last request
        losses = zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED
        monitor = line.get_monitor_socket(losses, f"inproc://{uuid.uuid4()}")
        self._losses = self._closing.enter_context(monitor)
        # An event for a monitor that has closed would block all sockets, so the order of closing matters.
        self._closing.callback(line.disable_monitor)
        weakref.finalize(self, self._closing.close)
        line.connect(f"tcp://{names.url_host(address)}:{place.port}")

    def _greet(self) -> None:
        match config := self._call("get_modality_config"):
            case dict() if modalities := Modalities.of(config, self.server.name, self.benchmark):
                self._modalities = modalities
            case _:
                raise self._too_old()
        self._sends_npy = any(_CONFIG_OF_NPY_SERVER in part for part in config.values())
        self._note_greeting(config)

    def _call(self, endpoint: str, data: Mapping[str, Any] | None = None) -> Any:
        request = {"endpoint": endpoint, "data": data, "api_token": self.server.key}
        answer = self._exchange(self._packed({key: part for key, part in request.items() if part}))
        if answer.startswith(_OF_PICKLING_SERVER):
            raise self._too_old()
        match reply := self._unpacked(answer):
            case {"error": str(cause)} if cause.startswith("Unauthorized: Invalid API token"):
                raise self._key_refused("invalid API token")
            case {"error": cause}:
                raise ErrorReply(str(cause))
        return reply

    def _exchange(self, data: bytes) -> bytes:
        try:
            self._socket.send(data, zmq.NOBLOCK)
            ready, _, _ = zmq.select([self._socket, self._losses], [], [], self.server.timeout_seconds)
            if not ready:
                raise self._timed_out()
            return self._socket.recv(zmq.NOBLOCK)
        except zmq.Again:
            raise CallFailed("dropped the connection") from None

    def _too_old(self) -> PolicyError:
        return PolicyError(
            f"{self.server.name} does not answer as the server of GR00T N1.6 or later does; "
            "check server.protocol, or update the server"
        )

    def _encode_array(self, value: Any) -> Any:
        if self._sends_npy:
            np.save(file := io.BytesIO(), value, allow_pickle=False)
            return {_NPY: True, "as_npy": file.getvalue()}
        return {
            b"nd": True,
            b"type": value.dtype.str,
            b"kind": b"",
            b"shape": value.shape,
            b"data": value.tobytes(),
        }

    def _decode(self, fields: dict[Any, Any]) -> Any:
        """Both forms can hold a pickle, which raises here. The library msgpack-numpy would run it."""
        if _NPY in fields:
            return np.lib.format.read_array(io.BytesIO(fields["as_npy"]), allow_pickle=False)
        if b"nd" not in fields:
            return fields
        if fields.get(b"kind"):
            raise ValueError("an array of Python objects or of records")
        return array_from(fields[b"data"], fields[b"type"], fields.get(b"shape", []))[()]


@functools.cache
def _context() -> zmq.Context[zmq.Socket[bytes]]:
    """One for all of a runner's connections, each of which takes three sockets."""
    context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
    context.set(zmq.MAX_SOCKETS, context.get(zmq.SOCKET_LIMIT))
    return context
