"""Saved models play on the workers as they do here."""

import numpy as np
import pytest

from tests.samples.sample_envs import Walk
from tests.support.episodes import assert_episodes_replay
from tests.unit.policies.test_onnx_graphs import save_graph

pytestmark = pytest.mark.slow


def assert_plays_as(fleet, path, act):
    with fleet.sampler(str(path), envs=1) as sampler:
        episodes = list(sampler.episodes(3))
    assert_episodes_replay(Walk(), episodes)
    for episode in episodes:
        expected = [act(row) for row in episode.observations[:-1]]
        np.testing.assert_allclose(episode.actions, expected, atol=1e-7)  # a batch rounds otherwise


def test_an_onnx_file(fleet, tmp_path):
    assert_plays_as(fleet, save_graph(tmp_path / "a.onnx", ["batch"]), lambda row: (2 * row).clip(-1, 1))


def test_a_stable_baselines3_model(fleet, tmp_path):
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", Walk(), policy_kwargs={"net_arch": [8]}, seed=0)
    model.save(tmp_path / "ppo.zip")
    assert_plays_as(fleet, tmp_path / "ppo.zip", lambda row: model.predict(row, deterministic=True)[0])
