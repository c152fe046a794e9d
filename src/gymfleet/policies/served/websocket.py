"""One websocket to a policy server: what openpi's and vla-eval's protocols have in common."""

import contextlib
import socket
from collections.abc import Iterator, Mapping
from http import HTTPStatus
from typing import Any, ClassVar

from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import connect
from websockets.uri import parse_uri

from gymfleet.episodes.recording import Recording
from gymfleet.policies.served.connection import DIAL_SECONDS, CallFailed, Connection, ErrorReply, Unreachable

_CLOSE_SECONDS = 0.5


class WebsocketConnection(Connection):
    """Each message is a map in msgpack."""

    # Where its models look for the instruction in a request.
    instruction_key: ClassVar[str]

    def request_for(self, episode: Recording) -> dict[str, Any]:
        if self.benchmark:
            return {key: part for key, part in self._benchmark_request(episode).items() if part is not None}
        observation = episode.observations[-1]
        request = dict(observation) if isinstance(observation, Mapping) else {"observation": observation}
        return request | self._instruction(episode)

    def actions_of(self, reply: Mapping[str, Any]) -> Any:
        if "actions" not in reply:
            raise CallFailed(
                f"answered with the keys {list(reply)!s:.200}, and no actions; set server.adapter"
            )
        return reply["actions"]

    def _benchmark_request(self, episode: Recording) -> dict[str, Any]:
        """What the project's own client sends. A state that the job does not observe is None."""
        raise NotImplementedError

    def _instruction(self, episode: Recording) -> dict[str, str]:
        return {} if episode.instruction is None else {self.instruction_key: episode.instruction}

    def _send(self, message: Any) -> None:
        data = self._packed(message)
        with self._explained():
            self._websocket.send(data)

    def _receive(self) -> bytes | str:
        with self._explained():
            data: bytes | str = self._websocket.recv(self.server.timeout_seconds)
        return data

    def _map_in(self, data: bytes | str) -> dict[Any, Any]:
        if isinstance(data, str):
            raise ErrorReply(data)
        if not isinstance(message := self._unpacked(data), dict):
            raise CallFailed(f"sent a {type(message).__name__} instead of a map")
        return message

    def _open(self) -> None:
        server, place = self.server, parse_uri(self.server.url)
        line = self._closing.enter_context(socket.create_connection((place.host, place.port), DIAL_SECONDS))
        line.settimeout(None)
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # `send` has no deadline, and blocks once a server that hangs has let the buffers fill.
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, int(server.timeout_seconds * 1000))
        try:
            websocket = connect(
                server.url,
                sock=line,
                additional_headers={"Authorization": f"Api-Key {server.key}"} if server.key else None,
                compression=None,
                max_size=None,
                ping_interval=None,  # a server answers none while its model runs
                open_timeout=server.timeout_seconds,
                close_timeout=_CLOSE_SECONDS,
            )
            self._websocket = self._closing.enter_context(websocket)
        except InvalidStatus as refusal:
            status = refusal.response.status_code
            if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
                raise self._key_refused(f"HTTP status {status}") from None
            raise Unreachable(f"it answers with HTTP status {status}") from None
        except (EOFError, WebSocketException) as error:
            raise Unreachable(str(error)) from None

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, WebSocketException) as error:
            if isinstance(error, TimeoutError) or isinstance(error.__cause__, TimeoutError):
                raise self._timed_out() from None
            raise CallFailed(f"dropped the connection ({error!s:.200})") from None
