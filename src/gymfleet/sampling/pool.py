"""A sampler's runners: starts them, keeps them fed, and replaces those that are lost."""

import math
import re
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import ActorDiedError, RayError, RayTaskError

from gymfleet.errors import FleetError
from gymfleet.policies.calling import PackedPolicy
from gymfleet.policies.deadline import hang_of
from gymfleet.runtime.file_digests import Inputs
from gymfleet.sampling.fragment_plan import Windows
from gymfleet.sampling.runner import SLICE_SECONDS, Order, Report, Runner
from gymfleet.sampling.schedule import Schedule
from gymfleet.sampling.task_turns import TaskTurns
from gymfleet.spec.faults import Fault
from gymfleet.wire.messages import Description

# The second call is already waiting when the first returns, so a runner never idles for a round trip.
_CALLS_IN_FLIGHT = 2
_MAX_DEATHS_IN_A_ROW = 5
# A runner that goes with its worker is probably innocent, but its policy may be what kills workers.
_MAX_LOSSES_IN_A_ROW = 20
_NODE_DEATH = re.compile(r"node (has died|died|was terminated)", re.IGNORECASE)


@dataclass(eq=False)
class _Seat:
    actor: Any
    whereabouts: Any
    deaths: int = 0
    losses: int = 0
    unfit: bool = False
    placed: bool = False
    leased: bool = False
    episodes_per_second: float = 0
    held: set[int] = field(default_factory=set)
    calls: deque[Any] = field(default_factory=deque)
    policy_version: int | None = None
    # For fragments: the window of each call, and the indices that it has not begun.
    windows: deque[int] = field(default_factory=deque)
    spare_indices: int = 0
    # By its index, the latest fragment of each episode that goes on.
    unfinished: dict[int, bytes] = field(default_factory=dict)
    turns: TaskTurns = field(default_factory=TaskTurns)
    inputs: Inputs | None = None


