"""Keeps one simulator alive, and lends it out."""

import contextlib
import logging
import socket
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from gymfleet.spec.faults import Fault
from gymfleet.spec.model import RolloutJob
from gymfleet.wire import progress
from gymfleet.wire.channel import Channel
from gymfleet.wire.messages import Built, Fresh, Released, Tried
from gymfleet.worker.failure_streak import STEADY_SECONDS, FailureStreak
from gymfleet.worker.fault_reports import examine, with_output
from gymfleet.worker.lease import AgentLease
from gymfleet.worker.recipes import recipe_for
from gymfleet.worker.simulator_process import Broken, SimulatorProcess

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WorkerState:
    """What a worker's supervisors share."""

    job: RolloutJob
    worker: str
    env: Mapping[str, str]
    # Gets each fault, and whether a lease's holder was told of it.
    on_fault: Callable[[Fault, bool], None]
    stopping: threading.Event = field(default_factory=threading.Event)
    # Holders are to move to other workers.
    leaving: threading.Event = field(default_factory=threading.Event)
    # Guards the supervisors' state, so that one can wait for any of them to be idle.
    changed: threading.Condition = field(default_factory=threading.Condition)
    # No more episodes are to call in.
    closing: threading.Event = field(default_factory=threading.Event)
    echo: bool = True
    # Where simulators get their temporary folders. None is the system's.
    scratch: Path | None = None


