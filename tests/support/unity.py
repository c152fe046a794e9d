"""The stand-in players, and what their episodes must look like."""

import numpy as np

from tests.support.paths import EXAMPLES, SAMPLES

PLAYERS = [EXAMPLES / "unity/stand_in_player.py", SAMPLES / "unruly_player.py"]


def assert_is_one_walkers_episode(observations, moves, rewards, terminated, truncated, reward=1.0):
    """From its first step to its last, with each action and reward where it belongs."""
    ids, episodes, steps, places = np.transpose(observations)
    assert (len(set(ids)), len(set(episodes))) == (1, 1)
    assert steps.tolist() == list(range(len(moves) + 1))
    np.testing.assert_allclose(np.diff(places), moves, atol=1e-5)
    np.testing.assert_allclose(rewards, reward * np.asarray(moves), atol=1e-5)
    assert (terminated, truncated) == ((True, False) if places[-1] >= 3 else (False, len(moves) == 6))
    assert terminated or truncated


def assert_hybrid_dataset(dataset, reward):
    for episode in dataset:
        moves = episode.actions["continuous"].sum(axis=1) + episode.actions["discrete"].sum(axis=1)
        ends = episode.terminations[-1], episode.truncations[-1]
        assert_is_one_walkers_episode(episode.observations, moves, episode.rewards, *ends, reward)
        chosen, masks = episode.actions["discrete"][:, 0], episode.infos["action_mask"][:-1]
        assert (masks[:, :3].argmin(axis=1) == np.arange(len(moves)) % 3).all()
        assert masks[np.arange(len(moves)), chosen].all()
