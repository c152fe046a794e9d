"""A plan says what to run, and what to deliver next, without any call to Ray."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from gymfleet.errors import EnvError
from gymfleet.leasing.fault_history import MAX_FAULTS_IN_A_ROW
from gymfleet.sampling.orders import Order, Report
from gymfleet.sampling.task_turns import TaskTurns
from gymfleet.spec.faults import Fault
from gymfleet.wire.messages import Description
from gymfleet.worker.file_digests import Inputs

# The second order is already waiting when the first is done, so a runner never idles for a round trip.
ORDERS_IN_FLIGHT = 2
Delivery = TypeVar("Delivery")


@dataclass(eq=False)
class RunnerState:
    """What a plan knows about a runner."""

    # How many episodes the runner runs at once.
    width: int
    leased: bool = False
    # The orders that the runner has not yet answered.
    orders: deque[Order] = field(default_factory=deque)
    episodes_per_second: float = 0
    turns: TaskTurns = field(default_factory=TaskTurns)
    inputs: Inputs | None = None
    # Whether its simulator has faulted since it last finished an episode.
    is_failing: bool = False

    @property
    def has_work(self) -> bool:
        """Whether an unanswered order asks for steps, and not only for a simulator."""
        return any(order.sink for order in self.orders)


def with_room(runners: Sequence[RunnerState]) -> Iterator[RunnerState]:
    """The leased runners that can take an order. Each has one before any has two."""
    for depth in range(ORDERS_IN_FLIGHT):
        yield from (runner for runner in runners if runner.leased and len(runner.orders) == depth)


class Plan(Generic[Delivery]):
    """Turns runners' reports into deliveries, and decides their next orders."""

    # Whether runners get new orders while the user has deliveries left to take.
    works_ahead = True
    # The index at which a sampler's next call goes on.
    next_index = 0
    # Set by an update in the middle of a call. Long orders would then deliver much of an older policy.
    keeps_orders_short = False
    _faults_in_a_row = 0

    @property
    def finished(self) -> bool:
        raise NotImplementedError

    @property
    def ready(self) -> bool:
        """Whether `take` has something."""
        raise NotImplementedError

    @property
    def episodes_left(self) -> int | None:
        """More runners than this would have no work. None is no limit."""
        return None

    def begin(self, description: Description) -> None:
        """Hook that runs before the first order, and again if the runners have dropped their episodes."""

    def orders(self, runners: Sequence[RunnerState]) -> Iterator[tuple[RunnerState, Order]]:
        """Yields orders for the leased runners. Each order is sent before the next is asked for."""
        raise NotImplementedError

    def held_by(self, runner: RunnerState) -> list[int]:
        """The episodes that would be lost with this runner, in order."""
        return []

    def enter(self, runner: RunnerState, report: Report) -> None:
        """Takes a report in. The pool writes one for a runner that was lost."""
        raise NotImplementedError

    def take(self) -> Delivery:
        raise NotImplementedError

    def _count_fault(self, fault: Fault, awaited: str) -> None:
        """Counts a fault that no episode is blamed for. Set `_faults_in_a_row` to 0 on progress."""
        if fault.kind != "lost":
            self._faults_in_a_row += 1
        if self._faults_in_a_row >= MAX_FAULTS_IN_A_ROW:
            raise EnvError.of(fault, f"{MAX_FAULTS_IN_A_ROW} faults in a row came before {awaited}: ")
