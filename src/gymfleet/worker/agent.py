"""Puts a worker together: its simulators, its Ray node, and the socket that lends one to the other."""

import contextlib
import json
import logging
import os
import shutil
import socket
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from gymfleet.errors import FleetError
from gymfleet.process.assignment import NodeResources
from gymfleet.process.memory import find_budget
from gymfleet.process.threads import thread_counts
from gymfleet.process.waiting import backoff
from gymfleet.raycompat.node import RayNode
from gymfleet.spec import names
from gymfleet.spec.faults import Fault
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.reports import NODE_ID_LENGTH, WorkerReport
from gymfleet.wire.channel import Channel
from gymfleet.wire.messages import DRAINING, AskState, Describe, Description, Failure, Lease, Refusal, State
from gymfleet.wire.values import WireError
from gymfleet.worker.activity import Activity
from gymfleet.worker.memory_guard import guard_memory
from gymfleet.worker.ray_membership import RayMembership, drain
from gymfleet.worker.recipes import recipe_hash, simulator_environment
from gymfleet.worker.requirements import installing, python_with
from gymfleet.worker.simulator_python import prepare_python
from gymfleet.worker.source_watch import WorkerSource
from gymfleet.worker.status_server import FaultLog
from gymfleet.worker.supervisor import Supervisor, WorkerState

log = logging.getLogger(__name__)
# Covers the moment between one holder's leaving and its simulator's noticing.
_LEASE_WAIT_SECONDS = 1
_UNTOLD_FAULTS = 10
_EXTERNAL_VARIABLES = (names.EXTERNAL_URL_VARIABLE, names.EXTERNAL_TOKEN_VARIABLE)


