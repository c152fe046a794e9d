import contextlib
import gc
import os
import signal

import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit

from tests.local.supervised import fleet_without_ray
from tests.samples.sample_envs import Varied
from tests.support.vectors import assert_same

pytestmark = pytest.mark.slow


def test_it_is_dummy_vec_env_with_its_terminal_observations_and_time_limits():
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import DummyVecEnv

    from gymfleet.integrations.sb3 import FleetVecEnv

    env = {"factory": "sample_envs:Varied", "kwargs": {"kind": "dict"}, "maxEpisodeSteps": 5}
    with fleet_without_ray(2, env=env, envsPerSimulator=2) as fleet:
        ours, theirs = FleetVecEnv(fleet, 3), DummyVecEnv([lambda: TimeLimit(Varied("dict"), 5)] * 3)
        for each in (ours, theirs):
            each.seed(2)
            each.set_options([{"length": 8}, {}, {"length": 1}])
        assert_same(ours.reset(), dict(theirs.reset()))
        limits = []
        for actions in np.random.default_rng(0).integers(3, size=(40, 3)):
            observations, *rest = theirs.step(actions)
            assert_same(ours.step(actions), (dict(observations), *rest))
            assert ours.reset_infos == theirs.reset_infos
            limits += [info["TimeLimit.truncated"] for info in rest[2] if "terminal_observation" in info]
        assert set(limits) == {False, True}

        assert_same(ours.render(), theirs.render())
        ours.set_attr("scale", 4, indices=[2])
        assert ours.get_attr("scale") == [1, 1, 4]
        assert ours.env_method("scaled", 2, indices=-1, offset=1) == [9]
        assert [ours.has_attr(name) for name in ("scaled", "engine", "action_masks")] == [True, True, False]
        assert (ours.env_is_wrapped(TimeLimit), ours.env_is_wrapped(Monitor, 0)) == ([True] * 3, [False])


def test_a_fault_is_a_time_limit_at_the_last_good_observation_and_info(fleet):
    from stable_baselines3.common.vec_env import VecMonitor

    from gymfleet.integrations.sb3 import FleetVecEnv

    still = np.zeros((1, 2), np.float32)
    with contextlib.closing(VecMonitor(FleetVecEnv(fleet, 1), info_keywords=("pid",))) as envs:
        envs.reset()
        good, _, _, [last] = envs.step(still)
        os.kill(last["pid"], signal.SIGKILL)
        _, rewards, dones, [info] = envs.step(still)
        assert (rewards[0], dones[0], info.pop("episode")["pid"]) == (0, True, last["pid"])
        cut = {"fault": "crash", "TimeLimit.truncated": True, "terminal_observation": good[0]}
        assert_same(info, last | cut)

        # An episode with no step yet has no info to repeat.
        os.kill(envs.venv.vector_env.get_attr("pid")[0], signal.SIGKILL)
        assert envs.step(still)[3][0]["episode"]["pid"] == 0


def test_one_that_is_dropped_gives_its_simulators_back_without_the_collector(fleet):
    from gymfleet.integrations.sb3 import FleetVecEnv

    gc.disable()
    try:
        for _ in range(2):
            assert len(FleetVecEnv(fleet, 4, wait_timeout=30).reset()) == 4
    finally:
        gc.enable()


def test_ppo_learns_on_a_fleet(fleet):
    from stable_baselines3 import PPO

    from gymfleet.integrations.sb3 import FleetVecEnv

    with contextlib.closing(FleetVecEnv(fleet, 4)) as envs:
        model = PPO("MlpPolicy", envs, n_steps=64, learning_rate=3e-3, seed=0).learn(2048)
    # The reward is the first coordinate, so the best action pushes it up. An untrained policy gives 0.
    assert model.predict(np.zeros(2), deterministic=True)[0][0] > 0.2
