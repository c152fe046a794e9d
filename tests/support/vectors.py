"""Compares a vector env with Gymnasium's own, call by call."""

from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode


def assert_same(actual, expected):
    assert data_equivalence(actual, expected, exact=True), (actual, expected)


def assert_steps_alike(ours, theirs, steps=40):
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert_same(ours.reset(seed=7), theirs.reset(seed=7))
    theirs.action_space.seed(0)
    ends = 0
    for _ in range(steps):
        actions = theirs.action_space.sample()
        result = theirs.step(actions)
        assert_same(ours.step(actions), result)
        ends += (ended := result[2] | result[3]).sum()
        if ended.any() and theirs.metadata["autoreset_mode"] is AutoresetMode.DISABLED:
            assert_same(
                ours.reset(options={"reset_mask": ended}), theirs.reset(options={"reset_mask": ended})
            )
    assert ends > ours.num_envs
