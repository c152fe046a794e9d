"""The Ray actor that holds one simulator's lease, and joins that simulator to the policy and a sink."""

import contextlib
import time
from collections import defaultdict

from gymfleet.episodes.batches import SpaceMismatch
from gymfleet.episodes.memory_limit import EpisodeMemory
from gymfleet.errors import EnvError, FleetError, PolicyError
from gymfleet.leasing.agents import plays_matches
from gymfleet.leasing.holder import PortAccess
from gymfleet.leasing.lease import (
    LeasedSimulator,
    Leaving,
    SimulatorGone,
    Unavailable,
    describe,
    require_recipe,
)
from gymfleet.leasing.tasks import for_task
from gymfleet.policies.action_bounds import ActionBounds
from gymfleet.policies.deadline import Deadline, TimedLoader, location
from gymfleet.policies.generators import UNREPEATABLE
from gymfleet.policies.input_watch import InputWatch, WatchedPaths
from gymfleet.policies.interface import LoadedPolicy
from gymfleet.policies.outage import PolicyUnavailable
from gymfleet.policies.packing import SHARED, PackedPolicy
from gymfleet.policies.routing import PolicyVersions, not_plain_data
from gymfleet.policies.shared.client import ReplicaConnection, SharedPolicy
from gymfleet.policies.team import Team
from gymfleet.policies.traces import Traces
from gymfleet.sampling.intake import Intake
from gymfleet.sampling.match_simulator import MatchSimulator
from gymfleet.sampling.orders import Order, Report
from gymfleet.sampling.outbox import Outbox
from gymfleet.sampling.runner_clock import RunnerClock
from gymfleet.sampling.scene_simulator import SceneSimulator
from gymfleet.sampling.simulator import EnvSimulator, Simulator
from gymfleet.sampling.sinks import Sink
from gymfleet.spec.capabilities import capabilities_of
from gymfleet.spec.faults import Fault
from gymfleet.wire.messages import Description
from gymfleet.wire.values import WireError

# The pause after a policy could not answer.
_PAUSE_SECONDS = 0.25
_CLEARING_SECONDS = 30


