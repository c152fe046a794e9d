"""How the kernel schedules the simulators of a lock-step env."""

import os

import pytest

from tests.local.commands import descendants
from tests.local.supervised import fleet_without_ray

pytestmark = pytest.mark.slow


def test_only_a_simulator_with_slow_steps_waits_its_turn():
    with fleet_without_ray(1, env={"factory": "sample_envs:Walk"}) as fleet:
        env, policies = fleet.env(), []
        # A quick step's time is a mean of many, since a busy machine may hold one up.
        for seconds, steps in (0, 500), (0.5, 2):
            env.reset()
            env.set_wrapper_attr("step_seconds", seconds)
            for _ in range(steps):
                if any(env.step(env.action_space.sample())[2:4]):
                    env.reset()
            env.reset()
            policies += [os.sched_getscheduler(it.pid) for it in descendants("gymfleet.simulator")]
    assert policies == [os.SCHED_OTHER, os.SCHED_BATCH]
