"""A client's end of a lease that a Holder backs: straight to the simulator, or relayed by Ray."""

import contextlib
import socket
import threading
from typing import Any

import ray
from ray.exceptions import RayError

from gymfleet.leasing.holder import PortAccess
from gymfleet.leasing.lease import LeasedSimulator
from gymfleet.raycompat import shared
from gymfleet.spec.faults import Fault
from gymfleet.wire.channel import Channel

_DIAL_SECONDS = 2
# A pod's kernel answers these probes however slow its simulator is, so silence means that the pod has gone.
_KEEPALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 5, "TCP_USER_TIMEOUT": 15_000}
# The agent sends its report as it closes the connection.
_CAUSE_SECONDS = 10
_WATCH_SECONDS = 1


def dial(access: PortAccess) -> socket.socket | None:
    """Connects to a pod's port and sends the secret. Returns None if the pod cannot be reached from here."""
    with contextlib.ExitStack() as on_failure, contextlib.suppress(OSError):
        address = access.host, access.port
        connection = on_failure.enter_context(socket.create_connection(address, _DIAL_SECONDS))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in _KEEPALIVE.keys() & vars(socket):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE[name])
        connection.sendall(access.secret)
        on_failure.pop_all()
        return connection
    return None


def leased_through(
    holder: Any, connection: socket.socket | None, earlier_faults: list[Fault]
) -> LeasedSimulator:
    """The simulator at the end of `connection`, or without one, relayed by the holder."""
    source = HolderConnection(holder)
    if connection:
        simulator = LeasedSimulator(connection, source, earlier_faults)
        simulator.channel.call_while_waiting(source.require_holder, _WATCH_SECONDS)
        return simulator
    # Each relay has a thread, so that the simulators of a vector env step at the same time.
    near, far = socket.socketpair()
    threading.Thread(target=_relay, args=(Channel(far), holder, source.generation), daemon=True).start()
    return LeasedSimulator(near, source, earlier_faults, is_relayed=True)


class HolderConnection:
    """Asks a holder whether its lease has ended, and why."""

    def __init__(self, holder: Any) -> None:
        self._holder = holder
        self._ending: Any = None
        self.generation = shared.generation()

    def require_holder(self) -> None:
        """Raises if Ray has lost the holder. A frozen pod keeps its connections open, so only Ray notices."""
        if self._ended(0):
            raise ConnectionResetError("the lease has ended")

    def cause(self) -> Fault | None:
        with contextlib.suppress(RayError, ConnectionError), shared.unless_lost(self.generation):
            if self._ended(_CAUSE_SECONDS):
                fault: Fault | None = ray.get(self._ending)
                return fault
        return None

    def close(self) -> None:
        """Does nothing: the holder belongs to the reservation, and outlives the lease."""

    def _ended(self, seconds: float) -> bool:
        with shared.unless_lost(self.generation):
            if shared.is_current(self.generation) and ray.is_initialized():
                self._ending = self._ending or self._holder.cause.remote()
                return bool(ray.wait([self._ending], timeout=seconds)[0])
        raise ConnectionResetError("the connection to Ray has ended")


def _relay(client: Channel, holder: Any, generation: int) -> None:
    with client, contextlib.suppress(OSError, RayError), shared.unless_lost(generation):
        while (request := client.receive_bytes()) and ray.is_initialized():
            if (answer := ray.get(holder.relay.remote(bytes(request)))) is None:
                return
            client.send_bytes(answer)
