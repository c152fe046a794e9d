"""A reservation is the right to one simulator at a time. It outlasts simulators and workers."""

import contextlib
import logging
import os
import socket
import threading
import time
from collections import Counter
from typing import Any, Protocol

import ray
from ray.exceptions import RayError, RayTaskError

from gymfleet.errors import FleetError
from gymfleet.leasing.holder import Holder, NotAdmitted
from gymfleet.leasing.lease import LeasedSimulator, Leaving, NoRoom, Unavailable, describe, require_recipe
from gymfleet.leasing.workers import placement, require_recipe_somewhere
from gymfleet.raycompat import shared
from gymfleet.raycompat.actors import end_actor, own_resources
from gymfleet.spec import names
from gymfleet.spec.faults import Fault
from gymfleet.wire.channel import Channel

log = logging.getLogger("gymfleet")
_LEASE_SECONDS, _RECIPE_SECONDS = 60, 2
# A process that has never reached a pod relays for this long, and does not wait for each pod in turn.
_RELAY_SECONDS = 30
# The agent sends its report as it closes the connection.
_CAUSE_SECONDS = 10
_WATCH_SECONDS = 1


class Reservation(Protocol):
    """Gives one lease after another."""

    def lease(self) -> LeasedSimulator:
        """Leases a simulator. Raises Unavailable rather than wait long."""

    def close(self) -> None: ...


@shared.repeated_if_lost
def new_reservation(resource: str, recipe_hash: str, direct: bool) -> Reservation:
    """Reserves a free unit that this process holds, or else one through a Holder."""
    return OwnReservation.if_held(resource, recipe_hash) or HolderReservation(resource, recipe_hash, direct)


class OwnReservation:
    """A reservation of a unit that this process holds as a Ray actor or task, and so on this worker."""

    _taken: Counter[str] = Counter()  # noqa: RUF012
    _lock = threading.RLock()

    def __init__(self, resource: str, recipe_hash: str) -> None:
        self._resource: str | None = resource
        self._recipe_hash = recipe_hash
        self._taken[resource] += 1

    @classmethod
    def free_units(cls, resource: str) -> int:
        if names.AGENT_SOCKET_VARIABLE not in os.environ:
            return 0
        return max(0, int(own_resources().get(resource, 0)) - cls._taken[resource])

    @classmethod
    def if_held(cls, resource: str, recipe_hash: str) -> "OwnReservation | None":
        with cls._lock:
            return cls(resource, recipe_hash) if cls.free_units(resource) else None

    def lease(self) -> LeasedSimulator:
        require_recipe(describe(), self._recipe_hash)
        return LeasedSimulator.from_agent(can_move=False)

    def close(self) -> None:
        with self._lock:
            if self._resource:
                self._taken[self._resource] -= 1
            self._resource = None


