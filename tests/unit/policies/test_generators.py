"""Policies that draw from global generators."""

import random

import numpy as np
import pytest

from tests.unit.policies.playing import episode_of, loaded, step


def from_python(observations):
    return [[random.gauss(0, 1), 0] for _ in observations]


def from_numpy(observations):
    return np.random.randn(len(observations), 1).repeat(2, 1)


def from_torch(observations):
    import torch

    return torch.randn(len(observations), 2).numpy()


class Remembering:
    def reset(self):
        pass

    def __call__(self, observations):
        return from_numpy(observations)


DRAWING = pytest.mark.parametrize("function", [from_python, from_numpy, from_torch])


@DRAWING
def test_an_episodes_draws_do_not_depend_on_what_ran_before_or_between_them(function):
    policy, alone = loaded(function), episode_of(1)
    for _ in range(4):
        step(policy, alone)
    again, other = episode_of(1), episode_of(2)
    for _ in range(4):
        step(policy, other)
        step(policy, again)
    np.testing.assert_array_equal(again.actions, alone.actions)
    assert len({action[0] for action in alone.actions + other.actions}) == 8
    assert not policy.warnings


@DRAWING
@pytest.mark.parametrize("quiet_steps", [1, 63, 64, 100])
@pytest.mark.parametrize("between", ["another episode", "a batch", "another's draw"])
def test_draws_that_begin_late_in_an_episode_repeat_too(function, quiet_steps, between):
    policy = loaded(lambda observations: function(observations) if observations[0, 0] else observations)
    disturb = {
        "another episode": lambda: step(policy, episode_of(2, (0, 0))),
        "a batch": lambda: step(policy, episode_of(2, (0, 0)), episode_of(3, (0, 0))),
        "another's draw": lambda: function([0]),
    }[between]
    alone, disturbed = episode_of(1), episode_of(1)
    for episode in (alone, disturbed):
        for number in range(quiet_steps + 3):
            episode.observations[-1] = (number >= quiet_steps, 0)
            step(policy, episode)
            if episode is disturbed:
                disturb()
    np.testing.assert_array_equal(disturbed.actions, alone.actions)
    assert len({action[0] for action in alone.actions}) == 4


def test_an_episodes_draws_go_on_when_its_steps_have_left_as_a_fragment():
    policy, whole, cut = loaded(from_numpy), episode_of(1), episode_of(1)
    for _ in range(3):
        np.testing.assert_array_equal(step(policy, cut), step(policy, whole))
        cut.drop_steps()


def test_the_three_generators_give_different_numbers():
    def policy(observations):
        import torch

        return [[random.getrandbits(24), np.random.randint(2**24)]] - torch.randint(2**24, (1, 1)).numpy()

    [[python, numpy]] = step(loaded(policy), episode_of(1))
    assert len({0, python, numpy}) == 3


def test_a_policy_with_reset_repeats_also_where_episodes_overlap():
    policy = loaded(Remembering())
    together = step(policy, episode_of(1), episode_of(2))
    np.testing.assert_array_equal(together[1:], step(loaded(Remembering()), episode_of(2)))
    assert not policy.warnings


@DRAWING
def test_a_draw_in_a_call_with_several_episodes_is_reported_however_late(function):
    def act(observations):
        return function(observations) if observations[0, 0] else observations

    policy, episodes = loaded(act), [episode_of(seed, (0, 0)) for seed in range(2)]
    for rows in (episodes, episodes[:1], episodes, episodes):
        function([0])  # between calls, so not the policy's
        step(policy, *rows)
    assert not policy.warnings
    step(policy, episode_of(3), *episodes)
    [warning] = policy.warnings.values()
    assert "will not repeat" in warning
