import gymnasium
import numpy as np
import pytest

from gymfleet.wire.lease_messages import Reset, Step
from tests.unit.simulator.in_process import envs_of


class Turns(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(3)

    def __init__(self, info=()):
        self.info, self.mask = dict(info), np.zeros(3, bool)

    def reset(self, **_):
        self.turn = 0
        return 0, self.info

    def step(self, action):
        self.turn += 1
        return self.turn % 3, 0.0, self.turn == 3, False, self.info

    def legal(self):
        self.mask[:] = False
        self.mask[self.turn] = True  # raises once the episode has ended
        return self.mask


class Masked(Turns):
    action_masks = Turns.legal


class Masker(gymnasium.Wrapper):
    def action_masks(self):
        return self.env.legal()


def infos(make, independent):
    with envs_of(make, maxEpisodeSteps=9) as (_, envs):
        requests = [Reset([0], [0], independent=independent), *[Step([0], [0])] * 3]
        return [envs.run(request)[0][-1] for request in requests]


@pytest.mark.parametrize("make", [Masked, lambda: Masker(Turns())])
def test_a_samplers_infos_have_the_mask_of_each_observation_that_needs_an_action(make):
    *acted_on, last = infos(make, independent=True)
    np.testing.assert_array_equal([info["action_masks"] for info in acted_on], np.eye(3))
    assert last == {}


def test_the_envs_own_mask_is_kept_beside_it():
    first = infos(lambda: Masked({"action_mask": 7}), independent=True)[0]
    assert (first["action_mask"], first["action_masks"].tolist()) == (7, [True, False, False])


class ByPlayer(Turns):
    def action_masks(self, player):
        raise AssertionError


@pytest.mark.parametrize(("make", "independent"), [(Masked, False), (Turns, True), (ByPlayer, True)])
def test_other_infos_stay_as_the_env_gave_them(make, independent):
    assert infos(make, independent) == [{}] * 4
