import functools

import numpy as np
import pytest
from gymnasium import spaces

from gymfleet import PolicyError
from gymfleet.episodes.recording import Recording
from gymfleet.policies.loading import unpack
from gymfleet.policies.packing import pack, pack_named
from tests.samples.sharing_envs import Chunked, Marked

SPACE = spaces.Box(-9, 9, (1,))


def act(policy, kwargs=None, pack=pack):
    episode = Recording(0, 0, 0, [SPACE.sample()], infos=[{}])
    unpack(pack(policy, kwargs, None), {None: (SPACE, SPACE)}).choose([episode])
    return episode.planned[0][0]


def is_float(gain: float):
    return lambda observations: [[isinstance(gain, float)]]


def load_checkpoint(path):
    return open(path + ".pt")


@pytest.mark.parametrize("factory", [lambda: abs, lambda size=3: abs, lambda *, size: abs, load_checkpoint])
def test_a_factory_without_kwargs_is_named_as_one(factory, monkeypatch):
    monkeypatch.setattr(factory, "__module__", "__main__")  # so that it is pickled whole
    with pytest.raises(PolicyError, match=r"is a factory.* set policyKwargs"):
        act(factory)


def test_a_decorator_may_supply_a_policys_other_arguments():
    def policy(observations, *, gain):
        return [[gain]]

    assert act(functools.wraps(policy)(lambda observations: policy(observations, gain=2))) == 2


def test_episodes_that_overlap_each_get_a_copy_of_a_policy_with_reset():
    episodes = [Recording(n, 0, n, [np.array([0.0, n])], infos=[{}]) for n in range(3)]
    both = Marked.observation_space, Marked.action_space
    policy = unpack(pack(Chunked, {"copyable": True}), {None: both})
    policy.choose(episodes)
    assert np.ravel([episode.planned[0][0] for episode in episodes]).tolist() == [0, 1, 2]
    with pytest.raises(PolicyError, match="cannot be copied"):
        unpack(pack(Chunked, {}), {None: both}).choose(episodes)


def test_only_a_manifests_arguments_become_floats():
    assert act(f"{__name__}:is_float", {"gain": 10}, pack_named) == 1
    assert act(f"{__name__}:is_float", {"gain": 10}) == 0


def test_sb3s_predict_is_refused_with_what_works():
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", "CartPole-v1")
    for predict in (model.predict, model.policy.predict):
        with pytest.raises(PolicyError, match=r"predict returns \(actions, state\).*net\.predict\(.*\)\[0\]"):
            pack(predict)
