"""A sampler's runners: starts them, sends them a plan's orders, and replaces those that are lost."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from gymfleet.episodes.timing import Timing
from gymfleet.errors import PolicyError
from gymfleet.leasing.workers import Workers, placement, require_recipe_somewhere
from gymfleet.policies.deadline import hang_of
from gymfleet.policies.host import PolicyHost
from gymfleet.policies.input_watch import WatchedPaths
from gymfleet.policies.packing import PackedPolicy
from gymfleet.raycompat import shared
from gymfleet.raycompat.actors import await_any, died_by_itself, end_actor
from gymfleet.sampling.options import SamplerOptions
from gymfleet.sampling.orders import Order, Report
from gymfleet.sampling.outbox import SentFile
from gymfleet.sampling.plan import Plan, RunnerState
from gymfleet.sampling.runner import Runner
from gymfleet.sampling.server_turns import ServerTurns
from gymfleet.sampling.sinks import SLICE_SECONDS
from gymfleet.spec.capabilities import capabilities_of
from gymfleet.spec.faults import Fault
from gymfleet.wire.messages import Description
from gymfleet.worker.file_digests import Inputs

REPORT_SECONDS = 0.25
# While deliveries are coming out of a plan's buffer, runners are still seen to this often.
_TEND_SECONDS = 0.02
# Seeing to them takes time for each, so with more runners than fill that it is done less often.
_TEND_SECONDS_EACH = 50e-6
_RESIZE_SECONDS = 1.0
_MAX_DEATHS_IN_A_ROW = 5
# A runner that goes with its worker is probably innocent, but its policy may be what kills workers.
_MAX_LOSSES_IN_A_ROW = 20
_LOST = "a runner was lost, with its worker or by itself"
_HEAD_LOST = "the Ray head was lost"
_RELEASED = "its simulator was lent to an evaluation"
StoreFile = Callable[[str, int, Iterator[bytes]], None]
"""Takes a name, a size and the pieces."""


@dataclass(eq=False, kw_only=True)
class _Runner(RunnerState):
    actor: Any
    # The answer to `Runner.location`.
    location: Any
    # Of the runners that it has replaced, since one last delivered anything.
    deaths: int = 0
    losses: int = 0
    unfit: bool = False
    # For each of `orders`, Ray's reference to its report, and the version of the policy.
    calls: deque[tuple[Any, int]] = field(default_factory=deque)
    sent_version: int | None = None
    # Among the pool's runners.
    position: int = 0
    # That of its latest report. None until Ray has placed it.
    version: int | None = None
    # As it last reported them: the versions of its episodes, and its files without a shared policy's.
    versions: set[int] = field(default_factory=set)
    own_inputs: Inputs | None = None


class RunnerPool:
    """Keeps one runner for each simulator that the sampler uses.

    One thread sends orders and takes reports. Another may call `use`, and read its state.
    """

    def __init__(
        self,
        workers: Workers,
        description: Description,
        options: SamplerOptions,
        watched: WatchedPaths | None,
        host: PolicyHost,
    ) -> None:
        self._host = host
        self._workers, self._description, self._envs = workers, description, options.envs
        self._calls_in = capabilities_of(description.env_type).calls_in
        where = placement(workers.resource, description.recipe_hash)
        self._actors = ray.remote(**where, num_gpus=options.gpus)(Runner)
        self._arguments = description.recipe_hash, workers.client_paths, options.task, watched
        self._runners: list[_Runner] = []
        # The plan that the runners work for, unless an error has left them in an unknown state.
        self._plan: Plan[Any] | None = None
        self._round = 0
        self._resize_at = self._tend_at = 0.0
        self.waiting = ""
        """Why the runner that reported last has no simulator, if it has none."""
        self.working_since: float | None = None
        self.timing = Timing()
        self._reported_obstacle = ""
        self._turns = ServerTurns()
        self.share = 0, 1
        """Its position among the pools that divide the simulators, and their number."""
        # Those that `release` has ended, and that the plan has not heard of yet.
        self._released: list[_Runner] = []
        # The same for those that went with a head.
        self._orphans: list[_Runner] = []
        self._reporting: _Runner | None = None
        self._generation = shared.await_head()
        self.store_file: StoreFile | None = None
        """Gets each file that a runner could not store by itself."""

    @property
    def policy_obstacle(self) -> str:
        """Why the policy cannot answer, if it cannot."""
        return self._host.obstacle or self._reported_obstacle

    @property
    def any_leased(self) -> bool:
        return any(runner.leased for runner in self._runners)

    @property
    def calls(self) -> list[Any]:
        """Ray's references to the answers that it waits for."""
        if self._is_resting() or not shared.is_current(self._generation):
            return []
        return [runner.calls[0][0] for runner in self._runners if runner.calls] + self._host.calls

    @property
    def stranded(self) -> int:
        """How many runners have started, if all of those are on unfit workers."""
        placed = [runner for runner in self._runners if runner.version is not None]
        return len(placed) if all(runner.unfit for runner in placed) else 0

    def use(self, version: int, policy: PackedPolicy) -> None:
        """It becomes one object in Ray's store, which each node fetches once for all its runners."""
        self._server, self._latest = policy.server, (version, policy)
        self._turns.server = policy.server
        with shared.unless_lost(shared.await_head()):
            self._policy = version, ray.put(self._host.use(version, policy))

    def all_use(self, version: int) -> bool:
        """Whether every runner that has a simulator has reported on that version of the policy."""
        return all(runner.version == version for runner in self._runners if runner.leased)

    def begin(self, plan: Plan[Any]) -> None:
        """Starts on a plan. Runners drop what they were doing for another."""
        self._resize_at = self._tend_at = 0.0
        if plan is not self._plan:
            self._plan, self._round, self._released, self._orphans = plan, self._round + 1, [], []
            for runner in self._runners:
                runner.orders.clear()
                runner.calls.clear()
            plan.begin(self._description)

    def work(
        self, plan: Plan[Any], on_report: Callable[[Report], None], seconds: float = REPORT_SECONDS
    ) -> bool:
        """Sends orders and takes reports. It waits `seconds` unless the plan is ready, and says if it is."""
        while self._released:
            runner = self._released.pop()
            plan.enter(
                runner, Report(handed_back=plan.held_by(runner), fault=Fault(kind="lost", message=_RELEASED))
            )
        if plan.ready and (not plan.works_ahead or time.monotonic() < self._tend_at):
            return True
        if self._is_resting():
            time.sleep(max(0, min(seconds, self._tend_at - time.monotonic())))
            return False
        self._plan = None
        self.send_orders(plan)
        if self.await_report(0 if plan.ready else seconds):
            for report in self.take_reports(plan):
                on_report(report)
            self.send_orders(plan)
        pause = max(_TEND_SECONDS, len(self._runners) * _TEND_SECONDS_EACH)
        self._plan, self._tend_at = plan, time.monotonic() + pause
        return plan.ready

    def send_orders(self, plan: Plan[Any]) -> None:
        while self._generation != (generation := shared.await_head()):
            self._start_over(generation)
        with shared.unless_lost(self._generation):
            self._send_orders(plan)

    def _send_orders(self, plan: Plan[Any]) -> None:
        self._host.tend(self._versions_in_use())  # first, since a model takes longer to start than runners
        if time.monotonic() >= self._resize_at:
            self._resize(plan.episodes_left)
            self._resize_at = time.monotonic() + _RESIZE_SECONDS
        for runner in self._runners:
            if not (runner.leased or runner.orders):
                self._send(runner, Order(keep_queue=True))
        allowed = self._turns.allowed(self._runners, has_rivals=self.share[1] > 1)
        for state, order in plan.orders(allowed) if allowed and not self._host.obstacle else ():
            assert isinstance(state, _Runner)
            self._send(state, order)

    def await_report(self, seconds: float) -> bool:
        """Returns whether there may be one."""
        calls = self.calls if seconds and not self._orphans else []
        return not calls or await_any(calls, seconds)

    def take_reports(self, plan: Plan[Any]) -> Iterator[Report]:
        """Those that have arrived, each once the plan has it."""
        while self._orphans:
            runner = self._orphans.pop()
            report = _loss(runner, plan.held_by(runner), _HEAD_LOST)
            plan.enter(runner, report)
            yield report
        if shared.is_current(self._generation):
            with shared.unless_lost(self._generation):
                yield from self._take_reports(plan)

    def _take_reports(self, plan: Plan[Any]) -> Iterator[Report]:
        runners = {runner.calls[0][0]: runner for runner in self._runners if runner.calls}
        for call in ray.wait(list(runners), num_returns=len(runners), timeout=0)[0] if runners else ():
            runner = runners[call]
            # If the head goes while this runner is being replaced, its episodes must still come back.
            self._reporting = runner
            try:
                report = ray.get(call)
                for file in report.files:
                    assert self.store_file
                    self.store_file(file.name, file.size, _pieces(runner.actor, file))
            except RayTaskError:
                raise
            except RayError as error:
                report = self._report_loss(runner, error, plan.held_by(runner))
            else:
                self._note(runner, report)
            self.waiting = report.waiting or ""
            plan.enter(runner, report)
            self._reporting = None
            yield report

    def release(self) -> None:
        """Gives its simulators back until it works again. That cuts the running episodes off."""
        for runner in self._runners if shared.is_current(self._generation) else ():
            end_actor(runner.actor)
        self._released, self._runners, self._resize_at = self._released + self._runners, [], 0.0

    def close(self, last_order: Order | None = None, seconds: float = 0) -> None:
        """Ends the runners. Those with a simulator first get `seconds` for `last_order`."""
        runners, self._runners = self._runners, []
        if not shared.is_current(self._generation):
            runners = []
            self._host.forget()
        if last_order and ray.is_initialized():
            with shared.unless_lost(self._generation):
                calls = [self._send(runner, last_order) for runner in runners if runner.leased]
                if calls:
                    ray.wait(calls, num_returns=len(calls), timeout=seconds)
        for runner in runners:
            end_actor(runner.actor)
        self._turns.close()
        self._host.close()

    def _start_over(self, generation: int) -> None:
        """With a new head, which has none of the earlier one's actors and objects."""
        self._orphans += {*self._runners, *filter(None, [self._reporting])}
        for runner in self._orphans:
            runner.actor = runner.location = None  # one that was started on the new head ends with its handle
            runner.calls.clear()
        self._runners, self._reporting, self._resize_at, self._generation = [], None, 0.0, generation
        self._host.forget()
        self.use(*self._latest)

    def _is_resting(self) -> bool:
        return len(self._runners) * _TEND_SECONDS_EACH > _TEND_SECONDS and time.monotonic() < self._tend_at

    def _versions_in_use(self) -> set[int]:
        ordered = {version for runner in self._runners for _, version in runner.calls}
        return ordered.union([self._policy[0]], *(runner.versions for runner in self._runners))

    def _resize(self, episodes_left: int | None) -> None:
        """Only idle runners go. While some are on unfit workers, more are started in their place."""
        simulators, each = self._workers.simulators(), self._description.envs_per_simulator
        if not self.any_leased:
            require_recipe_somewhere(self._workers.resource, self._description.recipe_hash)
        most = 1 if self._turns.are_needed else episodes_left
        if not (self._envs or self._calls_in or self._workers.local):
            self._workers.ask_for_simulators(most and math.ceil(most / each))
        position, pools = self.share
        wanted = (
            math.ceil(self._envs / each) if self._envs else max(1, len(range(position, simulators, pools)))
        )
        wanted = min(wanted, most or wanted)
        spare = [r for r in self._runners if r.unfit and not any(order.sink for order in r.orders)]
        if sum(runner.leased for runner in self._runners) < wanted:
            # They stay, so that their stand-ins land elsewhere.
            spare, wanted = [], max(wanted, min(wanted + len(spare), simulators))
        while len(self._runners) < wanted:
            self._runners.append(self._new_runner())
        spare += [runner for runner in self._runners if runner.version is None]
        for runner in spare[: len(self._runners) - wanted]:
            end_actor(runner.actor)
            self._runners.remove(runner)
        for position, runner in enumerate(self._runners):
            runner.position = position

    def _new_runner(self) -> _Runner:
        actor = self._actors.remote(*self._arguments)
        return _Runner(self._description.envs_per_simulator, actor=actor, location=actor.location.remote())

    def _replace(self, runner: _Runner) -> _Runner:
        end_actor(runner.actor)  # if it is only unreachable, it must not keep its simulator
        successor = self._runners[runner.position] = self._new_runner()
        successor.position = runner.position
        return successor

    def _send(self, runner: _Runner, order: Order) -> Any:
        version, policy = self._policy
        new_policy = None if runner.sent_version == version else policy
        replica = self._host.replica_for(runner.position)
        call = runner.actor.advance.remote(order, self._round, version, new_policy, replica)
        runner.orders.append(order)
        runner.calls.append((call, version))
        runner.sent_version = version
        return call

    def _note(self, runner: _Runner, report: Report) -> None:
        if runner.orders.popleft().sink:
            self._note_policy(report)
        self.timing.add(report.timing)
        _, runner.version = runner.calls.popleft()
        runner.leased, runner.unfit = report.waiting is None, report.unfit
        runner.width, runner.versions = report.width or runner.width, report.versions
        runner.inputs = runner.own_inputs = report.inputs or runner.own_inputs
        if runner.inputs and self._host.inputs:
            runner.inputs = runner.inputs.joined(self._host.inputs)
        runner.turns.rebuild_seconds = report.rebuild_seconds or runner.turns.rebuild_seconds
        if report.receipts:
            runner.deaths = runner.losses = 0
        if report.seconds:
            runner.episodes_per_second = len(report.receipts) / max(report.seconds, SLICE_SECONDS / 4)
        if report.leaving and not runner.calls:
            self._replace(runner)

    def _note_policy(self, report: Report) -> None:
        answered = report.timing.rows > 0
        self._host.note(answered, bool(report.policy_obstacle), report.policy_timed_out)
        if answered or report.policy_obstacle:
            self._reported_obstacle = report.policy_obstacle
        if self.working_since is None and (answered or not report.policy_obstacle):
            self.working_since = time.monotonic() - report.seconds
        if self._server and self._server.one_at_a_time is None and report.one_at_a_time is not None:
            # Runners that start from now on need not find it out again.
            version, policy = self._latest
            server = replace(self._server, one_at_a_time=report.one_at_a_time)
            self.use(version, replace(policy, server=server))
            self._resize_at = 0.0
            if server.one_at_a_time:
                report.warnings["server"] = (
                    f"{server.name} seems to keep one memory for all its connections, so episodes run one at "
                    "a time; if it keeps none, set server.oneEpisodeAtATime to false"
                )

    def _report_loss(self, runner: _Runner, error: Exception, held: list[int]) -> Report:
        successor, by_itself = self._replace(runner), died_by_itself(error)
        successor.deaths, successor.losses = runner.deaths + by_itself, runner.losses + 1
        report = _loss(runner, held, _LOST, str(error))
        if by_itself:
            report.error = hang_of(runner.location, self._description.policy_seconds, self._server)
        if successor.deaths >= _MAX_DEATHS_IN_A_ROW or successor.losses >= _MAX_LOSSES_IN_A_ROW:
            report.error = report.error or PolicyError(
                f"a runner died {successor.losses} times in a row without delivering anything; "
                "the policy may crash its process, or the worker may need more memory",
                details=str(error),
            )
        if report.error:
            report.fault = None
        return report


def _loss(runner: _Runner, held: list[int], message: str, details: str = "") -> Report:
    report = Report(handed_back=held, interrupted=held[: runner.width], waiting=message)
    if held or any(order.sink for order in runner.orders):
        episodes = tuple(report.interrupted)
        report.fault = Fault(kind="lost", message=message, episodes=episodes, traceback=details)
    return report


def _pieces(actor: Any, file: SentFile) -> Iterator[bytes]:
    yield file.start
    left = file.size - len(file.start)
    while left:
        piece = ray.get(actor.next_piece.remote(file.name))
        left -= len(piece)
        yield piece
