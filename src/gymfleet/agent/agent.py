"""Puts a worker together: its simulators, its Ray node, and the socket that lends one to the other."""

import contextlib
import logging
import os
import socket
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

from gymfleet.agent.membership import Membership
from gymfleet.agent.recipes import recipe_for, recipe_hash
from gymfleet.agent.supervisor import Supervisor
from gymfleet.host.assignment import Share
from gymfleet.host.ray_node import RayNode
from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet.wire.channel import Channel
from gymfleet.wire.messages import (
    AGENT_SOCKET_VARIABLE,
    Describe,
    Description,
    Failure,
    Inquire,
    Lease,
    State,
)
from gymfleet.wire.values import WireError

log = logging.getLogger(__name__)
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "LP_NUM_THREADS")
# Covers the moment between one holder's leaving and its simulator's noticing.
_LEASE_WAIT_SECONDS = 1


class Agent:
    def __init__(
        self, job: RolloutJob, share: Share, head: str, scratch: Path, stopping: threading.Event
    ) -> None:
        self._spec = spec = job.spec
        self._stopping = stopping
        self._changed = threading.Condition()
        self._socket_path = scratch / names.AGENT_SOCKET_FILE
        count = spec.simulators_per_replica
        # Libraries size their thread pools by the node's cores, not by the pod's share of them.
        threads = {name: os.environ.get(name, str(max(1, share.cpus // count))) for name in _THREAD_COUNTS}
        # A fixed hash seed keeps the order of sets, and all that follows from it, the same everywhere.
        simulator_env = {"PYTHONHASHSEED": "0", **os.environ, **threads}
        self._supervisors = [
            Supervisor(
                f"simulator {i}",
                recipe_for(spec),
                simulator_env,
                spec.health.start_timeout_seconds,
                self._changed,
            )
            for i in range(count)
        ]
        self._membership = Membership(
            head,
            lambda: RayNode.joining(
                head,
                scratch,
                share,
                cpus=max(count, share.cpus),
                offers={names.ray_resource(job.metadata.namespace, job.metadata.name): count},
                env={**threads, AGENT_SOCKET_VARIABLE: str(self._socket_path)},
            ),
        )

    def state(self) -> State:
        if self._stopping.is_set():
            return State(False, "Stopping", "shutting down")
        if failure := self._start_failure():
            return State(False, "EnvFailed", failure.message, failure.field, failure.details)
        if not self._all_working():
            return State(False, "Starting", "building simulators")
        if not self._membership.joined:
            return State(
                False, "RayFailed" if self._membership.failed else "Starting", self._membership.obstacle
            )
        return State(True, "Ready", "")

    def run(self) -> None:
        self._socket_path.unlink(missing_ok=True)
        listener = socket.create_server(str(self._socket_path), family=socket.AF_UNIX)
        _essential_thread(lambda: self._accept(listener))
        # Simulators stop after the Ray node, so that holders see a lost pod rather than crashes.
        left_ray = threading.Event()
        threads = [_essential_thread(partial(s.run, left_ray)) for s in self._supervisors]
        while not self._all_working() and not self._stopping.wait(0.05):
            pass
        self._membership.run(self._stopping)
        left_ray.set()
        for thread in threads:
            thread.join()

    def _all_working(self) -> bool:
        return all(supervisor.working for supervisor in self._supervisors)

    def _start_failure(self) -> Failure | None:
        return next(filter(None, (supervisor.start_failure for supervisor in self._supervisors)), None)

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
            if isinstance(request, Inquire):
                caller.send(self.state())
            elif isinstance(request, Describe):
                caller.send(self._description())
            elif isinstance(request, Lease) and self._lend(caller):
                cleanup.pop_all()  # the supervisor closes it when the lease ends
            else:
                caller.send(self._refusal())

    def _description(self) -> Description | Failure:
        built = self._supervisors[0].built
        if built is None:
            return self._refusal()
        spec = self._spec
        return Description(recipe_hash(spec), spec.seed, spec.envs_per_simulator, **vars(built))

    def _lend(self, caller: Channel) -> bool:
        with self._changed:
            idle = self._changed.wait_for(
                lambda: [s for s in self._supervisors if s.idle], _LEASE_WAIT_SECONDS
            )
            if not idle or self._stopping.is_set():
                return False
            idle[0].lend(caller)
            return True

    def _refusal(self) -> Failure:
        return self._start_failure() or Failure(self.state().message or "every simulator is leased")


def _essential_thread(work: Callable[[], None]) -> threading.Thread:
    """If this work raises, the agent exits: a restart is better than a worker that only looks alive."""

    def run() -> None:
        try:
            work()
        except Exception:
            log.exception("the agent cannot go on")
            os._exit(1)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    return thread
