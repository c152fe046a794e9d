"""Meta-World and ALOHA in a real simulator, against plain loops on their packages."""

import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from gymfleet.spec.benchmarks import BENCHMARKS
from gymfleet.wire.lease_messages import AccessAttribute, Reset, Step
from tests.local.supervised import fleet_without_ray, supervised
from tests.support.paths import SAMPLES

pytestmark = pytest.mark.slow
MT50 = [task["name"] for task in BENCHMARKS["metaworld/mt50"].spec["env"]["tasks"]]
ALOHA = {"aloha/transfer-cube": "AlohaTransferCube-v0", "aloha/insertion": "AlohaInsertion-v0"}


def plain(function, *calls):
    """The episodes that a function of plain_benchmarks.py gives for each dict of arguments."""
    code = (
        f"import pickle, sys; from plain_benchmarks import {function}; "
        f"pickle.dump([{function}(**call) for call in {calls!r}], sys.stdout.buffer)"
    )
    variables = os.environ | {"MUJOCO_GL": "egl", "EGL_PLATFORM": "surfaceless", "PYTHONPATH": str(SAMPLES)}
    done = subprocess.run([sys.executable, "-Wignore", "-c", code], env=variables, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)


def assert_same(simulator, episode, seed=0, number=0, task=None, slot=0, read=1):
    """Plays the plain episode's actions, and reads every `read`th observation. Returns the last row."""
    actions, moments = episode
    reset = Reset([slot], [seed], tasks=task and [task], numbers=[number], independent=True, scored=True)
    [row] = simulator.run(reset)
    for step, (state, frame, reward, success) in enumerate(moments):
        if step:
            [row] = simulator.run(Step([slot], [actions[step - 1]], unread=[slot] if step % read else None))
            assert (row[1], row[2]) == (reward, success), (task, step)
        if step % read == 0:
            np.testing.assert_array_equal(row[0]["state"], state, strict=True, err_msg=f"{task} {step}")
            np.testing.assert_equal(list(row[0].get("pixels", {}).values()), [] if frame is None else [frame])
    return row


def refusal(variables=None, **spec):
    with supervised(variables, **spec) as worker:
        return worker.next_fault().headline


def test_the_tasks_are_meta_worlds_own():
    from metaworld import env_dict

    mt10 = [task["name"] for task in BENCHMARKS["metaworld/mt10"].spec["env"]["tasks"]]
    assert [f"{name}-v3" for name in mt10] == list(env_dict.MT10_V3)
    assert sorted(f"{name}-v3" for name in MT50) == sorted(env_dict.MT50_V3)
    groups = [task["group"] for task in BENCHMARKS["metaworld/mt50"].spec["env"]["tasks"]]
    assert groups == ["easy"] * 28 + ["medium"] * 11 + ["hard"] * 6 + ["very_hard"] * 5


@pytest.mark.usefixtures("xvfb")
@pytest.mark.parametrize(
    "tasks", [["basketball"], pytest.param(MT50, marks=pytest.mark.long)], ids=["one", "fifty"]
)
def test_metaworlds_experts_succeed_as_in_a_new_env_whatever_was_played_before(tasks):
    calls = [{"task": task, "goal": goal} for task in tasks for goal in (49, 3)]
    episodes = plain("metaworld_episode", *calls)
    with supervised(env={"benchmark": "metaworld/mt50"}, seed=5) as worker:
        simulator = worker.lease()
        for first in range(0, len(calls), 2):
            for seed, at in enumerate([first, first + 1, first]):
                assert_same(simulator, episodes[at], seed, calls[at]["goal"], calls[at]["task"])
    assert np.mean([moments[-1][-1] for _, moments in episodes]) >= 0.95


@pytest.mark.usefixtures("xvfb")
def test_metaworlds_camera_and_random_goals_are_lerobots_with_frames_skipped():
    call = {"goal": None, "seed": 1000, "frames": 5, "steps": 10}
    push, reach = plain("metaworld_episode", {"task": "push", **call}, {"task": "reach", **call})
    env = {"benchmark": "metaworld/mt10", "resetOptions": {"start": "random"}}
    with supervised(env=env, rendering={"observe": "both"}, envsPerSimulator=2) as worker:
        simulator = worker.lease()
        assert worker.supervisor.built.skips_frames
        assert_same(simulator, push, 1000, task="push", slot=1, read=5)
        assert_same(simulator, reach, 1000, task="reach", slot=0, read=5)
        assert_same(simulator, push, 1000, task="push", slot=1, read=10)


@pytest.mark.filterwarnings("ignore:Constant")
@pytest.mark.parametrize("options", [{}, {"start": "random"}], ids=["stored goals", "random goals"])
def test_a_trainers_episode_goes_on_after_a_success_and_past_meta_worlds_own_limit(options):
    from metaworld.policies import SawyerReachV3Policy

    env = {"benchmark": "metaworld/mt10", "only": ["reach"], "maxEpisodeSteps": 502, "resetOptions": options}
    with fleet_without_ray(1, env=env) as fleet, fleet.env() as env:
        observation, _ = env.reset(seed=1)
        assert list(observation) == ["state"]
        ends, successes = [], 0
        for _ in range(502):
            action = SawyerReachV3Policy().get_action(observation["state"])
            observation, _, terminated, truncated, info = env.step(action)
            ends.append((terminated, truncated))
            successes += info["success"]
    assert successes > 400
    assert ends == [(False, False)] * 501 + [(False, True)]


