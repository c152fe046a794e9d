"""A real simulator under its real supervisor, without Ray."""

import contextlib
import itertools
import os
import socket
import threading

import numpy as np

from gymfleet.client.fleet import Fleet
from gymfleet.leasing.lease import LeasedSimulator
from gymfleet.leasing.provider import SimulatorProvider
from gymfleet.leasing.workers import Workers
from gymfleet.wire.channel import Channel
from gymfleet.wire.lease_messages import Reset, Step
from gymfleet.wire.messages import Description
from gymfleet.worker.supervisor import Supervisor, WorkerState
from tests.support.jobs import make_job
from tests.support.paths import SAMPLES
from tests.support.waiting import wait_for

ACTIONS = [np.float32([0.1 * step, -0.5]) for step in range(1, 7)]


class Worker:
    def __init__(self, variables, spec):
        self.faults = []
        self._seen = 0
        imports = os.pathsep.join(filter(None, (str(SAMPLES), os.environ.get("PYTHONPATH"))))
        env = os.environ | {"PYTHONPATH": imports, "DISPLAY": ":12345"} | variables
        self.site = WorkerState(make_job(**spec), "worker", env, lambda fault, _: self.faults.append(fault))
        self.supervisor = Supervisor(0, self.site)
        self.cleanup = contextlib.ExitStack()

    def lend(self, holder):
        def is_idle():
            assert not self.supervisor.failures.unfit, self.supervisor.failures.unfit.headline
            return self.supervisor.idle

        wait_for(is_idle, lambda: f"an idle simulator ({self.faults})", period=0.02)
        with self.site.changed:
            self.supervisor.lend(holder, [])

    def lease(self):
        near, far = map(Channel, socket.socketpair())
        self.lend(far)
        return self.cleanup.enter_context(contextlib.closing(LeasedSimulator.accept(near, near.receive())))

    def next_fault(self):
        wait_for(lambda: len(self.faults) > self._seen, "a fault", timeout=60, period=0.02)
        self._seen += 1
        return self.faults[self._seen - 1]


@contextlib.contextmanager
def supervised(variables=None, **spec):
    worker = Worker(variables or {}, spec)
    thread = threading.Thread(target=worker.supervisor.run)
    thread.start()
    with worker.cleanup:
        try:
            yield worker
        finally:
            worker.site.stopping.set()
            thread.join()


def play(simulator, seed, index=None, slot=0):
    """One episode of the env Unruly. Returns the reset's info and the observations."""
    [[observation, info]] = simulator.run(Reset([slot], [seed], None if index is None else [index]))
    observations = [observation] + [simulator.run(Step([slot], [action]))[0][0] for action in ACTIONS]
    return info, [each["position"] for each in observations]


class _Reservation:
    def __init__(self, worker):
        self.lease = worker.lease

    def close(self):
        pass


class _Supply(SimulatorProvider):
    def __init__(self, workers):
        super().__init__(Workers("team", "job"))
        self._next = itertools.cycle(workers)
        built = wait_for(lambda: workers[0].supervisor.built, "a simulator", period=0.02)
        spec = workers[0].site.job.spec
        self.workers.known = Description(
            "", 0, spec.envs_per_simulator, 1, 0, **vars(built), env_type=spec.env.type
        )

    def new_reservation(self):
        return _Reservation(next(self._next))

    def room_for(self, count, wait):
        return contextlib.nullcontext()


@contextlib.contextmanager
def fleet_without_ray(simulators, variables=None, **spec):
    """For what lock-step envs do once they have simulators."""
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(supervised(variables, **spec)) for _ in range(simulators)]
        yield stack.enter_context(Fleet(_Supply(workers), contextlib.ExitStack(), 60))
