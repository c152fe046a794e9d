import gymnasium
import pytest

from gymfleet.leasing.tasks import for_task
from gymfleet.wire.messages import Description
from tests.unit.simulator.in_process import envs_of

PONG = {"id": "ALE/Pong-v5"}
SKIP = {"factory": "gymnasium.wrappers:MaxAndSkipObservation"}
PREPROCESS = {"factory": "gymnasium.wrappers:AtariPreprocessing", "kwargs": {"frame_skip": 3}}


def rate(make=None, **env):
    with envs_of(make, **env) as (built, _):
        return built.steps_per_second


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ({"id": "Pendulum-v1"}, 20),
        ({"id": "Pendulum-v1", "wrappers": [SKIP]}, 5),
        ({"id": "CartPole-v1"}, 50),
        ({"id": "FrozenLake-v1"}, None),
        ({"id": "Hopper-v5", "kwargs": {"frame_skip": 2}}, 250),
        ({"id": "panda_gym:PandaReach-v3"}, 25),
        (PONG, 15),
        (PONG | {"kwargs": {"frameskip": 1}, "wrappers": [PREPROCESS]}, 20),
        ({"id": "ale_py:Pong-v4"}, None),  # it skips 2 to 4 frames, at random
    ],
)
def test_the_rate_of_real_envs(env, expected):
    assert rate(**env) == expected


class Still(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, **attributes):
        vars(self).update(attributes)

    def reset(self, **_):
        return 0, {}

    def step(self, action):
        return 0, 0.0, False, False, {}


class Adapter(Still):
    def step(self, action):
        self._env.step(action)
        return self._env.step(action)


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda: Still(control_freq=20), 20),
        (lambda: Still(control_hz=10, dt=0.01), 10),
        (lambda: Adapter(_env=Still(control_freq=20)), 10),
        (lambda: Still(tau=0.5), None),
        (lambda: Still(dt=0), None),
        (lambda: Still(dt="short"), None),
    ],
)
def test_the_rate_that_an_env_states(make, expected):
    assert rate(make) == expected


def test_each_task_has_its_own_rate():
    tasks = [{"name": name, "id": name} for name in ("Pendulum-v1", "CartPole-v1", "FrozenLake-v1")]
    with envs_of(id=None, tasks=tasks) as (built, _):
        description = Description("", 0, 1, 1, 0, **vars(built))
    assert [for_task(description, task["name"]).steps_per_second for task in tasks] == [20, 50, None]
