"""One websocket to a policy server: what both protocols have in common."""

import contextlib
import hashlib
import re
import socket
import time
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from typing import Any, ClassVar

import msgpack
import numpy as np
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import connect
from websockets.uri import parse_uri

from gymfleet.episodes.recording import Recording
from gymfleet.errors import PolicyError
from gymfleet.policies.packing import Endpoint
from gymfleet.spec import names

_DIAL_SECONDS, _CLOSE_SECONDS = 5, 0.5
_LONGEST_DETAILS = 8000
# The fields of a greeting that differ between two replicas of one server, or after its restart.
_NOT_OF_THE_MODEL = re.compile(r"(server_)?(pid|host(name)?|pod|port|device|time(stamp)?|uptime.*|started.*)")


class Unreachable(Exception):
    """The server takes no connection just now."""


class CallFailed(Exception):
    """One call went wrong, and its connection is of no further use. `what` follows the server's name."""

    def __init__(self, what: str, details: str = "", timed_out: bool = False) -> None:
        super().__init__(what)
        self.details, self.timed_out = details[-_LONGEST_DETAILS:], timed_out


class OutOfStep(CallFailed):
    """Earlier replies may have been taken for those of other requests, so the episode must run again."""


class Connection:
    """The base of each protocol. Raises Unreachable, or PolicyError if trying again would not help."""

    # Whether the server keeps a memory of the episode, which goes with the connection.
    remembers: ClassVar[bool]
    # Where its models look for the instruction in a request.
    instruction_key: ClassVar[str]

    def __init__(self, server: Endpoint) -> None:
        self.server, self.opened_at = server, time.monotonic()
        self.queued_seconds = 0.0
        """The part of its calls so far that the server says it did not spend on them."""
        self._closing = contextlib.ExitStack()
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            try:
                self._websocket = self._closing.enter_context(self._open())
                self._greet()
            except InvalidStatus as refusal:
                raise self._refused(refusal.response.status_code) from None
            except CallFailed as failure:
                raise Unreachable(f"instead of greeting, it {failure}; check server.protocol") from None
            except (OSError, EOFError, WebSocketException) as error:
                raise Unreachable(getattr(error, "strerror", None) or str(error)) from None
            on_failure.pop_all()

    def begin(self, episode: Recording) -> None:
        """Comes before an episode's first request."""

    def request_for(self, episode: Recording) -> dict[str, Any]:
        """The request that is sent without an adapter."""
        observation = episode.observations[-1]
        request = dict(observation) if isinstance(observation, Mapping) else {"observation": observation}
        if episode.instruction is not None:
            request[self.instruction_key] = episode.instruction
        return request

    def infer(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """One call. Raises CallFailed."""
        raise NotImplementedError

    def end(self, episode: Recording) -> None:
        """Comes after an episode that has ended."""

    def close(self) -> None:
        self._closing.close()

    def _greet(self) -> None:
        raise NotImplementedError

    def _note_greeting(self, greeting: Mapping[Any, Any]) -> None:
        self.server.greeting = dict(_digests_of_fields(greeting))

    def _encode(self, value: Any) -> Any:
        """The protocol's form of a value that msgpack does not know. Raises TypeError if it has none."""
        raise NotImplementedError

    def _decode(self, fields: dict[Any, Any]) -> Any:
        raise NotImplementedError

    def _send(self, message: Any) -> None:
        try:
            data = msgpack.packb(message, default=self._encode)
        except (TypeError, ValueError, OverflowError) as error:
            raise PolicyError(f"the request cannot be sent to {self.server.name}: {error}") from None
        with self._explained():
            self._websocket.send(data)

    def _receive(self) -> bytes | str:
        with self._explained():
            data: bytes | str = self._websocket.recv(self.server.timeout_seconds)
        return data

    def _unpacked(self, data: bytes | str) -> dict[Any, Any]:
        if isinstance(data, str):
            raise error_reply(data)
        try:
            message = msgpack.unpackb(data, object_hook=self._decode, strict_map_key=False)
        except (ValueError, TypeError, KeyError, OSError) as error:
            raise CallFailed(f"sent what cannot be read ({error!s:.200})") from None
        if not isinstance(message, dict):
            raise CallFailed(f"sent a {type(message).__name__} instead of a map")
        return message

    def _open(self) -> Any:
        server, place = self.server, parse_uri(self.server.url)
        line = self._closing.enter_context(socket.create_connection((place.host, place.port), _DIAL_SECONDS))
        line.settimeout(None)
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # `send` has no deadline, and blocks once a server that hangs has let the buffers fill.
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(server.timeout_seconds * 1000))
        return connect(
            server.url,
            sock=line,
            additional_headers={"Authorization": f"Api-Key {server.key}"} if server.key else None,
            compression=None,
            max_size=None,
            ping_interval=None,  # a server answers none while its model runs
            open_timeout=server.timeout_seconds,
            close_timeout=_CLOSE_SECONDS,
        )

    def _refused(self, status: int) -> Exception:
        if status not in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            return Unreachable(f"it answers with HTTP status {status}")
        cause = "refused the key" if self.server.key else "needs a key"
        fix = (
            f"set server.keySecret to a Secret with it under {names.SERVER_KEY}, and in a local run also "
            f"{names.SERVER_KEY_VARIABLE}; in Python, pass it as key"
        )
        return PolicyError(f"{self.server.name} {cause} (HTTP status {status}); {fix}")

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, WebSocketException) as error:
            if isinstance(error, TimeoutError) or isinstance(error.__cause__, TimeoutError):
                what = f"did not answer within {self.server.timeout_seconds:g} s (server.timeoutSeconds)"
                raise CallFailed(what, timed_out=True) from None
            raise CallFailed(f"dropped the connection ({error!s:.200})") from None


def error_reply(text: str) -> CallFailed:
    """Makes a CallFailed of an error that the server sent, which may be a whole traceback."""
    earlier, _, last_line = text.strip().rpartition("\n")
    return CallFailed(f"answered with an error: {last_line:.500}", text if earlier else "")


def array_from(data: bytes, dtype: str, shape: list[int]) -> Any:
    """An array that its receiver may change."""
    return np.frombuffer(data, dtype).reshape(shape).copy()


def _digests_of_fields(fields: Mapping[Any, Any], above: str = "") -> Iterator[tuple[str, str]]:
    for key, value in fields.items():
        if isinstance(value, Mapping):
            yield from _digests_of_fields(value, f"{above}{key}.")
        elif not _NOT_OF_THE_MODEL.fullmatch(str(key)):
            content = value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()
            yield f"{above}{key}", hashlib.sha256(content).hexdigest()[:16]
