"""Gets simulators for this process's subprocesses, which have no connection to Ray, or a forked one.

Each connection to the broker is a reservation. The simulator's socket is passed on, so no step comes here.
"""

import contextlib
import os
import secrets
import select
import socket
import struct
import threading
from collections.abc import Callable
from typing import Protocol

from gymfleet import errors
from gymfleet.errors import FleetError
from gymfleet.leasing.lease import LeasedSimulator, NoRoom, Unavailable, fault_in, granted
from gymfleet.leasing.reservations import Reservation
from gymfleet.spec.faults import Fault
from gymfleet.wire.channel import Channel
from gymfleet.wire.messages import (
    AskState,
    Attach,
    Describe,
    Description,
    Failure,
    Faulted,
    Lease,
    Message,
    Refusal,
    Released,
    SelectJob,
)
from gymfleet.wire.values import WireError

_CREDENTIALS = struct.Struct("3i")
_DESCRIBE_SECONDS = 3


class Source(Protocol):
    """Where a broker gets what it is asked for."""

    def description(self, timeout: float | None) -> Description: ...
    def new_reservation(self) -> Reservation: ...
    def shortage(self, cause: str, wanted: int = 1) -> str: ...


def start_broker(source_for: Callable[[SelectJob], Source]) -> str:
    """Starts a broker, and returns its address, which is in no file system and so leaves nothing behind."""
    address = f"\0gymfleet-{secrets.token_hex(16)}"
    listener = socket.create_server(address, family=socket.AF_UNIX)
    os.register_at_fork(after_in_child=listener.close)

    def accept() -> None:
        while True:
            connection, _ = listener.accept()
            threading.Thread(target=_serve, args=(Channel(connection), source_for), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return address


def _serve(caller: Channel, source_for: Callable[[SelectJob], Source]) -> None:
    with contextlib.ExitStack() as cleanup, contextlib.suppress(OSError, WireError):
        cleanup.enter_context(caller)
        job = caller.receive() if _is_same_user(caller) else None
        if not isinstance(job, SelectJob):
            return
        source = source_for(job)
        reservation = None
        while True:
            request = caller.receive()
            try:
                if isinstance(request, Describe):
                    caller.send(source.description(_DESCRIBE_SECONDS))
                    continue
                if not reservation:
                    reservation = cleanup.enter_context(contextlib.closing(source.new_reservation()))
                _lend(caller, reservation, source)
            except FleetError as error:
                caller.send(Failure(error.message, error.field, error.details, type(error).__name__))


def _lend(caller: Channel, reservation: Reservation, source: Source) -> None:
    try:
        simulator = reservation.lease()
    except Unavailable as refusal:
        earlier_faults = [fault.model_dump_json() for fault in refusal.earlier_faults]
        reason = str(refusal) or source.shortage("")
        caller.send(Refusal(reason, False, earlier_faults, isinstance(refusal, NoRoom)))
        return
    with contextlib.closing(simulator):
        caller.send(Attach([fault.model_dump_json() for fault in simulator.earlier_faults]))
        caller.send_socket(simulator.channel.socket)
        watch = simulator.channel.while_waiting
        poller = select.poll()
        poller.register(caller.socket, select.POLLIN)
        while not poller.poll(1000):
            try:
                if watch:
                    watch()
            except ConnectionError:
                simulator.hang_up()
        if isinstance(caller.receive(), AskState):
            fault = simulator.source.cause()
            caller.send(Faulted(fault.model_dump_json()) if fault else Released())


def _is_same_user(other: Channel) -> bool:
    credentials = other.socket.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(credentials)[1] == os.geteuid())


class BrokerReservation:
    """A subprocess's reservation, through its parent's broker. Raises OSError if the broker is not there."""

    def __init__(self, address: str, job: SelectJob) -> None:
        self._broker = Channel.dial(address, timeout=None)
        if not _is_same_user(self._broker):
            self._broker.close()
            raise ConnectionRefusedError("another user has the address")
        self._broker.send(job)

    def describe(self) -> Description:
        answer = self._ask(Describe())
        assert isinstance(answer, Description)
        return answer

    def lease(self) -> LeasedSimulator:
        earlier_faults = granted(self._ask(Lease()))
        return LeasedSimulator(self._broker.receive_socket(), _BrokerConnection(self._broker), earlier_faults)

    def close(self) -> None:
        self._broker.close()

    def _ask(self, request: Message) -> Message:
        try:
            answer = self._broker.ask(request)
        except OSError:
            raise FleetError("the process that this env was copied from has ended") from None
        if isinstance(answer, Failure):
            raise getattr(errors, answer.kind, FleetError)(answer.message, answer.field, answer.details)
        return answer


class _BrokerConnection:
    def __init__(self, broker: Channel) -> None:
        self._broker: Channel | None = broker

    def cause(self) -> Fault | None:
        broker, self._broker = self._broker, None
        with contextlib.suppress(OSError):
            return fault_in(broker.ask(AskState())) if broker else None
        return None

    def close(self) -> None:
        broker, self._broker = self._broker, None
        with contextlib.suppress(OSError):
            if broker:
                broker.send(Released())
