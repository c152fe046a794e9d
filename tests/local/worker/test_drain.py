"""Agents that get SIGTERM. The manager starts another in the place of each, as the operator would."""

import contextlib
import time

import numpy as np
import psutil
import pytest
import ray

import gymfleet
from gymfleet.leasing.lease import worker_is_draining
from gymfleet.process.children import is_alive
from tests.local.commands import descendants
from tests.samples.sample_envs import Walk
from tests.support.episodes import assert_episodes_replay
from tests.support.jobs import write_job
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
DRAIN_SECONDS = 20


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    env = {"factory": "sample_envs:Walk", "kwargs": {"step_seconds": 0.005}}
    manifest = write_job(
        tmp_path_factory.mktemp("drain"), env=env, replicas=2, envsPerSimulator=3, drainSeconds=DRAIN_SECONDS
    )
    with gymfleet.launch(manifest) as fleet:
        yield fleet


@pytest.fixture
def fleet(launched):
    wait_for(lambda: ray.available_resources().get(launched.resource) == 2, "both workers to be free")
    return launched


def tell_to_stop(simulator):
    """Returns the process id of that simulator's agent."""
    [agent] = [
        a for a in descendants("gymfleet.agent") if simulator in {p.pid for p in a.children(recursive=True)}
    ]
    agent.terminate()
    return agent.pid


def test_each_env_of_a_vector_moves_at_the_end_of_its_own_episode(fleet):
    with contextlib.closing(fleet.vector_env(3)) as envs:
        envs.set_attr("tag", ["a", "b", "c"])
        envs.reset(seed=0)
        # The last episode goes on until a neighbour has moved, or all three could end together.
        envs.set_attr("left", [3, 3, 10**9])
        old = envs.call("pid")[0]
        agent, running, apart = tell_to_stop(old), {}, False
        while is_alive(agent):
            *_, terminated, truncated, info = envs.step(np.zeros((3, 2), np.float32))
            assert not truncated.any()
            for slot in np.flatnonzero(info.get("_pid", [])):
                assert running.setdefault(slot, info["pid"][slot]) == info["pid"][slot]
            if not apart and len(set(running.values())) == 2:
                apart = True
                envs.set_attr("left", 3)
            running = {slot: pid for slot, pid in running.items() if not terminated[slot]}
        assert (envs.fault_counts, envs.get_attr("tag"), apart) == ({}, ("a", "b", "c"), True)
        assert old not in envs.call("pid")


def test_a_sampler_moves_and_runs_no_episode_again(fleet):
    with fleet.sampler(envs=3) as sampler:
        coming = sampler.episodes(10**6)
        episodes = [next(coming)]
        agent = tell_to_stop(episodes[0].infos[-1]["pid"])
        while is_alive(agent) or episodes[-1].infos[-1]["pid"] == episodes[0].infos[-1]["pid"]:
            episodes.append(next(coming))
        assert (sampler.retries, sampler.fault_counts) == (0, {})
    assert [episode.index for episode in episodes] == list(range(len(episodes)))
    assert_episodes_replay(Walk(), episodes)


@pytest.mark.long
def test_an_rllib_runner_leaves_after_its_sample(fleet):
    from ray.rllib.algorithms.ppo import PPOConfig

    from gymfleet.integrations.rllib import configure

    def simulators():
        return group.foreach_env_runner(
            lambda runner: runner.env.unwrapped.call("pid")[0], local_env_runner=False
        )

    config = (
        PPOConfig()
        .env_runners(num_env_runners=1)
        .training(train_batch_size_per_learner=48, minibatch_size=48, num_epochs=1)
    )
    algorithm = configure(config, fleet).build_algo()
    try:
        group = algorithm.env_runner_group
        [old] = simulators()
        tell_to_stop(old)
        # Its worker is still there, so the runner has not been killed with it.
        while group.num_healthy_remote_env_runners() and simulators() == [old]:
            algorithm.train()
        wait_for(lambda: algorithm.train() and simulators() not in ([], [old]), "the runner to be back")
        assert algorithm.train()["env_runners"]["num_env_steps_sampled"] >= 48
    finally:
        algorithm.stop()


def test_a_users_task_finishes_with_a_simulator_that_it_takes_during_the_drain(fleet):
    def stop_own_worker_and_step(env):
        next(p for p in psutil.Process().parents() if "gymfleet.agent" in p.cmdline()).terminate()
        while not worker_is_draining():
            time.sleep(0.05)
        env.reset(seed=0)
        return env.step(np.zeros(2, np.float32))[3]

    task = ray.remote(resources={fleet.resource: 1}, max_retries=0)(stop_own_worker_and_step)
    with fleet.env() as env:
        assert ray.get(task.remote(env)) is False


def test_work_that_does_not_end_keeps_its_worker_for_drain_seconds(fleet):
    with fleet.env() as env:
        env.reset(seed=0)
        since = time.monotonic()
        agent = tell_to_stop(env.step(np.zeros(2, np.float32))[4]["pid"])
        wait_for(lambda: not is_alive(agent), "the agent to stop")
        assert time.monotonic() - since > DRAIN_SECONDS
        assert env.step(np.zeros(2, np.float32))[3:] == (True, {"fault": "lost"})
