"""A player's runners: starts them, sends them a plan's orders, and replaces those that are lost."""

import functools
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import ray
from ray.exceptions import RayError, RayTaskError

from gymfleet.errors import PolicyError
from gymfleet.leasing.workers import placement, require_recipe_somewhere
from gymfleet.policies.deadline import hang_of
from gymfleet.policies.packing import PackedPolicy
from gymfleet.raycompat import shared
from gymfleet.raycompat.actors import await_any, died_by_itself, end_actor
from gymfleet.sampling.orders import Order, Report
from gymfleet.sampling.plan import Delivery, Plan
from gymfleet.sampling.player import Player
from gymfleet.sampling.runner import Runner
from gymfleet.sampling.runner_handle import RunnerHandle
from gymfleet.sampling.server_turns import ServerTurns
from gymfleet.spec.faults import Fault

REPORT_SECONDS = 0.25
# While a plan has deliveries waiting, its runners still get orders this often.
_TEND_SECONDS = 0.02
# Tending takes this long for each runner, so a pool of hundreds is tended less often.
_TEND_SECONDS_EACH = 50e-6
_RESIZE_SECONDS = 1.0
_MAX_DEATHS_IN_A_ROW = 5
# A runner that goes with its worker is probably innocent, but its policy may be what kills workers.
_MAX_LOSSES_IN_A_ROW = 20
_LOST = "a runner was lost, with its worker or by itself"
_HEAD_LOST = "the Ray head was lost"
_RELEASED = "its simulator was lent to an evaluation"


