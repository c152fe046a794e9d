import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
import ray

import gymfleet
from gymfleet.episodes.batches import stack, unstack
from tests.samples.sample_envs import any_space
from tests.support.episodes import assert_identical
from tests.support.jobs import write_job
from tests.support.paths import EXAMPLES

pytestmark = pytest.mark.slow


def test_every_space_crosses_both_ways_and_closing_leaves_this_process_as_it_was(tmp_path, leftovers):
    environment = dict(os.environ)
    with gymfleet.launch(
        write_job(tmp_path, env={"factory": "sample_envs:Echo"}, envsPerSimulator=2)
    ) as fleet:
        assert fleet.observation_space == any_space()
        episodes = list(fleet.sampler(lambda observations: observations).episodes(3))
    for episode in episodes:
        space = any_space()
        space.seed(episode.seed)
        first = stack(space, [space.sample()], "")
        for observation in unstack(space, episode.observations, 4, ""):
            assert_identical(stack(space, [observation], ""), first)
        assert_identical(
            episode.infos[1], {"count": np.int8(1), "nested": {"pair": np.ones(2, np.float16)}, "word": "é"}
        )
        assert episode.rewards.tolist() == [float(np.float32(0.1))] * 3
    assert not leftovers()
    assert not ray.is_initialized()
    assert {name for name in os.environ.keys() - environment.keys() if name.startswith("RAY_AUTH")} == set()
    with pytest.raises(gymfleet.FleetError, match="closed"):
        fleet.sampler()


def launch_in_a_fork():
    def refused():
        with pytest.raises(gymfleet.FleetError, match=r'is a fork.*"spawn"'):
            gymfleet.launch(env="CartPole-v1")

    child = multiprocessing.get_context("fork").Process(target=refused)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode


def test_threads_that_launch_at_once_get_their_own_envs_and_a_fork_is_refused(leftovers):
    names = ["CartPole-v1", "Pendulum-v1"]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda name: gymfleet.launch(env=name), names)
    with first, second:
        for fleet, name in zip((first, second), names, strict=True):
            assert fleet.action_space == gymnasium.make(name).action_space
        assert launch_in_a_fork() == 0
    assert launch_in_a_fork() == 0
    assert not leftovers()


@pytest.mark.long
def test_a_fleet_that_is_never_closed_stops_with_its_script(tmp_path, leftovers):
    code = "import sys, gymfleet; print(len(list(gymfleet.launch(sys.argv[1]).sampler().episodes(3))))"
    # On a busy machine even this start is slow enough to be told of.
    code = f"from gymfleet.process import waiting; waiting._QUIET_SECONDS = 300; {code}"
    resting = write_job(tmp_path, replicas=0, autoscaling={"maxReplicas": 2})  # here it gets one worker
    result = subprocess.run([sys.executable, "-c", code, resting], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "3\n", "")
    assert not leftovers()


@pytest.mark.long
def test_the_sampling_example_beats_a_random_policy():
    output = subprocess.check_output([sys.executable, EXAMPLES / "sample.py"], text=True)
    assert float(output.rpartition(":")[2]) > 200


@pytest.mark.long
def test_a_dataset_of_a_callable_resumes_with_the_same_code_and_not_with_other_code(tmp_path, leftovers):
    def collect(episodes, steps, **options):
        with gymfleet.launch(env=lambda: gymnasium.make("Short-v0", max_episode_steps=steps)) as fleet:
            return fleet.collect(episodes=episodes, output=tmp_path / "data", **options)["steps"]

    gymnasium.register("Short-v0", "gymnasium.envs.classic_control:PendulumEnv")
    try:
        assert (collect(2, 5), collect(3, 5, resume=True)) == (10, 15)
        with pytest.raises(gymfleet.UsageError, match="the env that launch was given has changed"):
            collect(4, 6, resume=True)
    finally:
        del gymnasium.registry["Short-v0"]
    assert not leftovers()


@pytest.mark.long
def test_a_broken_worker_uses_up_no_episodes_tries(tmp_path):
    env = {"factory": "sample_envs:BrokenWorker", "kwargs": {"worker": "worker 0", "step_seconds": 0.5}}
    manifest = write_job(tmp_path, env=env, replicas=2, health={"maxFailedEpisodes": 0})
    with gymfleet.launch(manifest) as fleet, fleet.sampler() as sampler:
        episodes = list(sampler.episodes(4))
        assert (max(episode.retries for episode in episodes), sampler.fault_counts.keys()) == (
            1,
            {"exception"},
        )


@pytest.mark.long
def test_a_callable_imports_what_its_process_would(tmp_path, monkeypatch):
    for name, steps in (("stock", 3), ("fork", 6)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "length.py").write_text(f"STEPS = {steps}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "stock"))
    monkeypatch.syspath_prepend(tmp_path / "fork")
    with gymfleet.launch(env=lambda: gymnasium.make("Pendulum-v1", __import__("length").STEPS)) as fleet:
        assert len(next(fleet.sampler().episodes(1))) == 6