class Agent:
    """One worker: it keeps its simulators and its Ray node alive, and grants leases."""

    def __init__(self, job: RolloutJob, resources: NodeResources, head: str, scratch: Path) -> None:
        self._spec = spec = job.spec
        self._stopping = threading.Event()
        self._source = WorkerSource(spec, scratch)
        self._recipe_hash = recipe_hash(spec, self._source.hash)
        self._cache = scratch / names.REQUIREMENTS_FOLDER
        # The worker's state while it installs requirements.
        self._installing: State | None = None
        self._hurry = threading.Event()
        self._socket_path = scratch / names.AGENT_SOCKET_FILE
        count = spec.simulators_per_replica
        self._gpus = int(os.environ.get(names.GPUS_VARIABLE, 0)) or spec.rendering.gpus_used
        self.fault_log = FaultLog()
        # Faults of simulators that had no holder, for the next one to hear of.
        self._untold: deque[Fault] = deque(maxlen=_UNTOLD_FAULTS)
        worker = os.environ.get(names.WORKER_VARIABLE, "")
        self._variables = simulator_environment(resources.cpus // count)
        temporary = scratch / names.TEMPORARY_FOLDER
        shutil.rmtree(temporary, ignore_errors=True)  # of an agent that was killed
        temporary.mkdir(exist_ok=True)
        self._shared = WorkerState(job, worker, self._variables, self._note_fault, scratch=temporary)
        labels = {
            names.RECIPE_LABEL: self._recipe_hash,
            names.WORKER_OF_LABEL: names.worker_label(job.metadata.namespace, job.metadata.name),
            **({names.EXTERNAL_LABEL: "true"} if spec.env.can.calls_in else {}),
        }
        self._supervisors = [Supervisor(number, self._shared) for number in range(count)]
        self.activity = Activity(self._supervisors, self.fault_log)
        join = partial(
            RayNode.joining,
            head,
            scratch,
            resources,
            cpus=max(count, resources.cpus),
            gpus=self._gpus,
            offers={names.ray_resource(job.metadata.namespace, job.metadata.name): count},
            env=thread_counts(resources.cpus // count)
            | {names.AGENT_SOCKET_VARIABLE: str(self._socket_path)},
            label=",".join(map("=".join, labels.items())),
        )
        self._membership = RayMembership(head, join)

    def stop(self, at_once: bool) -> None:
        if at_once:
            self._hurry.set()
        self._stopping.set()

    def state(self) -> State:
        if self._stopping.is_set():
            # Whoever hears DRAINING leaves, and until Ray knows of it would be placed here again.
            reason = DRAINING if self._shared.leaving.is_set() else "Stopping"
            return State(False, reason, "the worker is draining")
        if fault := self._unfit():
            return State(False, "EnvFailed", fault.headline, fault.model_dump_json())
        if state := self._installing:
            return state
        if unbuilt := [supervisor for supervisor in self._supervisors if not supervisor.built]:
            return State(False, "Starting", unbuilt[0].activity)
        if not self._membership.joined:
            return State(False, self._membership.failure or "Starting", self._membership.obstacle)
        return State(True, "Ready", "")

    def report(self) -> WorkerReport:
        state, unfit = self.state(), self._unfit()
        return WorkerReport(
            ready=state.ready,
            reason=state.reason,
            message=state.message,
            mistake=bool(unfit and unfit.field),
            simulators=self.activity.reports(),
            faults=self.fault_log.tally(),
            ray_node=(self._membership.node_id or "")[:NODE_ID_LENGTH] or None,
            renderer=next((s.built.renderer for s in self._supervisors if s.built), None),
            new_source=self._source.newer,
        )

    def run(self) -> None:
        self._socket_path.unlink(missing_ok=True)
        listener = socket.create_server(str(self._socket_path), family=socket.AF_UNIX)
        _essential_thread(lambda: self._accept(listener))
        _essential_thread(lambda: self._source.watch(self._stopping))
        install = partial(prepare_python, self._spec.env)
        message = installing("spec.env.requirements", self._spec.env.requirements)
        if not (python := self._installed(names.SIMULATOR_PYTHON_VARIABLE, message, install)):
            return
        self._variables[names.SIMULATOR_PYTHON_VARIABLE] = python
        threads = [_essential_thread(supervisor.run) for supervisor in self._supervisors]
        _essential_thread(lambda: guard_memory(self._supervisors, find_budget(), self._shared.stopping))
        _essential_thread(lambda: self.activity.run(self._shared.stopping))
        while not self._all_built() and not self._stopping.wait(0.05):
            pass
        install = partial(python_with, self._spec.requirements)
        message = installing("spec.requirements", self._spec.requirements)
        if python := self._installed(names.PYTHON_VARIABLE, message, install):
            self._membership.run(python, self._stopping, self._drain)
        # Simulators stop after the Ray node, so that holders see a lost pod rather than crashes.
        self._shared.stopping.set()
        for thread in threads:
            thread.join()

    def _drain(self, node: RayNode, heads: Sequence[str]) -> None:
        def holds_episodes() -> bool:
            return any(supervisor.holds_episodes for supervisor in self._supervisors)

        self._shared.closing.set()
        drain(node, heads, self._spec.drain_seconds, self._shared.leaving, self._hurry, holds_episodes)
        if holds_episodes():
            log.warning("stopping with episodes that are open, or that no sampler has delivered")

    def _installed(self, variable: str, message: str, install: Callable[..., str]) -> str | None:
        """The interpreter that `install` returns, or None if the worker is stopped first."""
        if os.environ.get(variable):  # a local run has installed them already
            return os.environ[variable]
        self._installing = State(False, "Starting", message)
        failures = 0
        while not self._stopping.wait(backoff(failures)):
            try:
                python = install(self._cache, Path.cwd(), self._stopping)
            except FleetError as error:  # the index may only be down
                log.error("%s", error)
                self._installing = State(False, "RequirementsFailed", error.headline)
                failures += 1
            else:
                self._installing = None
                return python
        return None

    def _all_built(self) -> bool:
        """Whether each simulator was built at least once. A worker stays ready while it replaces one."""
        return all(supervisor.built for supervisor in self._supervisors)

    def _unfit(self) -> Fault | None:
        return next(filter(None, (supervisor.failures.unfit for supervisor in self._supervisors)), None)

    def _note_fault(self, fault: Fault, told: bool) -> None:
        self.fault_log.add(fault)
        if not told:
            with self._shared.changed:
                self._untold.append(fault)

    def _take_untold(self) -> list[Fault]:
        with self._shared.changed:
            faults = list(self._untold)
            self._untold.clear()
        return faults

    def _accept(self, listener: socket.socket) -> None:
        while True:
            connection, _ = listener.accept()
            connection.settimeout(10)
            threading.Thread(target=self._answer, args=(Channel(connection),), daemon=True).start()

    def _answer(self, caller: Channel) -> None:
        with contextlib.ExitStack() as cleanup, contextlib.suppress(OSError):
            cleanup.enter_context(caller)
            try:
                request = caller.receive()
            except WireError as error:
                caller.send(Failure(str(error)))
                return
            if isinstance(request, AskState):
                caller.send(self.state())
            elif isinstance(request, Describe):
                caller.send(self._description())
            elif not isinstance(request, Lease):
                caller.send(Failure(f"an agent does not answer {type(request).__name__}"))
            elif self._lend(caller, request):
                cleanup.pop_all()  # the supervisor closes it when the lease ends
            else:
                earlier_faults = [fault.model_dump_json() for fault in self._take_untold()]
                message = self.state().message or self._why_none_is_free()
                is_unfit = self._unfit() is not None
                caller.send(Refusal(message, is_unfit, earlier_faults, leaving=self._shared.leaving.is_set()))

    def _why_none_is_free(self) -> str:
        starting = [it.activity for it in self._supervisors if it.process and it.process.building]
        return starting[0] if starting else "every simulator is leased or being replaced"

    def _description(self) -> Description | Failure:
        built, spec = self._supervisors[0].built, self._spec
        if not (built and self._all_built()):
            return Failure(self.state().message)
        tried = {name: it for s in self._supervisors if s.built for name, it in s.built.tasks.items()}
        tasks = {
            task.name: tried.get(task.name, {"max_episode_steps": spec.env.step_limit(task)})
            for task in spec.env.tasks
        }
        return Description(
            self._recipe_hash,
            spec.seed,
            spec.envs_per_simulator,
            spec.simulators_per_replica,
            spec.health.failure_limit,
            **vars(replace(built, tasks=tasks)),
            gpus=self._gpus,
            env_type=spec.env.type,
            benchmark=spec.env.benchmark,
            source_hash=self._source.hash,
            launched=json.loads(os.environ.get(names.LAUNCHED_DIGEST_VARIABLE, "[]")),
            policy_seconds=spec.health.policy_timeout_seconds,
            max_episode_bytes=spec.health.max_episode_bytes,
            instructions=spec.env.instructions,
            success_rules=spec.env.success_rules,
            job=self._shared.job.for_workers(),
            shared=[spec.shared.replicas, spec.shared.max_batch] if spec.shared else None,
            external=[os.environ[name] for name in _EXTERNAL_VARIABLES] if spec.env.can.calls_in else None,
        )

    def _lend(self, caller: Channel, request: Lease) -> bool:
        brought = caller.receive_socket() if request.brings_socket else None
        with brought or contextlib.nullcontext(), self._shared.changed:
            idle = self._shared.changed.wait_for(
                lambda: [s for s in self._supervisors if s.idle], _LEASE_WAIT_SECONDS
            )
            should_move = self._shared.leaving.is_set() and request.can_move
            if not idle or should_move or self._shared.stopping.is_set():
                return False
            idle[0].lend(caller, self._take_untold(), brought)
            return True


def _essential_thread(work: Callable[[], None]) -> threading.Thread:
    """Starts a thread whose failure ends the agent: a restart beats a worker that only looks alive."""

    def run() -> None:
        try:
            work()
        except Exception:
            log.exception("the agent cannot go on")
            os._exit(1)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread
