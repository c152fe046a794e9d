"""The simulators behind a lock-step env: gets all or none, steps them at once, and replaces those that go."""

import contextlib
import itertools
import logging
import os
import random
import time
import weakref
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from gymfleet.leasing.fault_history import FaultHistory
from gymfleet.leasing.lease import LeasedSimulator, NoRoom, SimulatorGone, Unavailable
from gymfleet.leasing.provider import SimulatorProvider
from gymfleet.leasing.reservations import OwnReservation, Reservation
from gymfleet.process.waiting import Wait
from gymfleet.raycompat.shared import repeated_if_lost
from gymfleet.spec.faults import Fault
from gymfleet.wire.lease_messages import Step, ended_slots
from gymfleet.wire.messages import Message

log = logging.getLogger("gymfleet")
_POLL_SECONDS = 0.02
# With some simulators and no more coming, a rival that asked at the same moment has the rest.
_STALL_SECONDS = 20
_LOST = "the simulator's worker, or the way to it, has gone"
Answer = tuple[int, Any, list[list[Any]] | Fault]
"""A simulator's number, a request, and its rows or the fault that has ended the simulator."""


@dataclass(eq=False)
class _Place:
    reservation: Reservation
    simulator: LeasedSimulator | None = None
    # An answer is due. If that is still so at the next request, the caller was interrupted.
    asked: bool = False

    def end_lease(self) -> None:
        simulator, self.simulator, self.asked = self.simulator, None, False
        if simulator:
            simulator.close()


class Simulators:
    """A row of leases, each known by its number."""

    def __init__(
        self, provider: SimulatorProvider, count: int, wait_timeout: float | None, history: FaultHistory
    ) -> None:
        self._provider, self._count = provider, count
        self._wait_timeout, self._history = wait_timeout, history
        self._places: dict[int, _Place] = {}
        _everyone.add(self)

    def is_leased(self, number: int) -> bool:
        return bool((place := self._places.get(number)) and place.simulator and not place.asked)

    def is_spent(self, number: int) -> bool:
        return bool((place := self._places.get(number)) and place.simulator and place.simulator.spent)

    def resets_in_steps(self, number: int) -> bool:
        """Whether this simulator's Steps may have `resets`. A relay carries only one answer to a request."""
        simulator = self._places[number].simulator
        return bool(simulator and simulator.takes_episodes and not simulator.is_relayed)

    def must_move(self, number: int) -> bool:
        """Whether the simulator's worker is draining. A process that holds units there must move itself."""
        place = self._places.get(number)
        if not (place and place.simulator):
            return False
        return place.simulator.leaving and not isinstance(place.reservation, OwnReservation)

    def set_aside(self, number: int) -> int:
        """Gives that simulator another number, the same modulo the count, and reserves one in its place."""
        aside = next(n for n in itertools.count(number, self._count) if n not in self._places)
        successor = _Place(self._provider.new_reservation())
        self._places[aside] = self._places[number]
        self._places[number] = successor
        return aside

    def give_up(self, number: int) -> None:
        if place := self._places.pop(number, None):
            place.end_lease()
            place.reservation.close()

    def lease(self, numbers: Iterable[int]) -> None:
        """Waits until each of these numbers has a new simulator. The first call leases all of them."""
        wait = Wait(self._wait_timeout, logged=True)
        if self._places:
            self._await([self._places[number] for number in numbers], wait)
            return
        while not self._take_all(wait):
            time.sleep(random.SystemRandom().random())

    def exchange(self, requests: Mapping[int, Message]) -> list[Answer]:
        """Sends all requests at once. The answers include those to the Resets that follow Steps."""
        bodies = {number: request.to_bytes() for number, request in requests.items()}
        for number, body in bodies.items():
            place = self._places[number]
            assert place.simulator
            place.asked = True
            place.simulator.send(body)
        answers: list[Answer] = []
        for number, request in requests.items():
            self._receive(number, request, answers)
            self._places[number].asked = False
        for number, _, answer in answers:
            if not isinstance(answer, list):
                self._note(answer)
            elif simulator := self._places[number].simulator:
                self._history.note_warnings(simulator.warnings)
        return answers

    def close(self) -> None:
        for number in list(self._places):
            self.give_up(number)

    def __del__(self) -> None:
        self.close()

    def _receive(self, number: int, request: Message, answers: list[Answer]) -> None:
        simulator = self._places[number].simulator
        assert simulator
        try:
            rows = simulator.results()
        except SimulatorGone as gone:
            self._places[number].end_lease()
            answers.append((number, request, gone.fault or Fault(kind="lost", message=_LOST)))
            return
        answers.append((number, request, rows))
        if not (isinstance(request, Step) and request.resets and simulator.takes_episodes):
            return
        if reset := request.next_reset(ended_slots(request.slots, rows)):
            self._receive(number, reset, answers)

    @repeated_if_lost
    def _take_all(self, wait: Wait) -> bool:
        with contextlib.ExitStack() as unless_all:
            unless_all.callback(self.close)
            with self._provider.room_for(self._count, wait):
                for number in range(self._count):
                    self._places[number] = _Place(self._provider.new_reservation())
            if not self._await(list(self._places.values()), wait, may_stall=self._count > 1):
                return False
            unless_all.pop_all()
            return True

    def _await(self, places: list[_Place], wait: Wait, may_stall: bool = False) -> bool:
        for place in places:
            place.end_lease()
        progress = Wait(None)
        while True:
            reasons = [reason for place in places if (reason := self._try(place))]
            if not reasons:
                return True
            if len(reasons) < len(places):
                places = [place for place in places if not place.simulator]
                progress.reset()
            wait.check(lambda: self._provider.shortage(max(map(str, reasons)), self._count))  # noqa: B023
            crowded = any(isinstance(reason, NoRoom) for reason in reasons)
            if may_stall and len(places) < self._count and crowded and progress.waited > _STALL_SECONDS:
                return False
            time.sleep(_POLL_SECONDS)

    def _try(self, place: _Place) -> Unavailable | None:
        """Tries to lease a simulator for the place. Returns the reason if there is none yet."""
        try:
            place.simulator = place.reservation.lease()
            earlier_faults, reason = place.simulator.earlier_faults, None
        except Unavailable as refusal:
            # A copy: the original's traceback would keep a dropped env, and its simulators, alive.
            earlier_faults, reason = refusal.earlier_faults, type(refusal)(str(refusal))
        for fault in earlier_faults:
            self._note(fault)
        return reason

    def _note(self, fault: Fault) -> None:
        log.warning("gymfleet: a simulator is being replaced (%s): %s", fault.kind, fault.headline)
        self._history.note_fault(fault)


def _disown_all() -> None:
    """Lets go of the parent's leases in a forked child. Closing a copied socket ends no lease."""
    for simulators in _everyone:
        while simulators._places:
            _, place = simulators._places.popitem()
            _inherited.append(place)
            if place.simulator:
                place.simulator.channel.close()


_everyone: weakref.WeakSet[Simulators] = weakref.WeakSet()
# Kept for good: dropping an actor's handle calls into Ray, whose threads a fork leaves behind.
_inherited: list[_Place] = []
os.register_at_fork(after_in_child=_disown_all)
