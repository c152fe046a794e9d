"""What the mujoco and atari back ends know about their engines."""

import warnings

import gymnasium
import numpy as np
import pytest

import gymfleet
from gymfleet import episode_seed
from gymfleet.leasing.lease import SimulatorGone
from gymfleet.wire.lease_messages import AccessAttribute, Reset, Step
from tests.local.commands import Run
from tests.local.supervised import fleet_without_ray, supervised
from tests.support.episodes import open_dataset
from tests.support.jobs import example, write_job

pytestmark = pytest.mark.slow
REACH = {"type": "mujoco", "id": "Meta-World/MT1", "kwargs": {"env_name": "reach-v3"}}
PREPROCESSED = example("atari.yaml")["spec"]["env"]


@pytest.mark.parametrize("kind", ["mujoco", "gymnasium"])
def test_divergence_that_mujoco_hides_is_a_fault(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes its log there
    plain = gymnasium.make("HalfCheetah-v5").unwrapped
    plain.reset(seed=1)
    state, action = [np.zeros(9), np.full(9, 1e9)], np.zeros(6, np.float32)
    plain.set_state(*state)
    assert np.abs(plain.step(action)[0]).max() < 10, "it has reset itself, and nothing shows"

    with supervised(env={"type": kind, "id": "HalfCheetah-v5"}) as worker:
        simulator = worker.lease()
        simulator.run(Reset([0], [1]))
        simulator.run(Step([0], [action]))
        simulator.run(AccessAttribute([0], "call", [["set_state", state, {}]]))
        with pytest.raises(SimulatorGone) as gone:
            simulator.run(Step([0], [action]))
    fault = gone.value.fault
    assert (fault.kind, fault.steps) == ("invalid", 2)
    assert "MuJoCo had diverged: Nan, Inf or huge value in Q" in fault.message


def goals(simulator, seeds):
    return [tuple(simulator.run(Reset([0], [seed]))[0][0][-3:]) for seed in seeds]


@pytest.mark.parametrize(
    "env",
    [
        REACH | {"type": "gymnasium"},
        REACH | {"id": "metaworld:Meta-World/goal_observable"},
        {"factory": "scene_envs:late_metaworld"},
    ],
)
def test_metaworlds_goals_follow_the_seeds_and_are_not_clipped(env):
    with (
        supervised(env=env, seed=5) as one,
        supervised(env=env, seed=5, health={"outOfSpace": "clip"}) as clipping,
    ):
        expected = goals(one.lease(), [1, 2, 3, 1])
        assert goals(clipping.lease(), [3, 2, 1]) == expected[2::-1]
    assert len(set(expected)) == 3


@pytest.mark.parametrize(
    ("spec", "field", "expected"),
    [
        (
            {"env": REACH | {"tasks": [{"name": "a", "kwargs": {"env_name": "puhs-v3"}}]}},
            "env.tasks[0].kwargs.env_name",
            "did you mean push-v3?",
        ),
        ({"env": {"type": "mujoco", "id": "Meta-World/MT50"}}, "env.id", "list its envs in env.tasks"),
        ({"env": {"type": "atari", "id": "CartPole-v1"}}, "env.type", "not one of ale-py's"),
        ({"env": PREPROCESSED | {"kwargs": {}}}, "env.kwargs", "add frameskip: 1"),
        ({"env": PREPROCESSED, "rendering": {"observe": "pixels"}}, "rendering.observe", "must be state"),
    ],
)
def test_mistakes_name_their_cure(spec, field, expected):
    with supervised(**spec) as worker:
        fault = worker.next_fault()
    assert fault.field == f"spec.{field}"
    assert expected in fault.message


def test_the_atari_example_steps_as_a_plain_loop():
    wrappers = gymnasium.wrappers
    plain = wrappers.AtariPreprocessing(gymnasium.make("ale_py:ALE/Breakout-v5", frameskip=1))
    plain = wrappers.FrameStackObservation(plain, 4)
    with fleet_without_ray(1, env=PREPROCESSED) as fleet:
        env = fleet.env()
        np.testing.assert_array_equal(env.reset(seed=3)[0], plain.reset(seed=3)[0])
        for action in [1, 2, 2, 3, 0] * 6:
            np.testing.assert_equal(ours := env.step(action), plain.step(action))
    assert ours[0].shape == (4, 84, 84)


def metaworld_job(folder, tasks, **spec):
    """A collect by the experts, of tasks that are named by Meta-World's own id."""
    import metaworld

    env = {"type": "mujoco", "id": "Meta-World/MT1", "kwargs": {"terminate_on_success": True}}
    names = metaworld.MT1.ENV_NAMES[tasks]
    env["tasks"] = [{"name": name.removesuffix("-v3"), "kwargs": {"env_name": name}} for name in names]
    collect = {"episodes": 1, "policy": "plain_benchmarks:metaworlds_experts"}
    return write_job(folder, env=env, collect=collect, simulatorsPerReplica=2, **spec), env


def expert_episode(env, name, seed):
    from metaworld.policies import ENV_POLICY_MAP

    env.unwrapped.np_random = np.random.default_rng(seed)
    expert, observations, over = ENV_POLICY_MAP[name](), [env.reset()[0]], False
    while not over:
        observation, _, terminated, truncated, info = env.step(expert.get_action(observations[-1].copy()))
        observations.append(observation)
        over = terminated or truncated
    return observations, info["success"]


@pytest.mark.parametrize(
    "tasks", [slice(1, None, 20), pytest.param(slice(None), marks=pytest.mark.long)], ids=["three", "fifty"]
)
def test_metaworlds_ids_as_tasks_give_a_plain_loops_episodes_and_success(tmp_path, tasks):
    manifest, env = metaworld_job(tmp_path, tasks, seed=7)
    count = len(env["tasks"])
    summary = Run(manifest, "--episodes", 2 * count, "--output=out", "--json", cwd=tmp_path).finish().summary
    assert (summary["episodes"], summary["faults"]) == (2 * count, {})
    assert summary["success_rate"] > 0.8
    assert summary["warnings"] == []

    dataset = open_dataset(tmp_path / "out")
    for first, task in enumerate(env["tasks"]):
        with warnings.catch_warnings(action="ignore"):
            plain, successes = gymnasium.make(env["id"], seed=7, **env["kwargs"], **task["kwargs"]), 0
            for index in (first, first + count):
                observations, success = expert_episode(
                    plain, task["kwargs"]["env_name"], episode_seed(7, index)
                )
                np.testing.assert_array_equal(dataset[index].observations, observations)
                successes += success
        assert summary["tasks"][task["name"]]["success_rate"] == successes / 2


@pytest.mark.long
def test_rllib_trains_on_one_of_metaworlds_tasks(tmp_path):
    from ray.rllib.algorithms.ppo import PPOConfig

    from gymfleet.integrations.rllib import configure

    manifest, _ = metaworld_job(tmp_path, slice(42, 46))
    config = (
        PPOConfig().env_runners(num_env_runners=2).training(train_batch_size_per_learner=1200, num_epochs=2)
    )
    with gymfleet.launch(manifest) as fleet:
        algorithm = configure(config, fleet, task="reach").build_algo()
        try:
            before = algorithm.get_module().get_state()
            results = [algorithm.train() for _ in range(2)]
            after = algorithm.get_module().get_state()
            samples = algorithm.env_runner_group.foreach_env_runner(
                lambda runner: [episode.get_infos(-1)["task"] for episode in runner.sample(num_timesteps=3)],
                local_env_runner=False,
            )
        finally:
            algorithm.stop()
    assert {task for tasks in samples for task in tasks} == {"reach"}
    assert results[-1]["env_runners"]["num_env_steps_sampled_lifetime"] >= 2400
    assert results[-1]["env_runners"]["episode_return_mean"] > 0
    assert any((before[key] != after[key]).any() for key in before)