class Supervisor:
    """Starts, tries, lends and replaces the simulator with that number."""

    def __init__(self, number: int, shared: WorkerState, tried: Tried | None = None) -> None:
        """`tried` is the result of an earlier trial of the same job, which is then not repeated."""
        self._number, self._shared = number, shared
        spec = shared.job.spec
        # A worker's simulators share the work of trying every task once. A benchmark's tasks are alike.
        to_try = 1 if spec.env.benchmark else len(spec.env.tasks)
        tasks = list(range(1 + number, to_try, spec.simulators_per_replica))
        recipe = replace(recipe_for(spec), number=number, trial_tasks=tasks)
        self._recipe = tried.applied_to(recipe) if tried else recipe
        self._lease: AgentLease | None = None
        self._earlier = dict.fromkeys((progress.STEPS, progress.STEP_NANOSECONDS, progress.EPISODES), 0)
        self._counting = threading.Lock()
        self.process: SimulatorProcess | None = None
        self.built: Built | None = None
        # What the latest trial found. It counts once new envs have been built after it.
        self.tried = tried
        self.failures = FailureStreak()
        self.idle = False
        self.faults = self.recycled = 0
        # What a simulator of this env takes when it is new.
        self.usual_memory = 0

    @property
    def state(self) -> str:
        if self.failures.unfit:
            return "failing"
        if self._lease:
            return "leased"
        return "idle" if self.idle else "starting"

    @property
    def activity(self) -> str:
        return process.activity if (process := self.process) else "starting a simulator"

    @property
    def holds_episodes(self) -> bool:
        """Whether the simulator is a gateway with episodes that are open, or not yet delivered."""
        return bool((process := self.process) and process.progress.header[progress.HELD])

    def total(self, position: int) -> int:
        """The sum of one of `Progress`'s counters, over the present simulator and all before it."""
        with self._counting:
            process = self.process
            return self._earlier[position] + (process.progress.header[position] if process else 0)

    def lend(
        self, holder: Channel, earlier_faults: list[Fault], brought: socket.socket | None = None
    ) -> None:
        """Lends the idle simulator to `holder`. The caller must hold `changed`."""
        assert self.process
        self.idle = False
        self._lease = AgentLease(holder, self.process.control, earlier_faults, brought)

    def run(self, only_trial: bool = False) -> None:
        shared = self._shared
        while not (shared.stopping.is_set() or (only_trial and self.tried)):
            health = shared.job.spec.health
            with SimulatorProcess(self._recipe, health, shared.env, shared.echo, shared.scratch) as process:
                self.process = process
                fault = self._live(process)
            totals = {position: self.total(position) for position in self._earlier}
            with self._counting:
                self.process, self._earlier = None, totals
            if fault:
                fault = with_output(fault, process.child.tail)
                self._report(fault)
                shared.stopping.wait(self.failures.failed(fault))
                if self.failures.needs_trial:
                    self._recipe = replace(self._recipe, tried=False)
            else:
                self._end_lease()

    def _live(self, process: SimulatorProcess) -> Fault | None:
        """Runs one simulator from its start until it should be killed, and returns its fault, if any."""
        try:
            try:
                self._serve(process)
            finally:
                with self._shared.changed:
                    self.idle = False
            if self._lease:
                self._lease.cut()
            if not process.building:
                process.close_envs()
            return None
        except Broken as broken:
            failure = broken.failure
        if process.building and process.memory_when_built and not (failure and failure.kind == "hang"):
            log.info("simulator %d could not build its envs a second time, so it is replaced", self._number)
            return None
        fault = examine(
            process, failure, self._shared.job, worker=self._shared.worker, simulator=self._number
        )
        if failure and failure.kind != "hang" and failure is not process.verdict:
            with contextlib.suppress(Broken):
                process.close_envs()
        return fault

    def _serve(self, process: SimulatorProcess) -> None:
        """Returns when the simulator is to be replaced without a fault."""
        process.begin_build(self._recipe)
        header = process.progress.header
        uses_when_built, steady_at = 0, float("inf")
        while not self._shared.stopping.is_set():
            header[progress.LEAVING] = self._shared.leaving.is_set()
            header[progress.CLOSING] = self._shared.closing.is_set()
            message = process.poll()
            if isinstance(message, Tried):
                # A trial leaves marks in modules and engines too, so this process serves nobody.
                self.tried, self._recipe = message, message.applied_to(self._recipe)
                with contextlib.suppress(Broken):  # an env that cannot close can still serve
                    process.close_envs()
                return
            if isinstance(message, Built | Fresh):
                self._note_built(process, message)
                uses_when_built = header[progress.EPISODES] + header[progress.CALLS]
                steady_at = min(steady_at, time.monotonic() + STEADY_SECONDS)
            elif isinstance(message, Released):
                self._end_lease()
                used = header[progress.EPISODES] + header[progress.CALLS] > uses_when_built
                process.measure(census=True)
                # New envs in the same process are quicker, but would leave the old ones' helpers running.
                if header[progress.RETIRE] or (used and process.helpers) or self._shared.stopping.is_set():
                    break
                if used:
                    process.begin_build(self._recipe)
                else:
                    self._offer()
            has_gone_on = header[progress.EPISODES] > process.recipe.envs
            if has_gone_on or time.monotonic() > steady_at:
                self.failures.proved_itself()
            if has_gone_on and process.recipe.tried:
                self.failures.finished_an_episode()
            with self._shared.changed:
                if (self.idle and header[progress.RETIRE]) or (self._lease and self._lease.overdue()):
                    self.idle = False
                    break
        if header[progress.RETIRE]:
            self.recycled += 1
            self.failures.proved_itself()

    def _note_built(self, process: SimulatorProcess, message: Built | Fresh) -> None:
        built = message if isinstance(message, Built) else self.tried and self.tried.built
        assert built
        log.info("simulator %d is ready, as process %d", self._number, process.pid)
        process.end_build()
        self.usual_memory = process.memory_when_built
        self.failures.started()
        self.built = replace(built, tasks=self.built.tasks) if self.built else built
        self._recipe.trial_tasks = []
        self._offer()

    def _offer(self) -> None:
        with self._shared.changed:
            self.idle = True
            self._shared.changed.notify_all()

    def _report(self, fault: Fault) -> None:
        evidence = "\n".join(filter(None, (fault.traceback, fault.stack))).rstrip()
        fields = {"fault": fault.id, "kind": fault.kind, "simulator": self._number}
        log.error("fault %s, %s in simulator %d: %s", *fields.values(), fault.headline, extra=fields)
        if evidence:
            log.error("%s", evidence, extra=fields)
        self.faults += 1
        if fault.starting and fault.seed is not None:
            # One bad seed must not pass for an env that cannot start.
            self._recipe = replace(self._recipe, trial_seed=self._recipe.trial_seed + 1)
        self._shared.on_fault(fault, self._lease is not None)
        self._end_lease(fault)

    def _end_lease(self, fault: Fault | None = None) -> None:
        lease, self._lease = self._lease, None
        if lease:
            lease.end(fault)