class HolderReservation:
    """A reservation that is backed by a Holder, which dies with this process."""

    _relay_until = 0.0
    _has_reached_a_pod = False

    def __init__(self, resource: str, recipe_hash: str, direct: bool) -> None:
        self._holders = ray.remote(**placement(resource, recipe_hash))(Holder)
        self._resource, self._recipe_hash, self._direct = resource, recipe_hash, direct
        self._check_recipe_at = time.monotonic() + _RECIPE_SECONDS
        # Each holder's pending `open_port`. An unfit worker's holder stays, so that the next lands elsewhere.
        self._port_calls: dict[Any, Any] = {}
        self._unfit: set[Any] = set()
        self._reason = ""
        self._generation = shared.await_head()
        self._add_holder()

    @shared.repeated_if_lost
    def lease(self) -> LeasedSimulator:
        if self._generation != shared.await_head():
            self._generation = shared.await_head()
            self._port_calls, self._unfit = {}, set()
        # A call to Ray would start a new cluster.
        if not ray.is_initialized():
            raise FleetError("the fleet that this env came from is closed")
        if self._unfit >= self._port_calls.keys():
            self._add_holder()
        earlier_faults: list[Fault] = []
        for holder in list(self._port_calls):
            try:
                if simulator := self._lease_from(holder):
                    simulator.earlier_faults = [*earlier_faults, *simulator.earlier_faults]
                    self._keep_only(holder)
                    return simulator
            except Unavailable as refusal:
                self._reason = str(refusal)
                earlier_faults += refusal.earlier_faults
                if isinstance(refusal, Leaving):
                    self._dismiss(holder)
                    self._reason = ""
                elif refusal.unfit:
                    self._unfit.add(holder)
            except RayTaskError as error:
                raise FleetError("a worker could not lend a simulator", details=str(error)) from None
            except RayError:
                self._dismiss(holder)
                self._reason = ""
        if time.monotonic() > self._check_recipe_at:
            self._check_recipe_at = time.monotonic() + _RECIPE_SECONDS
            require_recipe_somewhere(self._resource, self._recipe_hash)
        raise (Unavailable if self._reason else NoRoom)(self._reason, earlier_faults=earlier_faults)

    def close(self) -> None:
        self._keep_only(None)

    def _lease_from(self, holder: Any) -> LeasedSimulator | None:
        call = self._port_calls[holder] = self._port_calls[holder] or holder.open_port.remote()
        if not ray.wait([call], timeout=0)[0]:
            return None
        self._port_calls[holder] = None
        access = ray.get(call)
        hopeful = self._direct and time.monotonic() > HolderReservation._relay_until
        with contextlib.ExitStack() as on_failure:
            connection = access.dial() if hopeful else None
            if connection:
                on_failure.enter_context(connection)
            answer = ray.get(holder.lease.remote(bool(connection)), timeout=_LEASE_SECONDS)
            # Only now is it known that the pod was there to be reached.
            if hopeful and (not connection or isinstance(answer, NotAdmitted)):
                self._note_unreachable(access.host)
            elif connection:
                HolderReservation._has_reached_a_pod = True
            if isinstance(answer, Exception):
                raise answer
            on_failure.pop_all()
        return _HolderConnection(holder).simulator(connection, answer)

    @classmethod
    def _note_unreachable(cls, host: str) -> None:
        log.warning(
            "gymfleet: the worker at %s cannot be reached, so steps go through Ray, which is slower", host
        )
        if not cls._has_reached_a_pod:
            cls._relay_until = time.monotonic() + _RELAY_SECONDS

    def _add_holder(self) -> None:
        holder = self._holders.remote(self._recipe_hash)
        self._port_calls[holder] = holder.open_port.remote()

    def _keep_only(self, kept: Any) -> None:
        for holder in [holder for holder in self._port_calls if holder is not kept]:
            self._dismiss(holder)
        self._unfit.clear()
        self._reason = ""

    def _dismiss(self, holder: Any) -> None:
        del self._port_calls[holder]
        self._unfit.discard(holder)
        if shared.is_current(self._generation):
            end_actor(holder)


class _HolderConnection:
    """A client's end of a lease that a holder backs. Asks the holder whether the lease has ended, and why."""

    def __init__(self, holder: Any) -> None:
        self._holder = holder
        self._ending: Any = None
        self._generation = shared.generation()

    def simulator(self, connection: socket.socket | None, earlier_faults: list[Fault]) -> LeasedSimulator:
        """The simulator at the end of `connection`, or without one, relayed by the holder."""
        if connection:
            simulator = LeasedSimulator(connection, self, earlier_faults)
            simulator.channel.call_while_waiting(self._require_holder, _WATCH_SECONDS)
            return simulator
        # Each relay has a thread, so that the simulators of a vector env step at the same time.
        near, far = socket.socketpair()
        threading.Thread(target=self._relay, args=(Channel(far),), daemon=True).start()
        return LeasedSimulator(near, self, earlier_faults, is_relayed=True)

    def cause(self) -> Fault | None:
        with contextlib.suppress(RayError, ConnectionError), shared.unless_lost(self._generation):
            if self._ended(_CAUSE_SECONDS):
                fault: Fault | None = ray.get(self._ending)
                return fault
        return None

    def close(self) -> None:
        """Does nothing: the holder belongs to the reservation, and outlives the lease."""

    def _require_holder(self) -> None:
        """Raises if Ray has lost the holder. A frozen pod keeps its connections open, so only Ray notices."""
        if self._ended(0):
            raise ConnectionResetError("the lease has ended")

    def _ended(self, seconds: float) -> bool:
        with shared.unless_lost(self._generation):
            if shared.is_current(self._generation) and ray.is_initialized():
                self._ending = self._ending or self._holder.cause.remote()
                return bool(ray.wait([self._ending], timeout=seconds)[0])
        raise ConnectionResetError("the connection to Ray has ended")

    def _relay(self, client: Channel) -> None:
        with client, contextlib.suppress(OSError, RayError), shared.unless_lost(self._generation):
            while (request := client.receive_bytes()) and ray.is_initialized():
                if (answer := ray.get(self._holder.relay.remote(bytes(request)))) is None:
                    return
                client.send_bytes(answer)