class RunnerPool(Player):
    """A player that keeps one Ray actor as the runner of each simulator that it uses.

    One thread sends orders and takes reports. Another may call `update`, and read the pool's state.
    """

    _runner_type = Runner
    _generation: int

    @property
    def calls(self) -> list[Any]:
        if self._is_resting() or not shared.is_current(self._generation):
            return []
        return [call for runner in self._runners if (call := runner.awaited)] + self._host.calls

    def update(self, version: int, policy: PackedPolicy) -> None:
        """Replaces the policy, so that every later order has the new one."""
        self._use(version, policy)

    def lend_simulators(self) -> None:
        """Gives the simulators back until the pool next plays. That cuts the running episodes off."""
        runners, self._runners = self._runners, []
        self._released += runners
        if shared.is_current(self._generation):
            for runner in runners:
                end_actor(runner.actor)
        self._resize_at = 0.0

    def take_over(self, earlier: Self) -> None:
        is_alike = self.passes_runners_on and earlier._latest[1].code == self._latest[1].code
        if is_alike and earlier._generation == self._generation:
            self._runners = [runner.for_next_policy() for runner in earlier._runners]
            earlier._runners = []

    def _release(self) -> None:
        self.lend_simulators()
        self._released.clear()
        if not shared.is_current(self._generation):
            self._host.forget()
        super()._release()
        self._turns.close()

    def _start(self) -> None:
        super()._start()
        self._turns = ServerTurns(self._latest[1].server)
        # The plan that the runners work for, unless an error has left them in an unknown state.
        self._plan: Plan[Any] | None = None
        self._round = 0
        self._resize_at = self._tend_at = 0.0
        # Runners that were ended to lend their simulators, or went with a head. The plan has yet to hear it.
        self._released: list[RunnerHandle] = []
        self._orphans: list[RunnerHandle] = []
        self._reporting: RunnerHandle | None = None
        self._generation = shared.await_head()
        self._use(*self._latest)

    def _use(self, version: int, policy: PackedPolicy) -> None:
        """Puts the policy in Ray's store, from where each node fetches it once for all its runners."""
        self._latest = version, policy
        with shared.unless_lost(shared.await_head()):
            self._policy = version, ray.put(self._host.use(version, policy))

    def _begin(self, plan: Plan[Any]) -> None:
        """Has the runners drop what they were doing for another plan."""
        self._resize_at = self._tend_at = 0.0
        if plan is not self._plan:
            self._plan = plan
            self._round += 1
            self._released, self._orphans = [], []
            for runner in self._runners:
                runner.orders.clear()
                runner.calls.clear()
            super()._begin(plan)

    def _next(self, plan: Plan[Delivery], seconds: float) -> Delivery | None:
        while self._released:
            runner = self._released.pop()
            fault = Fault(kind="lost", message=_RELEASED)
            plan.enter(runner, Report(handed_back=plan.held_by(runner), fault=fault))
        if plan.ready and (not plan.works_ahead or time.monotonic() < self._tend_at):
            return plan.take()
        if self._is_resting():
            time.sleep(max(0, min(seconds, self._tend_at - time.monotonic())))
            return None
        self._plan = None
        self._send_orders(plan)
        if self._await_report(0 if plan.ready else seconds):
            for report in self._take_reports(plan):
                if self._turns.learn_from(report):
                    # Runners that start from now on need not find it out again.
                    version, policy = self._latest
                    self._use(version, replace(policy, server=self._turns.server))
                    self._resize_at = 0.0
                self._tell_user(report)
            self._send_orders(plan)
        self._plan = plan
        self._tend_at = time.monotonic() + max(_TEND_SECONDS, len(self._runners) * _TEND_SECONDS_EACH)
        return plan.take() if plan.ready else None

    def _why_no_runner_works(self) -> str:
        new = [runner.location for runner in self._runners if runner.version is None]
        if new and shared.is_current(self._generation):
            with shared.unless_lost(self._generation):
                if ray.wait(new, timeout=0)[0]:  # a runner says where it is, and then loads the policy
                    return "loading the policy"
        # Ray does not tell an actor whose process is starting from one that has no place.
        may_start = new and not self._waiting and self._workers.simulators()
        return "starting runners, or " * bool(may_start) + super()._why_no_runner_works()

    def _send_orders(self, plan: Plan[Any]) -> None:
        while self._generation != (generation := shared.await_head()):
            self._start_over(generation)
        with shared.unless_lost(self._generation):
            self._host.tend(self._versions_in_use())  # first, since a model starts more slowly than runners
            if time.monotonic() >= self._resize_at:
                self._resize(1 if self._turns.are_needed else plan.episodes_left)
                self._resize_at = time.monotonic() + _RESIZE_SECONDS
            for runner in self._runners:
                if not (runner.leased or runner.awaited):
                    self._send(runner, Order(keep_queue=True))
            allowed = self._turns.allowed(self._runners, has_rivals=self.share[1] > 1)
            if allowed and not self._host.obstacle:
                for state, order in plan.orders(allowed):
                    assert isinstance(state, RunnerHandle)
                    self._send(state, order)

    def _await_report(self, seconds: float) -> bool:
        """Returns whether a report may have arrived."""
        calls = self.calls if seconds and not self._orphans else []
        return not calls or await_any(calls, seconds)

    def _take_reports(self, plan: Plan[Any]) -> Iterator[Report]:
        """Enters each report that has arrived in the plan, and then yields it."""
        while self._orphans:
            runner = self._orphans.pop()
            report = runner.loss_report(plan.held_by(runner), _HEAD_LOST)
            plan.enter(runner, report)
            yield report
        if shared.is_current(self._generation):
            with shared.unless_lost(self._generation):
                yield from self._take_on_this_head(plan)

    def _take_on_this_head(self, plan: Plan[Any]) -> Iterator[Report]:
        runners = {call: runner for runner in self._runners if (call := runner.awaited)}
        for call in ray.wait(list(runners), num_returns=len(runners), timeout=0)[0] if runners else ():
            runner = runners[call]
            if runner.earlier_call:
                runner.earlier_call = None
                continue
            # If the head goes while this runner is being replaced, its episodes must still come back.
            self._reporting = runner
            try:
                report = ray.get(call)
                for file in report.files:
                    assert self._store_file
                    self._store_file(file.name, file.size, runner.pieces(file))
            except RayTaskError:
                raise
            except RayError as error:
                report = self._report_loss(runner, error, plan.held_by(runner))
            else:
                self._note(runner, report)
                if runner.is_on_trial and isinstance(report.error, PolicyError):
                    report = self._try_afresh(runner, report, plan.held_by(runner))
                elif report.leaving and not runner.calls:
                    self._replace(runner)
            self._waiting = report.waiting or ""
            plan.enter(runner, report)
            self._reporting = None
            yield report

    def _start_over(self, generation: int) -> None:
        """Begins again on a new head, which has none of the earlier one's actors and objects."""
        self._orphans += {*self._runners, *filter(None, [self._reporting])}
        for runner in self._orphans:
            runner.actor = runner.location = None  # one that was started on the new head ends with its handle
            runner.calls.clear()
        self._runners, self._reporting = [], None
        self._generation = generation
        self._resize_at = 0.0
        self._host.forget()
        self._use(*self._latest)

    def _is_resting(self) -> bool:
        return len(self._runners) * _TEND_SECONDS_EACH > _TEND_SECONDS and time.monotonic() < self._tend_at

    def _versions_in_use(self) -> set[int]:
        ordered = {version for runner in self._runners for _, version in runner.calls}
        return ordered.union([self._policy[0]], *(runner.versions for runner in self._runners))

    def _resize(self, most: int | None) -> None:
        """Starts runners, or ends idle ones, to have at most `most`, and stand-ins for unfit ones."""
        simulators = self._workers.simulators()
        leased = sum(runner.leased for runner in self._runners)
        if not leased:
            require_recipe_somewhere(self._workers.resource, self._description.recipe_hash)
        if self._options.envs:
            wanted = math.ceil(self._options.envs / self._description.envs_per_simulator)
        else:
            self._ask_for_simulators(most)
            position, pools = self.share
            wanted = max(1, len(range(position, simulators, pools)))
        wanted = min(wanted, most or wanted)
        spare = [runner for runner in self._runners if runner.unfit and not runner.has_work]
        if leased < wanted:
            # Unfit runners stay, so that their stand-ins land elsewhere.
            wanted = max(wanted, min(wanted + len(spare), simulators))
            spare = []
        while len(self._runners) < wanted:
            self._runners.append(self._new_runner())
        spare += [runner for runner in self._runners if runner.version is None]
        for runner in spare[: len(self._runners) - wanted]:
            end_actor(runner.actor)
            self._runners.remove(runner)
        for position, runner in enumerate(self._runners):
            runner.position = position

    def _ask_for_simulators(self, episodes: int | None) -> None:
        if not self._workers.local:
            each = self._description.envs_per_simulator
            self._workers.ask_for_simulators(math.ceil(episodes / each) if episodes else None)

    @functools.cached_property
    def _actors(self) -> Any:
        where = placement(self._workers.resource, self._description.recipe_hash)
        return ray.remote(**where, num_gpus=self._options.gpus)(self._runner_type)

    def _new_runner(self) -> RunnerHandle:
        description, paths = self._description, self._workers.client_paths
        actor = self._actors.remote(
            description.recipe_hash, paths, self._options.task, self._watched, self.passes_runners_on
        )
        return RunnerHandle(description.envs_per_simulator, actor=actor, location=actor.location.remote())

    def _replace(self, runner: RunnerHandle) -> RunnerHandle:
        end_actor(runner.actor)  # if it is only unreachable, it must not keep its simulator
        successor = self._runners[runner.position] = self._new_runner()
        successor.position = runner.position
        return successor

    def _send(self, runner: RunnerHandle, order: Order) -> Any:
        if runner.is_on_trial and runner.sent_version is None:
            runner.actor.forget_policy.remote(self._watched)
        version, policy = self._policy
        new_policy = None if runner.sent_version == version else policy
        replica = self._host.replica_for(runner.position)
        call = runner.actor.advance.remote(order, self._round, version, new_policy, replica)
        runner.orders.append(order)
        runner.calls.append((call, version))
        runner.sent_version = version
        return call

    def _try_afresh(self, runner: RunnerHandle, report: Report, held: list[int]) -> Report:
        """Replaces a reused runner without blame, since the policy may do well in a process of its own."""
        self._replace(runner)
        report.error, report.handed_back, report.waiting = None, held, "its runner is being replaced"
        return report

    def _report_loss(self, runner: RunnerHandle, error: Exception, held: list[int]) -> Report:
        if runner.is_on_trial and died_by_itself(error):
            return self._try_afresh(runner, Report(), held)
        successor = self._replace(runner)
        successor.losses, successor.deaths = runner.losses + 1, runner.deaths
        report = runner.loss_report(held, _LOST, str(error))
        if died_by_itself(error):
            successor.deaths += 1
            report.error = hang_of(runner.location, self._description.policy_seconds, self._latest[1].server)
        if successor.deaths >= _MAX_DEATHS_IN_A_ROW or successor.losses >= _MAX_LOSSES_IN_A_ROW:
            report.error = report.error or PolicyError(
                f"a runner died {successor.losses} times in a row without delivering anything; "
                "the policy may crash its process, or the worker may need more memory",
                details=str(error),
            )
        if report.error:
            report.fault = None
        return report
