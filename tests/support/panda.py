"""Compares a dataset of PandaReach with a plain loop."""

import gymnasium

from tests.support.episodes import NewForEachEpisode, assert_dataset_replays


def assert_reach_dataset_replays(folder, count):
    assert_dataset_replays(
        NewForEachEpisode(lambda: gymnasium.make("panda_gym:PandaReach-v3")), folder, count
    )
