"""A copy of `fleet.env()` has a simulator of its own, however it was made."""

import copy
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from tests.local.commands import descendants
from tests.samples.sample_envs import Walk
from tests.support.vectors import assert_same
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
STILL = np.zeros(2, np.float32)


@pytest.fixture
def original(fleet):
    """In an episode, which must go on undisturbed once the test has used its copy."""
    plain = Walk()
    with fleet.env(wait_timeout=60) as env:
        env.reset(seed=0), plain.reset(seed=0)
        env.pid = env.step(STILL)[4]["pid"]
        plain.step(STILL)
        yield env
        *outcome, info = env.step(STILL)
        assert_same(outcome, list(plain.step(STILL)[:4]))
        assert info == {"pid": env.pid}


def use(env):
    """Returns the id of the simulator's process, having killed it once to see that faults come through."""
    with pytest.raises(ResetNeeded):
        env.step(STILL)
    env.reset(seed=1)
    os.kill(pid := env.step(STILL + 1)[4]["pid"], signal.SIGKILL)
    assert env.step(STILL)[4] == {"fault": "crash"}
    env.reset()
    env.close()
    return pid


@pytest.mark.parametrize("copied", [copy.copy, copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_in_this_process(original, copied):
    assert use(copied(original)) != original.pid


def test_a_forked_process(original):
    context = multiprocessing.get_context("fork")
    pid = context.Value("i")
    child = context.Process(target=lambda: setattr(pid, "value", use(original)))
    child.start()
    child.join(120)
    assert (child.exitcode, pid.value != original.pid) == (0, True)


def test_a_subprocess_that_got_only_some_simulators_gives_them_back(fleet, monkeypatch):
    monkeypatch.setattr("gymfleet.vector.simulators._STALL_SECONDS", 0.5)
    child = multiprocessing.get_context("fork").Process(target=lambda: fleet.vector_env(4).close())
    with fleet.env() as first, fleet.env(wait_timeout=60) as second:
        first.reset()
        child.start()
        wait_for(lambda: len(descendants("ray::Holder")) == 2, "the child to take the other simulator")
        second.reset()
        assert child.is_alive()
    child.join(120)
    assert child.exitcode == 0


def test_a_new_process_that_is_killed_gives_its_simulator_back(original):
    code = """
import os, pickle, sys
env = pickle.load(sys.stdin.buffer)
env.reset()
print(env.step(env.action_space.sample())[4]["pid"], flush=True)
os.kill(os.getpid(), 9)
"""
    pickled = pickle.dumps(original)
    assert os.environ["RAY_AUTH_TOKEN"].encode() not in pickled
    result = subprocess.run([sys.executable, "-c", code], input=pickled, capture_output=True, timeout=120)
    assert result.returncode == -9, result.stderr
    assert int(result.stdout) != original.pid


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_gymnasiums_subprocesses_make_envs_from_the_fleet(fleet, start):
    ours, theirs = AsyncVectorEnv([fleet.env] * 2, context=start), SyncVectorEnv([Walk] * 2)
    try:
        assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    finally:
        ours.close()
