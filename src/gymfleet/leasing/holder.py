"""The Ray actor that backs one lock-step lease with a unit of its worker's resource.

A holder lets its client in, and hands the client's connection to the simulator. Steps then pass through
neither Ray nor this process, unless the client cannot reach the pod.
"""

import contextlib
import hmac
import secrets
import socket
import time
from dataclasses import dataclass

import ray

from gymfleet.errors import RecipeChanged
from gymfleet.leasing.lease import AgentConnection, Unavailable, describe, require_recipe
from gymfleet.spec.faults import Fault
from gymfleet.wire.channel import Channel

_SECRET_BYTES = 32
# The client has connected and sent its secret before the holder accepts.
_ADMIT_SECONDS, _SECRET_SECONDS = 5, 0.5
_DIAL_SECONDS = 2
# A pod's kernel answers these probes however slow its simulator is, so silence means that the pod has gone.
_KEEPALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 5, "TCP_USER_TIMEOUT": 15_000}


@dataclass(frozen=True)
class PortAccess:
    """What a client needs to connect to a OneTimePort."""

    host: str
    port: int
    secret: bytes

    def dial(self) -> socket.socket | None:
        """Connects to the port and sends the secret. Returns None if its pod cannot be reached from here."""
        with contextlib.ExitStack() as on_failure, contextlib.suppress(OSError):
            address = self.host, self.port
            connection = on_failure.enter_context(socket.create_connection(address, _DIAL_SECONDS))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for name in _KEEPALIVE.keys() & vars(socket):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE[name])
            connection.sendall(self.secret)
            on_failure.pop_all()
            return connection
        return None


class OneTimePort:
    """A port that admits one connection: the first that brings the secret."""

    def __init__(self, host: str) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._listener = socket.create_server((host, 0), family=family)
        self.access = PortAccess(host, self._listener.getsockname()[1], secrets.token_bytes(_SECRET_BYTES))

    def admit(self) -> socket.socket | None:
        deadline = time.monotonic() + _ADMIT_SECONDS
        with self._listener, contextlib.suppress(TimeoutError):
            while (left := deadline - time.monotonic()) > 0:
                self._listener.settimeout(left)
                connection, _ = self._listener.accept()
                if self._brings_secret(connection):
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    return connection
                connection.close()
        return None

    def close(self) -> None:
        self._listener.close()

    def _brings_secret(self, connection: socket.socket) -> bool:
        connection.settimeout(_SECRET_SECONDS)
        try:
            return hmac.compare_digest(connection.recv(_SECRET_BYTES), self.access.secret)
        except OSError:
            return False


class NotAdmitted(Unavailable):
    """The client reached something at the pod's address, and it was not the holder's port."""


class Holder:
    """The actor. Its methods return errors, since Ray would wrap a raised one in a class of its own."""

    def __init__(self, recipe_hash: str) -> None:
        self._recipe_hash = recipe_hash
        self._port: OneTimePort | None = None
        self._agent_connection: AgentConnection | None = None
        self._relayed: Channel | None = None

    def open_port(self) -> PortAccess:
        for used in (self._port, self._agent_connection, self._relayed):
            if used:
                used.close()
        self._port = OneTimePort(ray.util.get_node_ip_address())
        return self._port.access

    def lease(self, direct: bool) -> list[Fault] | Unavailable | RecipeChanged:
        """Leases a simulator to the client. Returns the earlier faults that came with the lease."""
        assert self._port
        if direct:
            connection = self._port.admit()
        else:
            self._port.close()
            near, connection = socket.socketpair()
            self._relayed = Channel(near)
        if connection is None:
            return NotAdmitted("the connection to the worker did not arrive")
        try:
            with connection:
                require_recipe(describe(), self._recipe_hash)
                self._agent_connection = AgentConnection.open(connection)
        except (Unavailable, RecipeChanged) as error:
            return error
        return self._agent_connection.earlier_faults

    def relay(self, request: bytes) -> bytes | None:
        assert self._relayed
        try:
            self._relayed.send_bytes(request)
            return bytes(self._relayed.receive_bytes())
        except ConnectionError:
            return None

    def cause(self) -> Fault | None:
        """Waits until the lease has ended, and returns the fault that ended it, if any."""
        assert self._agent_connection
        if self._relayed:
            self._relayed.close()
        return self._agent_connection.cause()
