"""Compares what gymfleet delivered with what a plain Gymnasium loop gives."""

import csv

import minari
import numpy as np

import gymfleet
from tests.samples.sample_envs import Walk


def assert_identical(actual, expected):
    """Equal in type, dtype, shape and value, all the way down."""
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        for key in expected:
            assert_identical(actual[key], expected[key])
    elif isinstance(expected, list | tuple):
        for pair in zip(actual, expected, strict=True):
            assert_identical(*pair)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


class NewForEachEpisode:
    """Replays each episode in an env of its own."""

    def __init__(self, make):
        self._make, self._env = make, None

    def reset(self, seed):
        if self._env:
            self._env.close()
        self._env = self._make()
        self.step = self._env.step
        return self._env.reset(seed=seed)


def row(batch, position):
    if isinstance(batch, dict):
        return {key: row(value, position) for key, value in batch.items()}
    return batch[position]


def assert_replays(env, seed, observations, actions, rewards, terminated, truncated):
    observation, _ = env.reset(seed=seed)
    assert_identical(row(observations, 0), observation)
    ends = (False, False)
    for step, recorded_reward in enumerate(rewards):
        assert ends == (False, False)
        observation, reward, *flags, _ = env.step(row(actions, step))
        ends = tuple(flags)
        assert_identical(row(observations, step + 1), observation)
        assert recorded_reward == reward
    assert any(ends)
    assert ends == (terminated, truncated)


def assert_episodes_replay(env, episodes):
    for e in episodes:
        assert_replays(env, e.seed, e.observations, e.actions, e.rewards, e.terminated, e.truncated)


def open_dataset(folder):
    return minari.MinariDataset(f"{folder}/data")


def read_table(folder):
    with (folder / "episodes.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def assert_dataset_replays(env, folder, count, job_seed=0):
    dataset, table = open_dataset(folder), read_table(folder)
    assert len(dataset) == count
    assert dataset.total_steps == sum(len(episode) for episode in dataset)
    metadata = dataset.storage.get_episode_metadata(range(count))
    for index, (e, about, line) in enumerate(zip(dataset, metadata, table, strict=True)):
        assert about["seed"] == gymfleet.episode_seed(job_seed, index) == int(line["seed"])
        assert (int(line["length"]), float(line["return"])) == (len(e), e.rewards.sum())
        assert not (e.terminations | e.truncations)[:-1].any()
        assert_replays(
            env, about["seed"], e.observations, e.actions, e.rewards, e.terminations[-1], e.truncations[-1]
        )


def assert_dataset_walks_home(folder, count):
    """For the env `Walk` and the policy `home`. The two checks leave one possible dataset: a plain loop's."""
    assert_dataset_replays(Walk(), folder, count)
    for episode in open_dataset(folder):
        assert_identical(episode.actions, (-episode.observations[:-1]).clip(-1, 1))


def assert_same_datasets(one, other):
    for a, b in zip(open_dataset(one), open_dataset(other), strict=True):
        assert_identical([a.observations, a.actions, a.rewards], [b.observations, b.actions, b.rewards])