class Runners:
    def __init__(
        self, placement: Mapping[str, Any], description: Description, *arguments: Any, spare: int = 0
    ) -> None:
        """Each is given `spare` more episodes than it can begin."""
        self._spare = spare
        self._actors = ray.remote(**placement)(Runner)
        self._arguments = arguments
        self._envs_each, self._policy_seconds = description.envs_per_simulator, description.policy_seconds
        self._seats: list[_Seat] = []
        self._round = 0
        self._policy: tuple[int, Any] | None = None

    @property
    def any_leased(self) -> bool:
        return any(seat.leased for seat in self._seats)

    @property
    def stranded(self) -> int:
        """How many have started, if all of those are on unfit workers."""
        placed = [seat for seat in self._seats if seat.placed]
        return len(placed) if all(seat.unfit for seat in placed) else 0

    def resize(self, wanted: int, most: int) -> None:
        """Grows to `wanted`, or towards `most` while some are on unfit workers. Only idle ones go."""
        unfit = [seat for seat in self._seats if seat.unfit and not (seat.held or any(seat.windows))]
        if sum(seat.leased for seat in self._seats) >= wanted:
            spare = unfit
        else:
            # They stay, so that their stand-ins land elsewhere.
            spare, wanted = [], max(wanted, min(wanted + len(unfit), most))
        while len(self._seats) < wanted:
            self._seats.append(self._new_seat())
        spare += [seat for seat in self._seats if not seat.placed]
        for seat in spare[: len(self._seats) - wanted]:
            ray.kill(seat.actor)
            self._seats.remove(seat)

    def begin_round(self) -> None:
        """Forgets what was asked of them so far."""
        self._round += 1
        for seat in self._seats:
            seat.held.clear()
            seat.calls.clear()
            seat.windows.clear()
            seat.unfinished.clear()
            seat.spare_indices = 0

    def use(self, version: int, policy: PackedPolicy) -> None:
        """As one object in Ray's store, which each node fetches once for all its runners."""
        self._policy = version, ray.put(policy)

    def feed(self, schedule: Schedule) -> None:
        fair_share = math.ceil(schedule.unassigned / max(1, len(self._seats)))
        for seat in self._seats:
            if not seat.leased:
                if not seat.calls:
                    self._order(seat, [], None)
                continue
            depth = (
                self._envs_each
                + self._spare
                + int(seat.episodes_per_second * SLICE_SECONDS * (_CALLS_IN_FLIGHT + 1))
            )
            while len(seat.calls) < _CALLS_IN_FLIGHT:
                indices = schedule.assign(
                    min(depth - len(seat.held), fair_share), seat.held, seat.turns.wanted
                )
                seat.held.update(indices)
                if indices:
                    seat.turns.note(indices[-1] % schedule.tasks)
                if not seat.held:
                    break
                self._order(seat, indices, None, schedule.filmed)

    def feed_windows(self, windows: Windows) -> None:
        under_way = self._envs_each * sum(sum(seat.windows) for seat in self._seats)
        for seat in self._seats:
            if not (seat.leased or seat.calls):
                self._order(seat, [], 0)
        # Every runner has one before any has two.
        for depth in range(_CALLS_IN_FLIGHT):
            for seat in self._seats:
                if (
                    seat.leased
                    and len(seat.calls) == depth
                    and (steps := windows.next_window(self._envs_each, len(self._seats), under_way))
                ):
                    # Enough for an episode that ends at every step.
                    needed = self._envs_each * (sum(seat.windows) + steps)
                    indices = windows.indices(needed - seat.spare_indices)
                    seat.spare_indices += len(indices)
                    under_way += self._envs_each * steps
                    self._order(seat, indices, steps)

    def reports(self, timeout: float) -> Iterator[Report]:
        """Those that have arrived, after waiting up to `timeout` for the first."""
        seats = {seat.calls[0]: seat for seat in self._seats if seat.calls}
        calls = list(seats)
        if calls and ray.wait(calls, timeout=timeout)[0]:
            for call in ray.wait(calls, num_returns=len(calls), timeout=0)[0]:
                yield self._take_report(seats[call])

    def close(self) -> None:
        seats, self._seats = self._seats, []
        if ray.is_initialized():
            for seat in seats:
                ray.kill(seat.actor)

    def _new_seat(self, deaths: int = 0, losses: int = 0) -> _Seat:
        actor = self._actors.remote(*self._arguments)
        return _Seat(actor, actor.whereabouts.remote(), deaths, losses)

    def _order(self, seat: _Seat, indices: list[int], window: int | None, filmed: range = range(0)) -> None:
        assert self._policy
        version, policy = self._policy
        order = Order(self._round, indices, version, window, filmed)
        seat.calls.append(
            seat.actor.advance.remote(order, None if seat.policy_version == version else policy)
        )
        seat.windows.append(window or 0)
        seat.policy_version = version

    def _take_report(self, seat: _Seat) -> Report:
        try:
            report: Report = ray.get(seat.calls.popleft())
        except RayTaskError:
            raise
        except RayError as error:
            return self._replace(seat, error)
        seat.placed, seat.leased = True, report.waiting is None and report.error is None
        seat.unfit, self._envs_each = report.unfit, report.width or self._envs_each
        seat.turns.rebuild_seconds = report.rebuild_seconds or seat.turns.rebuild_seconds
        seat.inputs = report.inputs = report.inputs or seat.inputs
        for piece in report.fragments:
            seat.unfinished[piece.episode] = piece.fragment
            if piece.ends:
                del seat.unfinished[piece.episode]
        if report.fault:
            report.cut_after, seat.unfinished = list(seat.unfinished.values()), {}
        seat.windows.popleft()
        seat.spare_indices -= report.indices_used
        seat.held.difference_update(report.episodes, report.handed_back)
        if report.episodes or report.fragments:
            seat.deaths = seat.losses = 0
        if report.seconds:
            seat.episodes_per_second = len(report.episodes) / max(report.seconds, SLICE_SECONDS / 4)
        if report.leaving and not seat.calls:
            ray.kill(seat.actor)
            self._seats[self._seats.index(seat)] = self._new_seat()
        return report

    def _replace(self, seat: _Seat, error: Exception) -> Report:
        ray.kill(seat.actor)  # if it is only unreachable, it must not keep its simulator
        cause = str(error)
        by_itself = isinstance(error, ActorDiedError) and not _NODE_DEATH.search(cause)
        successor = self._new_seat(seat.deaths + by_itself, seat.losses + 1)
        self._seats[self._seats.index(seat)] = successor
        message = "a runner was lost, with its worker or by itself"
        held = sorted(seat.held)
        report = Report(handed_back=held, interrupted=held[: self._envs_each], waiting=message)
        report.cut_after, report.inputs = list(seat.unfinished.values()), seat.inputs
        if held or any(seat.windows) or seat.unfinished:
            report.fault = Fault(
                kind="lost", message=message, episodes=tuple(report.interrupted), traceback=cause
            )
        if by_itself and (hang := hang_of(seat.whereabouts, self._policy_seconds)):
            report.error = hang
        elif successor.deaths >= _MAX_DEATHS_IN_A_ROW or successor.losses >= _MAX_LOSSES_IN_A_ROW:
            report.error = FleetError(
                f"a runner died {successor.losses} times in a row without delivering anything; "
                "the policy may crash its process, or the worker may need more memory",
                details=cause,
            )
        return report
