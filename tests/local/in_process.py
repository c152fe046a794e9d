"""A Run whose runners are objects in the test's own process. The simulator is real, and there is no Ray."""

import contextlib
import json
import sys
from unittest import mock

from gymfleet.leasing.workers import Workers
from gymfleet.policies.loading import unpack
from gymfleet.sampling.orders import Order
from gymfleet.sampling.player import Player
from gymfleet.sampling.runner import Runner
from gymfleet.sampling.runner_handle import RunnerHandle
from gymfleet.wire.messages import Description
from tests.local.supervised import supervised
from tests.support.paths import SAMPLES
from tests.support.waiting import wait_for


class InProcessPlayer(Player):
    """Takes the place of `RunnerPool`. Its one runner carries out each order as it is sent."""

    def _start(self):
        super()._start()
        self._runner = Runner(self._description.recipe_hash, [], None, self._watched)
        self._runners.append(RunnerHandle(self._description.envs_per_simulator, actor=None, location=None))

    def _next(self, plan, seconds):
        if plan.ready:
            return plan.take()
        [handle] = self._runners
        _, order = next(plan.orders([handle]), (handle, Order(keep_queue=True)))
        handle.orders.append(order)
        handle.calls.append((None, 0))
        report = self._runner.advance(order, 1, 0, self._latest[1], None)
        for file in report.files:
            self._store_file(file.name, file.size, [file.start])
        self._note(handle, report)
        plan.enter(handle, report)
        self._tell_user(report)
        return plan.take() if plan.ready else None

    def close(self):
        super().close()
        if self._runner._lease:
            self._runner._lease.close()


class Loader:
    """Takes the place of `TimedLoader`, whose deadline would end the test's process."""

    def __init__(self, client_paths):
        pass

    def load(self, packed, spaces, description, masked):
        env = json.loads(description.job)["spec"]["env"]
        return unpack(packed, spaces, masked, env=env)


@contextlib.contextmanager
def workers_in_process(**spec):
    """Yields the `Workers` to give to `Run.play`."""
    with supervised(**spec) as worker, contextlib.ExitStack() as stack:
        built, job = wait_for(lambda: worker.supervisor.built, "a simulator", period=0.02), worker.site.job
        workers = Workers("team", "job", local=True)
        workers.known = Description(
            "", 0, job.spec.envs_per_simulator, 1, 0, **vars(built), job=job.for_workers()
        )
        patches = {
            "runs.run.player_class": lambda _: InProcessPlayer,
            "sampling.runner.describe": lambda: workers.known,
            "sampling.runner.TimedLoader": Loader,
            "sampling.runner.LeasedSimulator.from_agent": worker.lease,
        }
        for name, replacement in patches.items():
            stack.enter_context(mock.patch(f"gymfleet.{name}", replacement))
        stack.enter_context(mock.patch("sys.path", [str(SAMPLES), *sys.path]))
        yield workers
