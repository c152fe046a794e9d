"""One launched fleet, used as a trainer would use it."""

import collections
import itertools
import os
import signal
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
import ray

import gymfleet
from gymfleet.process.children import is_alive
from tests.local.commands import descendants, listening_addresses
from tests.samples.sample_envs import Walk
from tests.support.episodes import assert_episodes_replay, assert_identical
from tests.support.jobs import write_job
from tests.support.waiting import wait_for

SEED = 5


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    env = {"factory": "sample_envs:Walk", "kwargs": {"step_seconds": 0.0005}, "imports": ["licence"]}
    manifest = write_job(tmp_path_factory.mktemp("fleet"), env=env, replicas=2, envsPerSimulator=3, seed=SEED)
    with gymfleet.launch(manifest) as fleet:
        yield fleet


def run(fleet, policy, count, **options):
    with fleet.sampler(policy, **options) as sampler:
        return list(sampler.episodes(count))


def test_episodes_are_those_of_a_plain_loop(fleet):
    episodes = run(fleet, lambda observations: np.tanh(-observations), 100)
    assert [(e.index, e.seed) for e in episodes] == [(i, gymfleet.episode_seed(SEED, i)) for i in range(100)]
    assert_episodes_replay(Walk(), episodes)
    assert_identical(episodes[7].actions, np.tanh(-episodes[7].observations[:-1]))
    assert episodes[0].observations.flags.writeable
    assert (fleet.observation_space, fleet.action_space) == (Walk.observation_space, Walk.action_space)


@pytest.mark.slow
def test_the_policy_runs_in_batches_on_every_worker(fleet):
    def policy(observations):
        return np.tile([-os.getpid(), len(observations)], (len(observations), 1))

    with fleet.sampler(policy) as sampler:
        runners, batch_sizes = set(), set()
        for episode in sampler.episodes(10**6):
            runners.add(int(-episode.actions[0, 0]))
            batch_sizes.add(episode.actions[0, 1])
            if len(runners) == 2:
                break
        agents = [
            {process.pid for process in descendants("gymfleet.agent")}
            & {p.pid for p in psutil.Process(pid).parents()}
            for pid in runners
        ]
    assert max(batch_sizes) == 3
    assert len(agents[0] ^ agents[1]) == 2


@pytest.mark.slow
def test_the_same_episodes_come_from_one_simulator_as_from_two(fleet):
    def noisy(observations, context):
        return np.array([rng.uniform(-1, 1, 2) for rng in context.rng]) + context.first[:, None]

    for policy in ("random", noisy):
        few, many = run(fleet, policy, 40, envs=1), run(fleet, policy, 40)
        assert_identical([e.actions for e in few], [e.actions for e in many])
        assert len({e.actions[0, 0] for e in many}) == 40
    assert all(e.actions[0].min() > 0 and e.actions[1:].max() < 1 for e in many)


@pytest.mark.slow
def test_a_policy_can_keep_state_by_episode(fleet):
    steps = collections.Counter()

    def counting(observations, context):
        steps.update(context.episode.tolist())
        return np.array([[-index, steps[index]] for index in context.episode.tolist()])

    for episode in run(fleet, counting, 30):
        assert episode.actions.tolist() == [[-episode.index, step + 1] for step in range(len(episode))]


@pytest.mark.slow
def test_a_suspiciously_long_episode_is_pointed_out_once(fleet):
    def policy(observations):
        # In the runner's process, so that the test need not take 100,000 steps.
        sys.modules["gymfleet.episodes.memory_limit"]._SUSPICIOUS_STEPS = 0
        return np.zeros_like(observations)

    with pytest.warns(UserWarning, match=r"set env\.maxEpisodeSteps") as caught:
        run(fleet, policy, 300)
    assert sum("maxEpisodeSteps" in str(warning.message) for warning in caught) == 1


@pytest.mark.slow
def test_indices_continue_after_the_last_one_delivered(fleet):
    with fleet.sampler("sample_policies:home") as sampler:
        abandoned = sampler.episodes(1000)
        assert [e.index for e in itertools.islice(abandoned, 3)] == [0, 1, 2]
        assert [e.index for e in sampler.episodes(2)] == [3, 4]
        assert [e.index for e in sampler.episodes(2, start=50)] == [50, 51]
        assert list(sampler.episodes(0)) == []
        with pytest.raises(gymfleet.FleetError, match="a later call"):
            next(abandoned)
        with pytest.raises(ValueError, match="count must be at least 0, not -1"):
            sampler.episodes(-1)
    with pytest.raises(gymfleet.FleetError, match="closed"):
        sampler.episodes(1)


@pytest.mark.slow
def test_a_sampler_that_is_dropped_gives_its_simulators_back(fleet):
    assert len(list(fleet.sampler().episodes(20))) == 20
    wait_for(lambda: ray.available_resources().get(fleet.resource) == 2, "both simulators to be free")


def test_a_plain_ray_task_lands_on_a_worker(fleet):
    @ray.remote(resources={"gymfleet/default/job": 1})
    def ancestors():
        return [" ".join(process.cmdline()) for process in psutil.Process().parents()]

    assert any("gymfleet.agent" in command for command in ray.get(ancestors.remote(), timeout=120))


