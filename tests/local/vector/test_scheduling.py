"""How the kernel schedules a simulator."""

import contextlib
import os

import pytest

from gymfleet.wire.lease_messages import Reset, Step
from tests.local.commands import descendants
from tests.local.supervised import supervised

pytestmark = pytest.mark.slow


def test_a_simulator_waits_its_turn_only_while_its_slow_steps_hold_a_lock_step_client_up():
    def policy_after(reset):
        simulator.run(reset)
        [process] = descendants("gymfleet.simulator")
        return os.sched_getscheduler(process.pid)

    # Only the four envs together are slow.
    env = {"factory": "sample_envs:Walk", "kwargs": {"step_seconds": 0.0005}}
    with supervised(env=env, envsPerSimulator=4) as worker, contextlib.closing(worker.lease()) as simulator:
        assert policy_after(Reset([0], [0])) == os.SCHED_OTHER
        simulator.run(Step([0], [[0.0, 0.0]]))
        assert policy_after(Reset([0], [0])) == os.SCHED_BATCH
        assert policy_after(Reset([0], [0], independent=True)) == os.SCHED_OTHER
