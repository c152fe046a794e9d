"""The Ray actor that holds one simulator's lease, and joins that simulator to the policy and a sink."""

import os
import time

import ray

from gymfleet.episodes.batches import SpaceMismatch
from gymfleet.episodes.memory_limit import EpisodeMemory
from gymfleet.errors import EnvError, FleetError, PolicyError
from gymfleet.leasing.lease import (
    LeasedSimulator,
    Leaving,
    SimulatorGone,
    Unavailable,
    describe,
    require_recipe,
)
from gymfleet.leasing.tasks import for_task
from gymfleet.policies.deadline import TimedLoader
from gymfleet.policies.loading import PackedPolicy
from gymfleet.policies.versions import ErrorsAsActions, PolicyVersions, not_plain_data
from gymfleet.sampling.gateway_simulator import GatewaySimulator
from gymfleet.sampling.input_watch import InputWatch, WatchedPaths
from gymfleet.sampling.orders import Order, Report
from gymfleet.sampling.scene_simulator import SceneSimulator
from gymfleet.sampling.simulator import EnvSimulator, Simulator
from gymfleet.sampling.sinks import Sink
from gymfleet.spec.capabilities import capabilities_of
from gymfleet.spec.faults import Fault
from gymfleet.wire.values import WireError


class Runner:
    """Carries out a plan's orders on one simulator. A sampler has one for each simulator that it uses."""

    def __init__(
        self, recipe_hash: str, client_paths: list[str], task: str | None, watched: WatchedPaths | None
    ) -> None:
        self._recipe_hash, self._task = recipe_hash, task
        self._loader = TimedLoader(client_paths)
        self._inputs = InputWatch(watched) if watched else None
        self._packed: PackedPolicy | None = None
        self._policy = PolicyVersions()
        self._simulator: Simulator | None = None
        self._lease: LeasedSimulator | None = None
        self._round = 0

    def location(self) -> tuple[str, int]:
        """Its node and its process, where the stack of a policy that hung can be found."""
        return ray.get_runtime_context().get_node_id(), os.getpid()

    def advance(self, order: Order, round_number: int, version: int, policy: PackedPolicy | None) -> Report:
        """Carries out an order. A new round drops earlier episodes. A policy comes with a new version."""
        report = Report()
        self._packed = policy or self._packed
        try:
            simulator = self._simulator or self._new_simulator()
            if round_number != self._round:
                self._round = round_number
                simulator.drop_episodes()
            if version != self._policy.latest:
                self._load_policy(version, simulator, report)
            report.width = simulator.width
            simulator.accept(order)
            self._work(simulator, order, report)
        except Unavailable as reason:
            report.waiting, report.earlier_faults = str(reason), list(reason.earlier_faults)
            report.unfit, report.leaving = reason.unfit, isinstance(reason, Leaving)
        except (SpaceMismatch, WireError, FleetError) as error:
            report.error = _as_fleet_error(error)
            report.waiting = report.error.message
        if self._simulator and not self._lease:
            report.handed_back = self._simulator.drop_episodes(order.keep_queue)
        return report

    def _new_simulator(self) -> Simulator:
        description = describe()
        require_recipe(description, self._recipe_hash)
        self._can = can = capabilities_of(description.env_type)
        self._memory, self._policy_seconds = EpisodeMemory(description), description.policy_seconds
        kind = GatewaySimulator if can.calls_in else EnvSimulator if can.resets_one_env else SceneSimulator
        self._simulator = kind(for_task(description, self._task), self._policy)
        return self._simulator

    def _load_policy(self, version: int, simulator: Simulator, report: Report) -> None:
        assert self._packed
        in_use = {episode.policy_version for episode in simulator.running.values()}
        try:
            policy = self._loader.load(
                self._packed, simulator.spaces, self._policy_seconds, self._can.masks_actions
            )
        except PolicyError as error:
            if not self._can.calls_in:
                raise
            report.error = error
            self._policy.add(version, ErrorsAsActions(error), in_use)
        else:
            # Callers are told of a failure, and a later policy may serve them.
            self._policy.add(version, ErrorsAsActions(policy) if self._can.calls_in else policy, in_use)

    def _work(self, simulator: Simulator, order: Order, report: Report) -> None:
        if not self._lease:
            self._lease = LeasedSimulator.from_agent()
            report.earlier_faults += self._lease.earlier_faults
            simulator.attach(self._lease)
        lease = self._lease
        if order.sink:
            try:
                self._run(simulator, order.sink, report)
                if self._inputs:
                    report.inputs = self._inputs.look(lease)
            except SimulatorGone as gone:
                _note_fault(gone, simulator, report)
            report.receipts += order.sink.take(simulator.running.values(), simulator.spaces, report.fault)
            self._memory.warn_if_endless(simulator.running.values(), report.warnings)
        report.warnings |= lease.warnings
        simulator.add_to(report)
        if report.fault or not (lease.takes_episodes or simulator.running):
            lease.close()
            self._lease, report.leaving = None, lease.leaving
            report.waiting = report.fault.message if report.fault else "its simulator is being replaced"

    def _run(self, simulator: Simulator, sink: Sink, report: Report) -> None:
        """The one loop of all sampling."""
        started, steps = time.monotonic(), 0
        while simulator.has_work and not sink.is_full(steps, report.seconds, len(report.receipts)):
            episodes = simulator.needing_actions()
            ended = simulator.step(episodes, self._policy.choose(episodes))
            if ended:
                report.receipts += sink.take(ended, simulator.spaces)
            if sink.holds_whole_episodes:
                self._memory.check(simulator.running.values())
            steps, report.seconds = steps + 1, time.monotonic() - started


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
