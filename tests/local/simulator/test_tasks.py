"""One fleet, many tasks: in a simulator, in lock-step, and through a sampler."""

import copy
import os
from collections import Counter

import numpy as np
import pytest

import gymfleet
from gymfleet.errors import UsageError
from gymfleet.leasing.lease import SimulatorGone
from gymfleet.spec.names import GPUS_VARIABLE
from gymfleet.wire.lease_messages import Reset, Step
from tests.local.commands import Run
from tests.local.supervised import fleet_without_ray, supervised
from tests.support.jobs import write_job

NAMES = [f"pace {pace}" for pace in range(1, 6)]


def stripes(count=5, **flaws_by_pace):
    flaws = {int(key[1:]): {"flaw": flaw} for key, flaw in flaws_by_pace.items()}
    tasks = [{"name": f"pace {n}", "kwargs": {"pace": n, **flaws.get(n, {})}} for n in range(1, count + 1)]
    return {"factory": "scene_envs:Stripe", "kwargs": {"pace": 99}, "tasks": tasks}


def test_every_task_is_tried_before_a_simulator_is_offered():
    with supervised(env=stripes(p4="unbuildable")) as worker:
        fault = worker.next_fault()
    assert fault.headline == "building the env raised RuntimeError: no such scene (task pace 4)"


def test_a_fault_names_its_task_and_replays_in_it(tmp_path):
    with supervised(env=stripes(p3="raises")) as worker:
        simulator = worker.lease()
        simulator.run(Reset([0], [8], [2], tasks=["pace 3"]))
        simulator.run(Step([0], [0]))
        with pytest.raises(SimulatorGone) as gone:
            simulator.run(Step([0], [0]))
    assert gone.value.fault.headline.endswith("(task pace 3, episode 2, seed 8, step 2)")
    write_job(tmp_path)
    result = Run(gone.value.fault.save(tmp_path), command="replay", cwd=tmp_path).finish()
    assert (result.status, "It failed again: exception" in result.stdout) == (1, True)


@pytest.mark.parametrize(("ballast", "rebuilds"), [(0, False), (200, True)])
def test_with_several_envs_a_simulator_they_are_kept_for_their_next_turn_as_far_as_memory_allows(
    ballast, rebuilds
):
    with supervised(env=stripes(8) | {"kwargs": {"ballast_mib": ballast}}, envsPerSimulator=2) as worker:
        simulator, process = worker.lease(), worker.supervisor.process
        turns = [*range(1, 9)] * 2
        built = [simulator.run(Reset([0], [1], tasks=[f"pace {n}"]))[0][1]["built"] for n in turns]
        process.measure()
    assert built[7:11] == [built[7]] * 4
    assert (built[-1] > built[7]) == rebuilds
    assert process.memory < 1200 * 2**20


@pytest.fixture(scope="module")
def lockstep():
    with fleet_without_ray(1, env=stripes(), envsPerSimulator=5) as fleet:
        yield fleet


def episodes_of(envs, count, seed=None):
    """The task and the first observation of each."""
    observations, info = envs.reset(seed=seed)
    episodes = list(zip(info["task"], observations[:, 0], strict=True))
    while len(episodes) < count:
        observations, rewards, *_, info = envs.step(np.zeros(envs.num_envs, int))
        if rewards.any():
            assert [f"pace {reward:.0f}" for reward in rewards] == list(info["task"])
        else:
            episodes += zip(info["task"], observations[:, 0], strict=True)
    envs.close()
    return episodes


def test_a_vector_env_with_fewer_envs_than_tasks_takes_them_in_turn(lockstep):
    episodes = episodes_of(lockstep.vector_env(2), 20, seed=0)
    assert [task for task, _ in episodes] == NAMES * 4
    assert len(set(episodes)) == 20
    assert episodes_of(lockstep.vector_env(2), 20, seed=0) == episodes
    assert [task for task, _ in episodes_of(lockstep.vector_env(2), 2, seed=2)] == NAMES[2:4]


def test_with_an_env_for_each_task_each_keeps_its_own(lockstep):
    assert [task for task, _ in episodes_of(lockstep.vector_env(5), 15, seed=42)] == NAMES * 3


def test_one_task_can_be_asked_for(lockstep):
    envs = lockstep.vector_env(2, task="pace 4")
    assert envs.get_attr("pace") == (4, 4)
    assert {task for task, _ in episodes_of(envs, 6)} == {"pace 4"}
    with copy.deepcopy(lockstep.env(task="pace 2")) as env:
        assert env.reset(seed=3)[1]["task"] == "pace 2"
    for make in (lockstep.env, lambda task: lockstep.vector_env(1, task=task)):
        with pytest.raises(UsageError, match="no task 'Pace 2'; did you mean pace 2"):
            make(task="Pace 2")


def test_an_attribute_that_was_set_follows_its_slot_from_task_to_task(lockstep):
    with lockstep.env() as env:
        env.set_wrapper_attr("note", "mine")
        infos = [env.reset(seed=seed)[1] for seed in range(6)]
    assert [(info["task"], info["note"]) for info in infos] == [(name, "mine") for name in [*NAMES, NAMES[0]]]


@pytest.mark.slow
def test_a_sampler_spreads_tasks_and_learners_share_a_fleet_and_its_gpu(tmp_path, monkeypatch):
    env = stripes()
    monkeypatch.setenv(GPUS_VARIABLE, "1")  # as the operator tells a pod that has one

    def policy(observations, context):
        visible = [os.environ.get("CUDA_VISIBLE_DEVICES", "")] * len(observations)
        return gymfleet.PolicyOutput(np.zeros(len(observations), int), {"task": context.task, "gpu": visible})

    with gymfleet.launch(write_job(tmp_path, env=env, simulatorsPerReplica=2, envsPerSimulator=2)) as fleet:
        assert fleet.tasks == NAMES
        with pytest.raises(UsageError, match="did you mean pace 2"):
            fleet.sampler(task="pace2")
        with (
            fleet.sampler(policy, envs=2, gpus=0.5) as every,
            fleet.sampler(policy, envs=2, task="pace 3", gpus=0.5) as one,
        ):
            episodes, threes = list(every.episodes(12, start=3)), list(one.episodes(3))
            fragments = list(every.fragments(4, total=40, start=0))
    assert [episode.task for episode in episodes] == (NAMES * 3)[3:]
    assert [episode.task for episode in threes] == ["pace 3"] * 3
    assert Counter(fragment.task for fragment in fragments) == dict.fromkeys(NAMES, 2)
    for piece in (*episodes, *threes, *fragments):
        assert {*piece.extras["task"], *(info["task"] for info in piece.infos)} == {piece.task}
        assert f"pace {piece.rewards[0]:.0f}" == piece.task
        assert set(piece.extras["gpu"]) == {"0"}


def test_tasks_with_different_spaces_serve_one_at_a_time():
    tasks = [{"name": "pole", "id": "CartPole-v1"}, {"name": "car", "id": "MountainCar-v0"}]
    with fleet_without_ray(1, env={"tasks": tasks}, envsPerSimulator=2) as fleet:
        with pytest.raises(UsageError, match=r"cannot share a batch.* of pole is Box.* of car is Box.*task="):
            fleet.vector_env(2)
        envs = fleet.vector_env(2, task="car")
        assert (envs.reset()[0].shape, envs.single_action_space.n) == ((2, 2), 3)
        assert fleet.description_for("car").max_episode_steps == 200