@pytest.mark.filterwarnings("ignore:Constant")
@pytest.mark.parametrize("asked", [True, False])
def test_terminate_on_success_overrules_the_use(asked):
    from metaworld.policies import SawyerReachV3Policy

    env = {"benchmark": "metaworld/mt10", "only": ["reach"], "kwargs": {"terminate_on_success": asked}}
    with supervised(env=env) as worker:
        simulator = worker.lease()
        [row] = simulator.run(Reset([0], [0], numbers=[0], independent=not asked))
        while not row[-1].get("success"):
            [row] = simulator.run(Step([0], [SawyerReachV3Policy().get_action(row[0]["state"].copy())]))
            assert not row[3]
    assert row[2] == asked


@pytest.mark.parametrize(
    ("sentences", "expected"), [({"pick-place-v3": "Move it"}, "Move it"), ({}, "pick place")]
)
def test_metaworlds_instruction_is_that_of_the_installed_lerobot_or_else_the_name(
    tmp_path, sentences, expected
):
    (tmp_path / "lerobot/envs").mkdir(parents=True)
    (tmp_path / "lerobot/__init__.py").write_text("raise ImportError('too slow to import')")
    if sentences:
        (tmp_path / "lerobot/envs/metaworld_config.json").write_text(
            json.dumps({"TASK_DESCRIPTIONS": sentences})
        )
    env = {"benchmark": "metaworld/mt10", "only": ["pick-place"]}
    with supervised({"PYTHONPATH": str(tmp_path)}, env=env) as worker:
        [[_, instruction, _]] = worker.lease().run(AccessAttribute([0], "get", ["instruction"]))
    assert instruction == expected


@pytest.mark.usefixtures("xvfb")
@pytest.mark.parametrize(
    "name", ["aloha/transfer-cube", pytest.param("aloha/insertion", marks=pytest.mark.long)]
)
def test_alohas_frames_are_gym_alohas_in_any_order_and_with_frames_skipped(name):
    calls = [{"env_id": ALOHA[name], "seed": seed, "steps": 2, "draws": True} for seed in (1000, 1001)]
    first, second = plain("aloha_episode", *calls)
    with supervised(env={"benchmark": name}) as worker:
        simulator = worker.lease()
        assert worker.supervisor.built.skips_frames
        assert_same(simulator, second, 1001, read=2)
        assert_same(simulator, first, 1000)


@pytest.mark.long
@pytest.mark.usefixtures("xvfb")
@pytest.mark.parametrize("name", ALOHA)
def test_alohas_whole_episodes_are_gym_alohas_in_any_order(name):
    calls = [{"env_id": ALOHA[name], "seed": seed, "steps": 400, "draws": False} for seed in (1000, 1001)]
    episodes = plain("aloha_episode", *calls)
    with supervised(env={"benchmark": name}, rendering={"mode": "none", "observe": "state"}) as worker:
        simulator = worker.lease()
        for at in (1, 0, 1):
            _, _, _, truncated, _ = assert_same(simulator, episodes[at], 1000 + at)
            assert truncated


@pytest.mark.long
@pytest.mark.usefixtures("xvfb")
def test_an_aloha_episode_ends_at_its_success():
    call = {"env_id": "AlohaInsertion-v0", "seed": 1000, "steps": 40, "draws": False, "drops_peg_at": 20}
    [episode] = plain("aloha_episode", call)
    wrapper = {"factory": "plain_benchmarks:DropsPegOnPin", "kwargs": {"at": 20}}
    env = {"benchmark": "aloha/insertion", "wrappers": [wrapper]}
    with supervised(env=env, rendering={"mode": "none", "observe": "state"}) as worker:
        _, reward, terminated, _, info = assert_same(worker.lease(), episode, 1000)
    assert (reward, terminated, info["is_success"]) == (4, True, True)


@pytest.mark.parametrize(
    ("name", "prelude", "expected"),
    [
        ("metaworld/mt10", "sys.modules['metaworld'] = None", "install gymfleet's extra metaworld"),
        ("aloha/insertion", "sys.modules['mujoco'] = None", "install gymfleet's extra aloha"),
        ("aloha/insertion", "import mujoco; mujoco.__version__ = '3.10.0'", "3.10.0; install mujoco<3.9"),
    ],
)
def test_a_missing_package_or_a_wrong_mujoco_is_refused_with_its_cure(tmp_path, name, prelude, expected):
    (tmp_path / "prelude.py").write_text(f"import sys; {prelude}")
    env = {"benchmark": name, "imports": ["prelude"]}
    headline = refusal({"PYTHONPATH": str(tmp_path)}, env=env, rendering={"mode": "none"})
    assert "spec.env.benchmark" in headline
    assert expected in headline


def test_a_reset_option_that_would_change_nothing_is_refused():
    headline = refusal(env={"benchmark": "metaworld/mt10", "resetOptions": {"goal": "$episode"}})
    assert "spec.env.resetOptions.goal: the benchmark has no such option; it has start" in headline


@pytest.mark.long
@pytest.mark.parametrize("name", ["metaworld/mt10", "aloha/insertion"])
def test_a_camera_without_opengl_is_refused_with_its_cure(name):
    assert "needs mode egl" in refusal(env={"benchmark": name}, rendering={"mode": "none", "observe": "both"})