class Runner:
    """Carries out a plan's orders on one simulator. A pool has one for each simulator that it uses."""

    _report_type = Report
    # Whether a shared policy's states are to come back as they are, and not pickled.
    _needs_plain_states = False

    def __init__(
        self,
        recipe_hash: str,
        client_paths: list[str],
        task: str | None,
        watched: WatchedPaths | None,
        may_be_reused: bool = False,
    ) -> None:
        self._recipe_hash, self._task = recipe_hash, task
        self._loader = TimedLoader(client_paths)
        self._inputs = InputWatch(watched) if watched else None
        self._traces = Traces() if may_be_reused else None
        # What keeps this process from serving the present policy. None unless it has served an earlier one.
        self._left_behind: str | None = None
        self._is_reused = False
        self._begin_afresh()

    def _begin_afresh(self) -> None:
        self._packed: PackedPolicy | None = None
        self._policy = PolicyVersions()
        self._simulator: Simulator | None = None
        self._lease: LeasedSimulator | None = None
        self._team: Team | None = None
        # By the pattern of a team's member, or under None.
        self._replicas = defaultdict[str | None, ReplicaConnection](ReplicaConnection)
        self._outbox = Outbox()
        self._round = 0
        self._clock = RunnerClock()

    def location(self) -> tuple[str, int]:
        return location()

    def forget_policy(self, watched: WatchedPaths | None) -> None:
        """Makes way for another policy. The lease ends too, so that its simulator builds new envs."""
        assert self._traces
        if self._lease:
            self._lease.close()
        self._begin_afresh()
        if not self._left_behind:
            self._left_behind = "something"  # stays if clearing raises, since nobody awaits this call
            with Deadline(_CLEARING_SECONDS):  # destructors are the user's code
                self._left_behind = self._traces.clear()
        self._is_reused = True
        self._inputs = InputWatch(watched, earlier=self._inputs) if watched else None

    def next_piece(self, name: str) -> bytes:
        """Returns the next piece of a file that the latest report names."""
        return self._outbox.next_piece(name)

    def advance(
        self,
        order: Order,
        round_number: int,
        version: int,
        policy: PackedPolicy | None,
        replica: PortAccess | dict[str, PortAccess | None] | None,
    ) -> Report:
        """Carries out an order. A new round drops earlier episodes. A policy comes with a new version."""
        report = self._report_type()
        self._packed = policy or self._packed
        for pattern, access in replica.items() if isinstance(replica, dict) else [(None, replica)]:
            self._replicas[pattern].use(access)
        try:
            simulator = self._simulator or self._new_simulator()
            if round_number != self._round:
                self._round = round_number
                self._clock.begin_round()
                simulator.drop_episodes()
                self._outbox.clear()
            if version != self._policy.latest:
                in_use = {episode.policy_version for episode in simulator.running.values()}
                self._policy.add(version, self._load_policy(version, simulator, report), in_use)
            server = self._packed and self._packed.server
            simulator.one_at_a_time = bool(server and server.one_at_a_time is not False)
            report.width = simulator.width
            report.timing.remembering = bool(self._policy.copies)
            report.timing.skipping = bool(order.sink and not order.sink.keeps_observations)
            simulator.accept(order)
            if order.recall:
                report.handed_back += simulator.drop_queue()
            self._work(simulator, order, report)
            report.one_at_a_time = server.one_at_a_time if server and order.sink else None
        except Unavailable as reason:
            report.waiting, report.earlier_faults = str(reason), list(reason.earlier_faults)
            report.unfit, report.leaving = reason.unfit, isinstance(reason, Leaving)
        except (SpaceMismatch, WireError, FleetError) as error:
            report.error = _as_fleet_error(error)
            report.waiting = report.error.message
        if self._simulator and not self._lease:
            report.handed_back += self._simulator.drop_episodes(order.keep_queue)
        if self._simulator:
            report.versions = {episode.policy_version for episode in self._simulator.running.values()}
        return report

    def _new_simulator(self) -> Simulator:
        description = self._description = describe()
        require_recipe(description, self._recipe_hash)
        self._can = capabilities_of(description.env_type)
        self._memory = EpisodeMemory(description)
        self._bounds = ActionBounds(description.benchmark)
        self._simulator = self._simulator_for(
            for_task(description, self._task) if self._task else description
        )
        return self._simulator

    def _simulator_for(self, description: Description) -> Simulator:
        if plays_matches(description):
            return MatchSimulator(description, self._policy)
        kind = EnvSimulator if self._can.resets_one_env else SceneSimulator
        return kind(description, self._policy)

    def _load_policy(self, version: int, simulator: Simulator, report: Report) -> LoadedPolicy:
        assert self._packed
        if not self._packed.agents:
            return self._load(self._packed, version, simulator)
        self._team = Team(
            self._packed, simulator.spaces, lambda member: self._load(member, version, simulator), self._team
        )
        return self._team

    def _load(self, packed: PackedPolicy, version: int, simulator: Simulator) -> LoadedPolicy:
        if packed.policy == SHARED:
            pattern, _, version = packed.membership or (None, (), version)
            return SharedPolicy(self._replicas[pattern], version, self._needs_plain_states)
        if self._left_behind:
            raise Leaving(f"the policy before has left {self._left_behind} in its runner")
        policy = self._loader.load(
            packed, simulator.spaces, self._description, bool(self._description.agents)
        )
        if self._is_reused and self._traces and self._traces.has_other_variables:
            raise Leaving("the policy sets environment variables, so it needs a new runner")
        return policy

    def _work(self, simulator: Simulator, order: Order, report: Report) -> None:
        if not self._lease:
            self._lease = LeasedSimulator.from_agent()
            report.earlier_faults += self._lease.earlier_faults
            self._require_up_to_date(self._lease, report)
            simulator.attach(self._lease)
            self._clock.note_new_lease(report.timing)
        lease = self._lease
        # The client's calls for the rest of a file are queued behind this order.
        if order.sink and not self._outbox:
            try:
                self._fill(order.sink, simulator, lease, report)
            finally:
                self._close(order.sink, report)
        report.warnings |= {**lease.warnings, **self._policy.warnings, **self._bounds.warnings}
        if not self._can.seeds_episodes:  # no policy would make these repeat
            report.warnings.pop(UNREPEATABLE, None)
        simulator.add_to(report)
        if report.fault or not (lease.takes_episodes or simulator.running):
            lease.close()
            self._lease = None
            report.leaving = lease.leaving
            report.waiting = report.fault.message if report.fault else "its simulator is being replaced"

    def _require_up_to_date(self, lease: LeasedSimulator, report: Report) -> None:
        try:
            if not self._inputs or self._inputs.accepts(lease):
                return
        except SimulatorGone as gone:
            report.earlier_faults += filter(None, [gone.fault])
        lease.close()
        self._lease = None
        raise Unavailable("its simulator is being replaced", earlier_faults=report.earlier_faults)

    def _fill(self, sink: Sink, simulator: Simulator, lease: LeasedSimulator, report: Report) -> None:
        lease.meanwhile = sink.follower(simulator.running.values(), simulator.spaces)
        try:
            try:
                self._play(simulator, sink, report)
            except PolicyError:
                # The episodes that ended before it are kept, so their inputs count.
                with contextlib.suppress(SimulatorGone):
                    self._ask_loaded(lease)
                raise
            self._ask_loaded(lease)
            simulator.note_times(report.timing)
        except SimulatorGone as gone:
            _note_fault(gone, simulator, report)
        self._bounds.check(simulator.running.values(), simulator.spaces)
        report.receipts += sink.take(simulator.running.values(), simulator.spaces, report.fault)
        self._memory.warn_if_endless(simulator.running.values(), report.warnings)

    def _ask_loaded(self, lease: LeasedSimulator) -> None:
        lease.meanwhile = None
        if self._inputs:
            self._inputs.ask(lease)

    def _close(self, sink: Sink, report: Report) -> None:
        if self._inputs and self._packed:
            report.inputs = self._inputs.look(self._packed)
        closed = sink.close()
        if self._inputs:
            self._inputs.skip_own()
        report.receipts += closed.receipts
        report.files = self._outbox.send(closed.files)
        report.warnings |= closed.warnings

    def _play(self, simulator: Simulator, sink: Sink, report: Report) -> None:
        intake = Intake(sink, simulator.spaces, self._bounds, report)
        try:
            with self._clock.order(report):
                try:
                    self._run(simulator, sink, intake, report)
                finally:
                    intake.flush()
        except PolicyUnavailable as outage:
            _note_outage(outage, simulator, sink, report)
            time.sleep(_PAUSE_SECONDS)

    def _run(self, simulator: Simulator, sink: Sink, intake: Intake, report: Report) -> None:
        """The one loop of all sampling."""
        steps = finished = 0
        while simulator.has_work and (room := sink.room(steps, report.seconds, finished)) > 0:
            episodes = simulator.needing_actions()
            asked = self._clock.seconds
            try:
                ended, taken = simulator.play(episodes, room, report.timing)
            except PolicyUnavailable:
                self._clock.note_no_answer(asked)
                raise
            steps += taken
            finished += len(ended)
            report.seconds = self._clock.seconds
            if ended:
                self._policy.finish(ended)
            intake.add(ended)
            if sink.holds_whole_episodes:
                self._memory.check(simulator.running.values())
            if sink.wants_running(steps):
                intake.flush(simulator.running.values())
            if finished and self._lease and self._lease.leaving:
                break  # its worker may go before the order's time is up


def _note_outage(outage: PolicyUnavailable, simulator: Simulator, sink: Sink, report: Report) -> None:
    report.policy_obstacle, report.policy_timed_out = str(outage), outage.timed_out
    if outage.forgotten:
        dropped = simulator.drop(outage.forgotten)
        for episode in dropped:
            episode.truncated = True
        report.handed_back += (episode.index for episode in dropped)
        report.forgotten = Fault(kind="lost", message=str(outage), episodes=tuple(report.handed_back))
        report.receipts += sink.take(dropped, simulator.spaces, report.forgotten)


def _note_fault(gone: SimulatorGone, simulator: Simulator, report: Report) -> None:
    for episode in simulator.running.values():
        episode.truncated = not episode.terminated  # it may have ended, and failed while being filmed
        report.interrupted.append(episode.index)
    report.fault = gone.fault or Fault(
        kind="lost", message="the worker's agent has gone", episodes=tuple(report.interrupted)
    )


def _as_fleet_error(error: Exception) -> FleetError:
    if isinstance(error, FleetError):
        return error
    return not_plain_data(error) if isinstance(error, WireError) else EnvError(str(error))
