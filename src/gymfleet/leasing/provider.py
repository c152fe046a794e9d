"""Where lock-step envs get their simulators, in whichever process they find themselves."""

import contextlib
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from typing import Any, Protocol, Self

from gymfleet.errors import FleetError, FleetTimeout
from gymfleet.leasing.broker import BrokerReservation, start_broker
from gymfleet.leasing.reservations import OwnReservation, Reservation, new_reservation
from gymfleet.leasing.workers import Workers
from gymfleet.process.waiting import Wait
from gymfleet.raycompat import connection, shared
from gymfleet.wire.messages import Description, SelectJob


class Closable(Protocol):
    """An env, a player or a run, which closes with its fleet."""

    def close(self) -> None: ...


class SimulatorProvider:
    """Reserves simulators. A pickled copy has no token, and uses its process's or its parent's connection."""

    def __init__(self, workers: Workers, direct: bool = True, recipe_hash: str | None = None) -> None:
        self.workers = workers
        self.direct = direct
        self._recipe_hash = recipe_hash
        self._closed = False
        self.users: weakref.WeakSet[Closable] = weakref.WeakSet()
        _process.providers.add(self)

    def description(self, timeout: float | None) -> Description:
        if self.workers.known is None and not self.has_ray():
            self.workers.known = self._brokered_description(Wait(timeout))
        return self.workers.description(timeout)

    def new_reservation(self) -> Reservation:
        if not self.has_ray():
            return self._brokered()
        return new_reservation(self.workers.resource, self._pinned() or "", self.direct)

    @contextlib.contextmanager
    def room_for(self, count: int, wait: Wait) -> Iterator[None]:
        """Waits, holding nothing, until that many simulators are free at once. Reserve them inside."""
        resource = self.workers.resource
        count = count - OwnReservation.free_units(resource) if self.has_ray() else 0
        if count <= 1 or self.workers.free_simulators() >= count:
            yield
            return
        # The holders are not put in the group, because its bundles cannot be moved one by one.
        with self.workers.asking_for([{resource: 1}] * count) as group:
            while not group.wait(0.25):
                wait.check(lambda: self.shortage("", count))
            yield

    def shortage(self, cause: str, wanted: int = 1) -> str:
        return self.workers.shortage(cause, wanted) if self.has_ray() else cause

    def close(self) -> None:
        self._closed = True
        for user in list(self.users):
            user.close()

    def branch(self) -> "SimulatorProvider":
        """Returns a provider that closes with this one, and can also be closed alone."""
        branch = SimulatorProvider(self.workers, self.direct, self._recipe_hash)
        self.users.add(branch)
        return branch

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.workers, self.direct, self._recipe_hash, _process.broker())

    def _pinned(self) -> str | None:
        return self._recipe_hash or (self.workers.known.recipe_hash if self.workers.known else None)

    def has_ray(self) -> bool:
        if self._closed:
            raise FleetError("this fleet is closed")
        shared.await_head()
        if shared.was_shut_down():
            raise FleetError(
                "ray.shutdown() has ended this fleet's connection, as garage's RaySampler does after "
                "training; close the fleet, and connect or launch again"
            )
        return _process.has_ray()

    def _brokered(self) -> BrokerReservation:
        job = SelectJob(self.workers.namespace, self.workers.job, self._pinned(), self.direct)
        for address in reversed(_process.other_brokers):
            with contextlib.suppress(OSError):
                return BrokerReservation(address, job)
        raise FleetError(
            f"this process is not connected to {self.workers.job}, and nor is one that it was copied from; "
            "call gymfleet.connect or gymfleet.launch first, and keep that fleet open"
        )

    def _brokered_description(self, wait: Wait) -> Description:
        with contextlib.closing(self._brokered()) as broker:
            while True:
                try:
                    return broker.describe()
                except FleetTimeout as error:
                    cause = error.message.partition(": ")[2]
                wait.check(lambda: cause)  # noqa: B023
                time.sleep(0.1)


class _Process:
    """Whether this process may use Ray, and who does so for it otherwise."""

    def __init__(self) -> None:
        self.providers: weakref.WeakSet[SimulatorProvider] = weakref.WeakSet()
        self.other_brokers: list[str] = []
        self._own_broker: str | None = None
        self._forked_with_ray = False
        self._lock = threading.Lock()
        os.register_at_fork(before=self._before_fork, after_in_child=self._after_fork)

    def has_ray(self) -> bool:
        return not self._forked_with_ray and shared.is_connected()

    def broker(self) -> str | None:
        """The broker's address to give a copy. Starts this process's broker if need be."""
        if not (self.has_ray() and sys.platform == "linux"):
            return self.other_brokers[-1] if self.other_brokers else None
        with self._lock:
            self._own_broker = self._own_broker or start_broker(_BrokersProvider)
            return self._own_broker

    def _before_fork(self) -> None:
        if self.providers:
            self.broker()

    def _after_fork(self) -> None:
        self._lock = threading.Lock()
        if self._own_broker:
            self.other_brokers.append(self._own_broker)
            self._own_broker = None
        if self.providers and shared.is_connected():
            self._forked_with_ray = True
            connection.leave_to_parent()


class _BrokersProvider(SimulatorProvider):
    """A broker's provider. It never turns to a broker, which after its fleet has closed could be itself."""

    def __init__(self, job: SelectJob) -> None:
        super().__init__(Workers(job.namespace, job.job), job.direct, job.recipe_hash)

    def has_ray(self) -> bool:
        if not _process.has_ray():
            raise FleetError("the fleet that this env was copied from is closed")
        return True


def _restored(
    workers: Workers, direct: bool, recipe_hash: str | None, broker: str | None
) -> SimulatorProvider:
    if broker and broker not in _process.other_brokers:
        _process.other_brokers.append(broker)
    return SimulatorProvider(workers, direct, recipe_hash)


_process = _Process()
