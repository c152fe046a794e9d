"""Compares episodes of PandaReach, which repeat bit for bit only until the gripper meets the table.

From then on the last digits can depend on the env's earlier episodes, in a plain loop too.
"""

import gymnasium
import numpy as np

import gymfleet
from tests.support.episodes import assert_identical, open_dataset, read_table, row

_CLEAR_OF_THE_TABLE = 0.025


def _repeatable(episode):
    """How many of its observations are."""
    low = np.flatnonzero(episode.observations["observation"][:, 2] < _CLEAR_OF_THE_TABLE)
    return int(low[0]) if len(low) else len(episode) + 1


def assert_reach_dataset_replays(folder, count):
    dataset, env = open_dataset(folder), gymnasium.make("panda_gym:PandaReach-v3")
    assert len(dataset) == count
    assert sum(map(_repeatable, dataset)) > dataset.total_steps / 4
    for index, (e, line) in enumerate(zip(dataset, read_table(folder), strict=True)):
        seed = gymfleet.episode_seed(0, index)
        assert (int(line["seed"]), int(line["length"]), float(line["return"])) == (
            seed,
            len(e),
            e.rewards.sum(),
        )
        assert_identical(row(e.observations, 0), env.reset(seed=seed)[0])
        for step in range(_repeatable(e) - 1):
            observation, *outcome, _ = env.step(e.actions[step])
            assert_identical(row(e.observations, step + 1), observation)
            assert outcome == [e.rewards[step], e.terminations[step], e.truncations[step]]
