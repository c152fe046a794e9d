"""What `model_policies.plan` makes of `Walk` in a plain loop."""

import numpy as np

import gymfleet
from tests.samples.model_policies import plan
from tests.samples.sample_envs import Walk
from tests.support.episodes import assert_identical


def plain_episode(index, chunk):
    """Its observations, actions and rewards."""
    env = Walk()
    observations, actions, rewards = [env.reset(seed=gymfleet.episode_seed(0, index))[0]], [], []
    for calls in range(100):
        for action in plan(observations[-1], calls)[:chunk]:
            observation, reward, terminated, *_ = env.step(action)
            observations.append(observation)
            actions.append(action)
            rewards.append(reward)
            if terminated:
                return [np.array(observations), np.array(actions), np.array(rewards)]
    raise AssertionError("it never ended")


def assert_as_planned(episodes, count, chunk):
    """Bit for bit. They may be a sampler's or a dataset's."""
    episodes = list(episodes)
    assert len(episodes) == count
    for index, episode in enumerate(episodes):
        assert_identical(
            [episode.observations, episode.actions, episode.rewards], plain_episode(index, chunk)
        )