@pytest.mark.slow
def test_a_full_fleet_times_out_saying_what_to_raise(fleet):
    with fleet.sampler() as holder:
        next(holder.episodes(100))
        wait_for(lambda: not ray.available_resources().get(fleet.resource), "both simulators to be held")
        with pytest.raises(gymfleet.FleetTimeout, match="raise replicas"):
            run(fleet, "random", 1, wait_timeout=1)


@pytest.mark.slow
def test_a_policys_mistakes_are_its_own_and_restart_nothing(fleet):
    simulators = set(descendants("gymfleet.simulator"))
    with pytest.raises(
        gymfleet.PolicyError, match=r"(?s)the policy raised KeyError: 'no such layer'.*sample_policies\.py"
    ):
        run(fleet, "sample_policies:raises", 1)
    with pytest.raises(gymfleet.PolicyError, match=r"must have shape \(1, 2\)"):
        run(fleet, lambda observations: observations[0], 1)
    with pytest.raises(gymfleet.PolicyError, match="holds nan, which is not an action"):
        run(fleet, lambda observations: observations * np.nan, 1)
    with pytest.raises(gymfleet.PolicyError, match="must hold numbers"):
        run(fleet, lambda observations: [["left", "up"]], 1)
    with pytest.raises(gymfleet.PolicyError, match="did you mean home"):
        run(fleet, "sample_policies:hom", 1)
    with pytest.raises(gymfleet.PolicyError, match="Walk is a class"):
        run(fleet, "sample_envs:Walk", 1)
    with pytest.raises(gymfleet.PolicyError, match="a policy is a callable"):
        fleet.sampler("greedy")
    assert set(descendants("gymfleet.simulator")) == simulators


@pytest.mark.slow
def test_it_listens_on_loopback_alone(fleet):
    with fleet.sampler() as sampler:
        next(sampler.episodes(10))
        assert listening_addresses() == {"127.0.0.1"}


def test_one_process_has_one_ray_cluster(fleet):
    with pytest.raises(gymfleet.FleetError, match="already connected"):
        gymfleet.connect("other")


@pytest.mark.slow
@pytest.mark.long
def test_a_policy_that_kills_its_runner_does_not_loop_for_ever(fleet):
    with pytest.raises(gymfleet.FleetError, match="died 5 times in a row"):
        run(fleet, lambda observations: os._exit(3), 1)


@pytest.mark.slow
def test_a_runner_is_replaced_although_its_policy_has_forked_before_it_died(fleet, tmp_path):
    def policy(observations):
        if not (tmp_path / "child").exists():
            if not (child := os.fork()):
                signal.pause()
            (tmp_path / "child").write_text(str(child))
            os.kill(os.getpid(), signal.SIGKILL)
        return np.zeros((len(observations), 2), np.float32)

    with fleet.sampler(policy, envs=1) as sampler:
        assert next(sampler.episodes(1)).retries == 1
    assert not is_alive(int((tmp_path / "child").read_text()))


def test_a_dead_workers_last_words_arrive(fleet, capsys):
    class Speaker:
        def say(self):
            print("first words", flush=True)

        def die(self):
            print("last words", flush=True)
            os._exit(3)

    speaker = ray.remote(num_cpus=0)(Speaker).remote()
    speaker.say.remote()
    wait_for(lambda: "first words" in capsys.readouterr().out, "the monitor to open its log")
    speaker.die.remote()
    wait_for(lambda: "last words" in capsys.readouterr().out, "its last words")


def test_ray_fills_no_log_with_statistics(fleet):
    """Ray would write the first of them as it starts."""
    logs = Path(ray._private.worker._global_node.get_logs_dir_path())
    for name in ("gcs_server.out", "raylet.out"):
        assert "Event stats" not in (logs / name).read_text()


def test_the_head_keeps_no_history_of_tasks(fleet):
    # A worker that ends sends what it has not yet reported.
    pid = ray.get(ray.remote(num_cpus=0, max_calls=1)(lambda: os.getpid()).remote())
    wait_for(lambda: not is_alive(pid), "the worker to end")
    assert ray.timeline() == []


@pytest.mark.slow
@pytest.mark.parametrize(("victim", "kind"), [("gymfleet.simulator", "crash"), ("gymfleet.agent", "lost")])
def test_killed_processes_come_back_and_no_episode_is_lost(fleet, victim, kind):
    with fleet.sampler() as sampler:
        episodes = []
        for episode in sampler.episodes(600):
            if episode.index == 50:
                for process in descendants(victim):
                    process.kill()
            episodes.append(episode)
    assert [e.index for e in episodes] == list(range(600))
    assert sampler.fault_counts[kind] >= 1
    assert sampler.retries == sum(e.retries for e in episodes) >= 1
    assert_episodes_replay(Walk(), episodes)


@pytest.mark.slow
@pytest.mark.long
def test_a_runner_on_an_unfit_worker_gets_a_stand_in_on_another(fleet):
    def worker_of(pid):
        return psutil.Process(pid).environ()["GYMFLEET_WORKER"]

    with fleet.sampler(envs=1, wait_timeout=60) as sampler:
        pid = next(sampler.episodes(1)).infos[1]["pid"]
        first = worker_of(pid)
        Path(psutil.Process(pid).cwd(), f"broken {first}").touch()
        psutil.Process(pid).kill()
        assert worker_of(next(sampler.episodes(1)).infos[1]["pid"]) != first
