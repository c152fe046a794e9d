"""Plans of whole episodes: each index once, and again after a fault. `sampler.episodes` has them in order."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gymfleet.episodes.episode import Episode
from gymfleet.episodes.recording import Recording
from gymfleet.errors import EnvError
from gymfleet.leasing.tasks import rebuilds_for_each_task, spaces_of
from gymfleet.sampling.orders import EpisodeNumbering, Order, Report
from gymfleet.sampling.plan import ORDERS_IN_FLIGHT, Delivery, Plan, RunnerState, with_room
from gymfleet.sampling.schedule import Finished, InOrder, Schedule
from gymfleet.sampling.sinks import SLICE_SECONDS, EpisodeSink, Sink
from gymfleet.spec.capabilities import capabilities_of
from gymfleet.spec.faults import Fault
from gymfleet.spec.health import failures_allowed
from gymfleet.wire.messages import Description

_REPORTS_A_SECOND, _MOST_QUEUED = 500, 5000
_LONGEST_SECONDS, _REPORT_BYTES = 0.3, 4 * 2**20


def too_many_failed(fault: Fault, allowed: int) -> EnvError:
    """The error for one failed episode more than `allowed`. `fault` ended its last try."""
    return EnvError.of(
        fault,
        f"too many episodes failed: health.maxFailedEpisodes allows {allowed:,} in which the simulator "
        "faults on every try. The last fault: ",
    )


class WholeEpisodePlan(Plan[Delivery]):
    """Runs each episode of a schedule once, and again after a fault."""

    _numbering: EpisodeNumbering

    def __init__(self, schedule: Schedule, sink: Sink, max_failed: int | None) -> None:
        self._schedule, self._sink, self._max_failed = schedule, sink, max_failed
        self._failed = 0
        self._held: dict[RunnerState, set[int]] = {}
        # The totals of all runners so far.
        self._episodes = self._bytes = 0
        self._runner_seconds = 0.0

    @property
    def finished(self) -> bool:
        return not self._schedule.undelivered

    @property
    def ready(self) -> bool:
        return self._schedule.deliverable

    @property
    def episodes_left(self) -> int:
        return self._schedule.undelivered

    def begin(self, description: Description) -> None:
        self._description = description
        self._can = capabilities_of(description.env_type)

    def orders(self, runners: Sequence[RunnerState]) -> Iterator[tuple[RunnerState, Order]]:
        schedule = self._schedule
        fair_share = math.ceil(schedule.unassigned / max(1, len(runners)))
        # The first runner to be ready must not queue the episodes of those that follow a moment later.
        most_held = fair_share + sum(map(len, self._held.values())) // max(1, len(runners))
        seconds = self._seconds(len(runners))
        # While every task has a runner, none needs to change its task.
        covered = len({runner.turns.task for runner in runners if runner.leased} - {None}) == schedule.tasks
        any_idle = not fair_share and any(runner.leased and runner not in self._held for runner in runners)
        any_works = any(runner.leased and not runner.is_failing for runner in runners)
        for runner in with_room(runners):
            # An env that begins its next episode at once cannot wait for an index.
            wanted = runner.width * (1 if self._can.resets_one_env else 2)
            held = self._held.get(runner, set())
            if any_idle and len(held) > wanted and not any(order.recall for order in runner.orders):
                yield runner, Order(recall=True)
                continue
            wanted = max(wanted, min(wanted + self._ahead(runner, seconds, fair_share), most_held))
            # A broken worker asks for episodes most often, and would use up all their tries.
            assign = schedule.assign_untried if runner.is_failing and any_works else schedule.assign
            most = min(wanted - len(held), max(fair_share, most_held - len(held)))
            indices = assign(most, held, self._task_for(runner, covered))
            if indices:
                self._held[runner] = held
                held.update(indices)
                runner.turns.note(indices[-1] % schedule.tasks)
            if held:
                yield runner, self._order(indices, held, seconds)

    def held_by(self, runner: RunnerState) -> list[int]:
        return sorted(self._held.get(runner, ()))

    def enter(self, runner: RunnerState, report: Report) -> None:
        schedule = self._schedule
        held = self._held.get(runner, set())
        again = set(report.handed_back)
        held -= again
        self._episodes += len(report.receipts)
        self._runner_seconds += report.seconds
        cut_short = None
        for receipt in report.receipts:
            self._bytes += len(receipt.data)
            if receipt.fault:
                cut_short = receipt.data
            else:
                schedule.finish(receipt.index, receipt.data, inputs=runner.inputs)
                held.discard(receipt.index)
                self._faults_in_a_row = 0
                runner.is_failing = False
        runner.is_failing |= bool(report.fault)
        if not held:
            self._held.pop(runner, None)
        if report.forgotten:
            schedule.tries.note_reruns(report.forgotten.episodes)
        if report.fault and not self._can.seeds_episodes:
            # No episode can be repeated, so none is to blame, and new ones take their places.
            self._count_fault(report.fault, "any episode ended")
        elif report.fault:
            given_up = schedule.tries.blame(report.fault, report.interrupted)
            if given_up is not None:
                again.remove(given_up)
                # Its steps may have been lost with its runner.
                data = cut_short or self._encoded(replace(self._numbering.episode(given_up), truncated=True))
                schedule.finish(given_up, data, report.fault, runner.inputs)
        schedule.hand_back(again)

    def _seconds(self, runners: int) -> float:
        """How long an order lasts. Long orders save calls, and short ones let runners end together."""
        shortest = max(SLICE_SECONDS, runners / _REPORTS_A_SECOND)
        # If a runner is lost again, the plan must know which episode that was in.
        if self._schedule.tries.rerun or self.keeps_orders_short or not self._episodes:
            return shortest
        left = self._schedule.unassigned * self._runner_seconds / (self._episodes * max(1, runners))
        until_large = _REPORT_BYTES * self._runner_seconds / max(1, self._bytes)
        return max(shortest, min(left / 6, until_large, _LONGEST_SECONDS))

    def _ahead(self, runner: RunnerState, seconds: float, fair_share: int) -> int:
        """How many episodes to queue, so that they last through the orders in flight."""
        if seconds <= SLICE_SECONDS:
            return int(runner.episodes_per_second * seconds * (ORDERS_IN_FLIGHT + 1))
        rate = self._episodes / self._runner_seconds if self._runner_seconds else 0
        return min(int(rate * seconds * (ORDERS_IN_FLIGHT + 0.5)) + 1, fair_share // 2, _MOST_QUEUED)

    def _order(self, indices: list[int], held: set[int], seconds: float) -> Order:
        """The order that gives a runner `indices`, so that it holds `held`."""
        self._sink.seconds = seconds
        return Order(self._sink, self._numbering, indices)

    def _task_for(self, runner: RunnerState, covered: bool) -> int | None:
        """The position of the task whose episodes the runner should get."""
        return runner.turns.task if covered else runner.turns.wanted

    def _take_finished(self) -> Finished:
        done = self._schedule.deliver()
        self.next_index += 1
        self._failed += bool(done.fault)
        if done.fault and self._max_failed is not None and self._failed > self._max_failed:
            raise too_many_failed(done.fault, self._max_failed)
        return done

    def _encoded(self, episode: Recording) -> bytes:
        """Encodes an episode that a fault has cut short, as the sink would."""
        raise NotImplementedError


class EpisodePlan(WholeEpisodePlan[Episode]):
    """Delivers episodes in order. `max_failed` may fault on every try; None leaves that to the job."""

    def __init__(self, indices: range, filmed: range, max_failed: int | None) -> None:
        self._in_order = InOrder(indices.start, len(indices))
        super().__init__(self._in_order, EpisodeSink(), max_failed)
        self.indices, self.next_index, self._filmed = indices, indices.start, filmed

    @property
    def finished(self) -> bool:
        return self.next_index == self.indices.stop

    def begin(self, description: Description) -> None:
        super().begin(description)
        self._numbering = EpisodeNumbering(description.seed, list(description.tasks), self._filmed)
        if rebuilds_for_each_task(description):
            self._in_order.keep_tasks_together(len(description.tasks))
        if self._max_failed is None:
            self._max_failed = failures_allowed(description.max_failed_episodes, len(self.indices))

    def take(self) -> Episode:
        done = self._take_finished()
        return Episode.from_bytes(done.episode, retries=done.retries, fault=done.fault)

    def _encoded(self, episode: Recording) -> bytes:
        return episode.as_episode(*spaces_of(self._description)).to_bytes()
