"""Unity scenes as a row of slots, whose agents begin, end and ask for actions when they will."""

import copy
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from gymfleet.errors import EnvError
from gymfleet.leasing.agents import agent_spaces
from gymfleet.leasing.fault_history import MAX_FAULTS_IN_A_ROW, FaultHistory
from gymfleet.leasing.provider import SimulatorProvider
from gymfleet.spec.faults import Fault
from gymfleet.vector.simulators import Simulators
from gymfleet.vector.turns import Actions, Turn, checked_action
from gymfleet.wire.agents import GROUP_REWARD
from gymfleet.wire.lease_messages import StepScene
from gymfleet.wire.messages import Description


class Scenes:
    """A `TurnSource` with one agent in each slot, which goes by the name of its behaviour."""

    def __init__(
        self,
        provider: SimulatorProvider,
        description: Description,
        count: int,
        wait_timeout: float | None,
        history: FaultHistory,
    ) -> None:
        self._seats, self._spaces = description.seats, agent_spaces(description)
        self._numbers = range(count // len(self._seats))
        self._simulators = Simulators(provider, len(self._numbers), wait_timeout, history)
        # By simulator and then by seat, the latest observation of each agent that is in an episode.
        self._latest: list[dict[int, Any]] = [{} for _ in self._numbers]
        self._faults_in_a_row = Counter[int]()

    def reset(self, seeds: Sequence[int | None]) -> list[Turn]:
        """Restarts the scenes, which take no seeds."""
        self._latest = [{} for _ in self._numbers]
        return self._exchange({number: StepScene([], [], restart=True) for number in self._numbers})

    def step(self, actions: Mapping[int, Actions]) -> list[Turn]:
        """Runs each scene until it has something to say. One that has gone or is spent starts again."""
        requests = {number: StepScene([], []) for number in self._numbers}
        for slot, own in actions.items():
            number, seat = divmod(slot, len(self._seats))
            behavior = self._seats[seat]
            requests[number].slots.append(seat)
            requests[number].actions.append(
                checked_action(self._spaces[behavior][1], own[behavior], behavior)
            )
        cut = []
        for number in self._numbers:
            if self._simulators.is_spent(number):
                cut += self._cut_off(number, {"recycled": True})
                self._simulators.lease([number])
                requests[number] = StepScene([], [], restart=True)
        return cut + self._exchange(requests)

    def close(self) -> None:
        self._simulators.close()

    def _exchange(self, requests: dict[int, StepScene]) -> list[Turn]:
        if missing := [number for number in self._numbers if not self._simulators.is_leased(number)]:
            self._simulators.lease(missing)
        requests |= {number: StepScene([], [], restart=True) for number in missing}
        turns = []
        for number, request, answer in self._simulators.exchange(requests):
            if isinstance(answer, Fault):
                turns += self._cut_off(number, {"fault": answer.kind})
                self._count(number, answer)
                continue
            if not request.restart:
                self._faults_in_a_row[number] = 0
            turns += (self._turn(number, *row[:7]) for row in answer)
        return turns

    def _turn(self, number: int, seat: int, first: bool, observation: Any, *event: Any) -> Turn:
        reward, terminated, truncated, info = event
        if terminated or truncated:
            del self._latest[number][seat]
        else:
            self._latest[number][seat] = observation
        behavior = self._seats[seat]
        # In many scenes with groups the group's reward is the only one.
        events = {behavior: (reward + info.get(GROUP_REWARD, 0.0), terminated, truncated, info)}
        observations = {behavior: copy.deepcopy(observation)}
        return Turn.of(self._slot(number, seat), first, terminated or truncated, observations, events)

    def _cut_off(self, number: int, info: dict[str, Any]) -> list[Turn]:
        latest, self._latest[number] = self._latest[number], {}
        return [
            Turn.cut_off(self._slot(number, seat), {self._seats[seat]: observation}, info)
            for seat, observation in latest.items()
        ]

    def _count(self, number: int, fault: Fault) -> None:
        self._faults_in_a_row[number] += fault.kind != "lost"
        if self._faults_in_a_row[number] >= MAX_FAULTS_IN_A_ROW:
            raise EnvError.of(
                fault, f"{self._faults_in_a_row.pop(number)} faults in a row came before any step: "
            )

    def _slot(self, number: int, seat: int) -> int:
        return number * len(self._seats) + seat
