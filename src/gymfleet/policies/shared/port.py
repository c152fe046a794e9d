"""The port on which a replica takes runners' requests. A Ray call for each would cost more than a step."""

import asyncio
import contextlib
import hmac
import pickle
import secrets
import socket
import struct
from collections.abc import Callable
from dataclasses import dataclass, field

from gymfleet.errors import PolicyError
from gymfleet.leasing.holder import PortAccess
from gymfleet.policies.shared.batching import Caller
from gymfleet.policies.shared.messages import HALF_SECRET_BYTES, Reply, Request

# Messages are framed as a Channel frames them.
_LENGTH = struct.Struct("!I")
_SECRET_SECONDS = 10
_BUFFER_BYTES = 2**22


@dataclass(eq=False, kw_only=True)
class ConnectedRunner(Caller):
    """With the reply to its present request, which may take several calls to fill."""

    writer: asyncio.StreamWriter
    plain_states: bool = False
    reply: Reply = field(default_factory=Reply)


class ReplicaPort:
    """One thread reads and writes for all runners, and makes the calls back."""

    def __init__(
        self,
        host: str,
        on_request: Callable[[ConnectedRunner, Request], None],
        on_close: Callable[[ConnectedRunner], None],
    ) -> None:
        self._on_request, self._on_close = on_request, on_close
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        self.access = PortAccess(host, listener.getsockname()[1], secrets.token_bytes(2 * HALF_SECRET_BYTES))
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(
            asyncio.start_server(self._serve, sock=listener, limit=_BUFFER_BYTES, backlog=socket.SOMAXCONN)
        )

    def run(self) -> None:
        self._loop.run_forever()

    def send_replies(self, runners: list[ConnectedRunner]) -> None:
        """Any thread may call it."""
        self._loop.call_soon_threadsafe(_send_replies, runners)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        runner, secret = ConnectedRunner(writer=writer), self.access.secret
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
            brought = await asyncio.wait_for(reader.readexactly(HALF_SECRET_BYTES), _SECRET_SECONDS)
            if not hmac.compare_digest(brought, secret[:HALF_SECRET_BYTES]):
                return
            writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            writer.write(secret[HALF_SECRET_BYTES:])
            while True:
                (length,) = _LENGTH.unpack(await reader.readexactly(_LENGTH.size))
                request: Request = pickle.loads(await reader.readexactly(length))
                runner.plain_states, runner.reply = request.plain_states, Reply()
                self._on_request(runner, request)
        self._on_close(runner)


def _send_replies(runners: list[ConnectedRunner]) -> None:
    for runner in runners:
        try:
            data = pickle.dumps(runner.reply, pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            data = pickle.dumps(Reply(error=PolicyError(f"the policy's extras must be plain data: {error}")))
        runner.writer.write(_LENGTH.pack(len(data)) + data)
