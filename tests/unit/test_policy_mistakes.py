import pytest
from gymnasium import spaces

from gymfleet import PolicyError
from gymfleet.episodes.recording import Recording
from gymfleet.policies.loading import pack, unpack
from gymfleet.wire.arguments import ManifestArguments

SPACE = spaces.Box(-9, 9, (1,))


def act(policy, kwargs=None):
    return unpack(pack(policy, kwargs), SPACE, SPACE).choose(
        [Recording(0, 0, 0, [SPACE.sample()], infos=[{}])]
    )


def load_checkpoint(path):
    return open(path + ".pt")


@pytest.mark.parametrize("factory", [lambda: abs, lambda size=3: abs, lambda *, size: abs, load_checkpoint])
def test_a_factory_without_kwargs_is_named_as_one(factory, monkeypatch):
    monkeypatch.setattr(factory, "__module__", "__main__")  # so that it is pickled whole
    with pytest.raises(PolicyError, match=r"is a factory.* set policyKwargs"):
        act(factory)


def test_only_a_manifests_arguments_become_floats():
    def make(gain: float):
        return lambda observations: [[isinstance(gain, float)]]

    assert act(make, ManifestArguments(gain=10)).actions[0] == 1
    assert act(make, {"gain": 10}).actions[0] == 0


def test_sb3s_predict_is_refused_with_what_works():
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", "CartPole-v1")
    for predict in (model.predict, model.policy.predict):
        with pytest.raises(PolicyError, match=r"predict returns \(actions, state\).*net\.predict\(.*\)\[0\]"):
            pack(predict)
