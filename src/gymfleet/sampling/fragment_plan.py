"""The plan of `sampler.fragments`. In one order, every env of a simulator takes the same number of steps."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from gymfleet.episodes.episode import Fragment
from gymfleet.episodes.recording import closing_fragment
from gymfleet.episodes.seeds import EPISODE_LIMIT
from gymfleet.errors import UsageError
from gymfleet.leasing.agents import agent_spaces, plays_matches
from gymfleet.leasing.tasks import rebuilds_for_each_task, spaces_of
from gymfleet.sampling.orders import EpisodeNumbering, Order, Report
from gymfleet.sampling.plan import ORDERS_IN_FLIGHT, Plan, RunnerState, with_room
from gymfleet.sampling.sinks import SLICE_SECONDS, FragmentSink, Receipt
from gymfleet.wire.messages import Description


@dataclass
class _Held:
    """What one runner has been given."""

    unused_indices: int = 0
    # The steps that each of its envs has lately taken in SLICE_SECONDS.
    steps_in_a_slice: int = 0
    # The position of the task that the runner stays with.
    task: int | None = None
    # The latest fragment of each episode that goes on, by index.
    latest: dict[int, bytes] = field(default_factory=dict)


class FragmentPlan(Plan[Fragment]):
    """One plan may serve several calls, so that episodes go on from one to the next."""

    # Steps that ran ahead would be of an older policy by the time they are used.
    works_ahead = False

    def __init__(self, steps: int, first_index: int) -> None:
        self.steps, self.next_index = steps, first_index
        self._receipts: deque[Receipt] = deque()
        self.ask_for(0)

    @property
    def finished(self) -> bool:
        return self._owed == 0 and not self._receipts

    @property
    def ready(self) -> bool:
        return bool(self._receipts)

    def ask_for(self, total: int | None) -> None:
        """Begins a call that wants that many steps. None is no end."""
        self._total = self._owed = total

    def begin(self, description: Description) -> None:
        if plays_matches(description):
            raise UsageError("an env of several agents has no fragments; use episodes(), or parallel_env()")
        self._spaces, self._agent_spaces = spaces_of(description), agent_spaces(description)
        self._numbering = EpisodeNumbering(description.seed, list(description.tasks))
        self._tasks_to_share = len(description.tasks) if rebuilds_for_each_task(description) else 1
        self._held: WeakKeyDictionary[RunnerState, _Held] = WeakKeyDictionary()

    def orders(self, runners: Sequence[RunnerState]) -> Iterator[tuple[RunnerState, Order]]:
        under_way = sum(runner.width * _steps_ordered(runner) for runner in runners)
        # As many runners as can be shared evenly among the tasks stay with one. The others take turns.
        tasks, leased = self._tasks_to_share, [runner for runner in runners if runner.leased]
        staying = {runner: at % tasks for at, runner in enumerate(leased[: len(leased) // tasks * tasks])}
        for runner in with_room(runners):
            window = self.next_steps(runner.width, len(runners), under_way)
            if not window:
                continue
            held, task = self._held_for(runner), staying.get(runner)
            # An order holds several quick windows, since a call through Ray costs as much as tens of steps.
            share_left = ((self._owed or 0) - under_way) // (runner.width * len(runners) * ORDERS_IN_FLIGHT)
            most = 0 if self.keeps_orders_short else min(share_left, held.steps_in_a_slice)
            steps = window * max(1, most // window)
            under_way += runner.width * steps
            is_new_task = task != held.task
            if is_new_task:
                held.task, held.unused_indices = task, 0
            # Enough for an episode that ends at every step.
            indices = self._top_up(held, runner.width * (_steps_ordered(runner) + steps))
            sink = FragmentSink(steps, window)
            order = Order(
                sink, self._numbering, indices, keep_queue=True, replace_queue=is_new_task, switch_policy=True
            )
            yield runner, order

    def next_steps(self, envs: int, runners: int, steps_under_way: int) -> int:
        """The steps of each env's next fragment. None are asked while fragments wait to be taken."""
        if self._receipts:
            return 0
        if self._owed is None or self._total is None:
            return self.steps
        fair_share = math.ceil(self._total / (envs * runners))
        # Orders of one size, the same number for each runner, so that none is left working alone at the end.
        even = math.ceil(fair_share / math.ceil(fair_share / self.steps)) if fair_share else 0
        return max(0, min(even, math.ceil((self._owed - steps_under_way) / envs)))

    def held_by(self, runner: RunnerState) -> list[int]:
        return sorted(self._held_for(runner).latest)

    def enter(self, runner: RunnerState, report: Report) -> None:
        held = self._held_for(runner)
        held.unused_indices -= report.episodes_begun
        if report.seconds:
            steps = sum(receipt.steps for receipt in report.receipts) / runner.width
            held.steps_in_a_slice = int(steps * SLICE_SECONDS / report.seconds)
        self._receipts += report.receipts
        for receipt in report.receipts:
            held.latest[receipt.index] = receipt.data
            if receipt.ends_episode:
                del held.latest[receipt.index]
        cause = report.fault or report.forgotten
        # An episode that was cut off between two fragments gets an empty one that ends it.
        for index in sorted(held.latest):
            if report.fault or (cause and index in report.handed_back):
                last = Fragment.from_bytes(held.latest.pop(index))
                closing = closing_fragment(
                    last, *self._agent_spaces[last.agent] if last.agent else self._spaces
                )
                self._receipts.append(Receipt(index, 0, closing.to_bytes(), fault=cause))
        if report.receipts:
            self._faults_in_a_row = 0
        elif report.fault:
            self._count_fault(report.fault, "any step")

    def take(self) -> Fragment:
        receipt = self._receipts.popleft()
        if self._owed is not None:
            self._owed = max(0, self._owed - receipt.steps)
        return Fragment.from_bytes(receipt.data, fault=receipt.fault)

    def _held_for(self, runner: RunnerState) -> _Held:
        return self._held.setdefault(runner, _Held())

    def _top_up(self, held: _Held, wanted: int) -> list[int]:
        """New indices of the runner's task or of all, so that the runner has `wanted` unused ones."""
        first, tasks = self.next_index, self._tasks_to_share
        stride, offset = (1, 0) if held.task is None else (tasks, (held.task - first) % tasks)
        count = max(0, wanted - held.unused_indices)
        held.unused_indices += count
        self.next_index = (first + count * stride) % EPISODE_LIMIT
        return [index % EPISODE_LIMIT for index in range(first + offset, first + count * stride, stride)]


def _steps_ordered(runner: RunnerState) -> int:
    return sum(order.sink.steps for order in runner.orders if isinstance(order.sink, FragmentSink))
