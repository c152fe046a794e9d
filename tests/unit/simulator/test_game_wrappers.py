"""A game in the quicker wrappers plays, and refuses, as it does in PettingZoo's own."""

import pickle

import numpy as np
import pytest
from gymnasium import spaces
from mpe2 import simple_spread_v4
from pettingzoo.utils import wrappers

from gymfleet.simulator.game_wrappers import quicken
from gymfleet.simulator.layers import layers_of
from gymfleet.wire.lease_messages import Reset
from tests.samples.agent_envs import Tolls
from tests.unit.simulator.in_process import envs_of, play


def quickened(game):
    game.reset(seed=0)
    quicken(game)
    return game


def checked(game):
    return wrappers.OrderEnforcingWrapper(wrappers.AssertOutOfBoundsWrapper(game))


def packages_of(game):
    return [type(layer).__module__.partition(".")[0] for layer in layers_of(game)]


def test_an_episode_in_a_simulator_has_the_quicker_wrappers_and_is_the_same():
    def make():
        made.append(simple_spread_v4.parallel_env())
        return made[-1]

    made, game = [], simple_spread_v4.parallel_env()
    with envs_of(make) as (_, envs):
        rows = play(envs, Reset([0], [7]), lambda observations: dict.fromkeys(observations, np.int64(1)))
    assert packages_of(made[-1]) == ["pettingzoo", "gymfleet", "gymfleet", "mpe2"]
    assert str(made[-1].aec_env) == str(game.aec_env)
    game.reset(seed=7)
    for observations, reward, *_ in rows:
        expected, rewards, *_ = game.step(dict.fromkeys(game.agents, 1))
        np.testing.assert_equal(observations, expected)
        assert reward == sum(rewards.values())
    assert (len(rows), game.agents) == (25, [])


@pytest.mark.parametrize("action", [0, 3, np.int64(0), np.int64(3), np.uint64(1), 1.0, None])
def test_an_action_outside_the_present_space_is_refused(action):
    game = quickened(checked(Tolls()))
    game.unwrapped.action_space = lambda agent: spaces.Discrete(2, start=1)
    with pytest.raises(AssertionError, match="not in action space"):
        game.step(action)
    for allowed in np.int64(1), np.int64(2), 2:
        game.step(allowed)
    assert game.moves == 3


def test_a_game_without_agents_takes_no_step():
    game = quickened(checked(Tolls()))
    game.unwrapped.agents = []
    game.step(np.int64(0))
    assert game.moves == 0


def test_a_wrapper_keeps_what_it_has_been_given_before_or_after():
    before, after = checked(Tolls()), quickened(checked(Tolls()))
    before.infos = after.infos = "its own"
    for game in quickened(before), after:
        assert (game.infos, game.unwrapped.infos["a"]) == ("its own", {})


def test_a_subclass_stays_and_the_game_can_be_pickled():
    class Counting(wrappers.OrderEnforcingWrapper):
        pass

    game = quickened(Counting(checked(Tolls())))
    assert packages_of(game) == ["tests", "gymfleet", "gymfleet", "tests"]
    assert pickle.loads(pickle.dumps(game.env)).agents == ["a", "b", "c"]
