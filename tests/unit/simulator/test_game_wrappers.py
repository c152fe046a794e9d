"""A game without PettingZoo's checking wrappers plays, and refuses, as it does with them."""

import numpy as np
import pytest
from mpe2 import simple_spread_v4
from pettingzoo.classic import connect_four_v3
from pettingzoo.utils import wrappers

from gymfleet.simulator.game_wrappers import without_checks
from gymfleet.wire.lease_messages import Reset, Step
from tests.samples.agent_envs import Tolls
from tests.unit.simulator.in_process import envs_of, play

RESET = Reset([0], [7], independent=True)


def test_only_the_checking_wrappers_come_off():
    game, checked_actions = without_checks(simple_spread_v4.parallel_env())
    assert (game.aec_env, checked_actions) == (game.unwrapped, True)
    game, checked_actions = without_checks(simple_spread_v4.env(continuous_actions=True))
    assert (type(game), checked_actions) == (wrappers.ClipOutOfBoundsWrapper, False)
    game, checked_actions = without_checks(connect_four_v3.env())
    assert (type(game), checked_actions) == (wrappers.TerminateIllegalWrapper, True)


def test_a_wrapper_that_does_more_than_check_stays():
    class Counting(wrappers.OrderEnforcingWrapper):
        pass

    class OwnLast(Tolls):
        def last(self):
            raise NotImplementedError

    patched = connect_four_v3.env()
    patched.render = lambda: None
    for game in Counting(Tolls()), patched, wrappers.OrderEnforcingWrapper(OwnLast()):
        assert without_checks(game) == (game, False)


def test_an_episode_is_that_of_the_wrapped_game():
    game = simple_spread_v4.parallel_env()
    game.reset(seed=7)
    with envs_of(simple_spread_v4.parallel_env) as (_, envs):
        rows = play(envs, RESET, lambda observations: dict.fromkeys(observations, 1))
    for observations, reward, *_ in rows:
        expected, rewards, *_ = game.step(dict.fromkeys(game.agents, 1))
        np.testing.assert_equal(observations, expected)
        assert reward == sum(rewards.values())
    assert (len(rows), game.agents) == (25, [])


@pytest.mark.parametrize("make", [simple_spread_v4.parallel_env, simple_spread_v4.env])
@pytest.mark.parametrize("action", [5, np.int64(5), np.int64(-1), 1.0])
def test_an_action_outside_its_space_is_still_refused(make, action):
    with envs_of(make) as (_, envs):
        [[observations, _]] = envs.run(RESET)
        with pytest.raises(ValueError, match=r"the action of agent_0, .*, is not in its space"):
            envs.run(Step([0], [dict.fromkeys(observations, action)]))
