"""What a trainer sets in its envs is used, and outlasts their simulator."""

import os
import signal

import gymnasium
import numpy as np
import pytest

from tests.local.supervised import fleet_without_ray
from tests.samples.sharing_envs import Marked

NOTHING = np.zeros((2, 1))


@pytest.fixture(scope="module")
def saves(tmp_path_factory):
    return tmp_path_factory.mktemp("saves") / "progress"


@pytest.fixture(scope="module")
def fleet(saves):
    env = {"factory": "sharing_envs:Curriculum", "kwargs": {"saves": str(saves)}}
    with fleet_without_ray(1, env=env, envsPerSimulator=2) as fleet:
        yield fleet


@pytest.fixture
def envs(fleet):
    envs = fleet.vector_env(2)
    yield envs
    envs.close()


def after_a_crash(envs):
    """The info of the first reset in the simulator that takes over."""
    os.kill(int(envs.reset()[1]["pid"][0]), signal.SIGKILL)
    assert envs.step(NOTHING)[3].all()
    return envs.step(NOTHING)[-1]


def test_calls_and_attributes_are_repeated_in_their_order(envs, saves):
    envs.call("set_level", 5)
    envs.set_attr("level", [10, 20])
    assert envs.call("promote") == (11, 21)
    envs.call("promote")
    envs.reset()
    envs.step(NOTHING)
    envs.call("add_wind")
    envs.call("save_progress")
    info = after_a_crash(envs)
    assert (info["level"].tolist(), info["windy"].tolist()) == ([12, 22], [True, True])
    assert saves.read_text() == "1", "a new env's progress must not replace what was saved"


def test_a_call_gets_the_values_that_were_set_when_it_was_made(envs):
    envs.set_attr("scale", 10)
    envs.call("apply_scale")
    for scale in range(20):
        envs.set_attr("scale", scale)
    assert len(envs.slots.changes(0).encoded()) == 3
    assert (after_a_crash(envs)["level"].tolist(), envs.get_attr("scale")) == ([10, 10], (19, 19))


def test_a_call_is_judged_by_what_it_does_when_its_name_does_not_tell(envs, saves, tmp_path):
    envs.reset()
    envs.step(NOTHING)
    envs.call("snapshot_to", str(tmp_path / "snapshot"))
    envs.call("checkpoint")
    envs.call("show_wind")
    envs.call("begin_phase", str(tmp_path / "eval"))
    info = after_a_crash(envs)
    assert (info["windy"].all(), info["level"].tolist()) == (True, [100, 100])
    assert (tmp_path / "snapshot").read_text() == saves.with_suffix(".checkpoint").read_text() == "1"


def test_a_call_that_cannot_be_repeated_costs_neither_the_run_nor_later_changes(envs, tmp_path):
    (path := tmp_path / "level").write_text("3")
    envs.call("load_level", str(path))
    path.unlink()
    envs.set_attr("level", 7)
    with pytest.warns(UserWarning, match="load_level could not be repeated.*FileNotFoundError"):
        assert after_a_crash(envs)["level"].tolist() == [7, 7]


def test_queries_are_not_kept_and_a_schedule_is_kept_in_bounded_memory(envs, monkeypatch):
    envs.call("masks")
    envs.get_attr("level")
    assert not envs.slots.changes(0)
    monkeypatch.setattr("gymfleet.wire.attributes.MAX_CALL_BYTES", 100)
    for level in range(50):
        envs.call("set_level", level)
    assert len(envs.slots.changes(0).encoded()) < 10
    with pytest.warns(UserWarning, match="set_level was called or set so often"):
        assert after_a_crash(envs)["level"].tolist() == [49, 49]


def test_a_call_follows_its_env_from_task_to_task():
    env = {"factory": "sharing_envs:Curriculum", "tasks": [{"name": "a"}, {"name": "b"}]}
    with fleet_without_ray(1, env=env) as fleet:
        envs = fleet.vector_env(1)
        envs.call("promote")
        infos = [envs.reset(seed=seed)[1] for seed in range(3)]
    assert [(info["task"][0], info["level"][0]) for info in infos] == [("a", 1), ("b", 1), ("a", 1)]


def test_a_reset_without_a_seed_uses_the_generator_that_was_set(envs, fleet):
    plain = gymnasium.vector.SyncVectorEnv([Marked] * 2)
    for each in (envs, plain):
        each.set_attr("np_random", [np.random.default_rng(5), np.random.default_rng(6)])
    for _ in range(2):
        np.testing.assert_array_equal(envs.reset()[0], plain.reset()[0])
    envs.close()
    with fleet.env() as single:
        single.np_random = np.random.default_rng(5)
        assert single.reset()[0][1] == np.random.default_rng(5).random()


def test_envs_that_never_get_a_seed_repeat_no_other_lease():
    env = {"factory": "unruly_envs:Careless", "kwargs": {"flaw": "global"}}
    with fleet_without_ray(1, env=env, envsPerSimulator=2) as fleet:
        draws = []
        for _ in range(2):
            envs = fleet.vector_env(2)
            draws += envs.reset()[0].ravel().tolist()
            envs.close()
    assert len(set(draws)) == 8
