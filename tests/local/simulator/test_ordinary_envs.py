"""Envs run with the default settings, get their engine's checks, and name their own mistakes."""

import gymnasium
import numpy as np
import pytest

from gymfleet.leasing.lease import SimulatorGone
from gymfleet.wire.lease_messages import Render, Reset, Step
from tests.local.supervised import fleet_without_ray, supervised
from tests.support.datasets import episode, write
from tests.support.episodes import open_dataset
from tests.support.jobs import unruly


def sample(name, **kwargs):
    return {"factory": f"sharing_envs:{name}", "kwargs": kwargs}


def start_failure(**spec):
    with supervised(**spec) as worker:
        return worker.next_fault()


def test_a_lost_physics_server_is_noticed_whatever_the_type():
    env = unruly({"step 5": "disconnect"}) | {"type": "gymnasium"}
    with supervised(env=env, health={"probePeriodSeconds": 0.1}) as worker:
        simulator = worker.lease()
        simulator.run(Reset([0], [5]))
        for _ in range(3):
            simulator.run(Step([0], [np.zeros(2, np.float32)]))
        assert "no longer connected to its pybullet physics server" in worker.next_fault().message
        with pytest.raises(SimulatorGone):
            simulator.run(Reset([0], [1]))


@pytest.mark.parametrize(
    ("key", "shape"),
    [("wrist", [16, 24, 3]), ("top", [3, 16, 24]), ("grey_camera", [16, 24]), ("history", [4, 16, 24, 3])],
)
def test_an_envs_own_camera_is_proved(key, shape):
    fault = start_failure(env=sample("Cameras", layouts={"front": [16, 16, 3], key: shape}, flat=[key]))
    assert fault.kind == "invalid"
    assert f"each of 30 frames in observation['sensors']['{key}'] was all one colour" in fault.message


def test_masks_that_are_rightly_flat_run():
    layouts = {"front": [3, 16, 16], "segmentation": [16, 16, 3], "objects": [16, 16, 1], "held": [16, 16]}
    env = sample("Cameras", layouts=layouts, flat=["segmentation", "objects", "held"])
    with fleet_without_ray(1, env=env) as fleet, fleet.env() as single:
        assert (single.reset()[0]["sensors"]["held"].max(), single.warnings) == (7, [])


def test_whole_numbers_reach_floats_as_floats_and_lists_reach_tuples_as_tuples():
    with fleet_without_ray(1, env=sample("Priced", gain=10, size=[64, 64], steps=10, offset=2)) as fleet:
        assert fleet.env().reset()[1]["given"] == "[10.0, (64, 64), 10, 2.0]"
    with fleet_without_ray(1, env={"id": "Pendulum-v1", "kwargs": {"g": 2}}) as fleet:
        assert repr(fleet.env().get_wrapper_attr("g")) == "2.0"
    fault = start_failure(env=sample("Priced", gain="1,6"))
    assert fault.headline.startswith("spec.env.kwargs.gain: is the text '1,6'; write a number as 1.6")


def test_one_envs_integer_does_not_truncate_anothers_float():
    with fleet_without_ray(1, env=sample("Priced"), envsPerSimulator=2) as fleet:
        envs = fleet.vector_env(2)
        envs.set_attr("cost", [0, 0.75])
        assert envs.reset()[1]["cost"].tolist() == [0.0, 0.75]


def test_minigrid_runs_and_its_missions_are_stored(tmp_path):
    plain = gymnasium.make("minigrid:MiniGrid-Fetch-5x5-N2-v0")
    with fleet_without_ray(1, env={"id": "minigrid:MiniGrid-Fetch-5x5-N2-v0"}, envsPerSimulator=2) as fleet:
        envs = fleet.vector_env(2)
        missions = envs.reset(seed=1)[0]["mission"]
        assert missions == tuple(plain.reset(seed=seed)[0]["mission"] for seed in (1, 2))
        assert not envs.warnings
        space = fleet.observation_space["mission"]
    made_up = episode(space=space, infos=[{}, {}])
    write(tmp_path, [type(made_up)(**vars(made_up) | {"observations": missions})], space)
    assert tuple(open_dataset(tmp_path)[0].observations) == missions


@pytest.mark.slow
def test_highway_env_is_filmed_in_mode_none():
    env = {"id": "highway_env:highway-fast-v0"}
    with supervised(env=env, collect={"episodes": 1, "videos": 1}) as worker:
        simulator = worker.lease()
        simulator.run(Reset([0], [1]))
        [[frame]] = simulator.run(Render([0]))
    assert len(np.unique(frame)) > 3


def test_an_env_that_parses_the_command_line_gets_its_defaults():
    with fleet_without_ray(1, env=sample("WithOptions")) as fleet:
        assert fleet.env().reset()[1] == {"speed": 3}


def test_a_start_that_native_code_ends_has_its_last_words_in_the_message():
    assert "libengine: cannot open the scene file" in start_failure(env=sample("NativeDeath")).brief().message
