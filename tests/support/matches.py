"""Compares an episode of several agents with what PettingZoo's own loops give."""

import copy
from collections import defaultdict

import numpy as np
from pettingzoo import AECEnv

from tests.support.episodes import assert_identical, row


def plain_match(env, seed, act):
    """By agent, the observation, reward, two flags and next action of each moment."""
    moments = defaultdict(list)

    def note(agent, observation, reward, terminated, truncated):
        action = None if terminated or truncated else act(agent, observation)
        moments[agent].append((copy.deepcopy(observation), reward, terminated, truncated, action))
        return action

    if isinstance(env, AECEnv):
        env.reset(seed=seed)
        for agent in env.agent_iter():
            env.step(note(agent, *env.last()[:4]))
        return moments
    actions = {agent: note(agent, seen, 0, False, False) for agent, seen in env.reset(seed=seed)[0].items()}
    while env.agents:
        results = env.step({agent: actions[agent] for agent in env.agents})[:4]
        actions = {agent: note(agent, *(part[agent] for part in results)) for agent in results[0]}
    return moments


def with_policies(policy_of):
    """An `act` for `plain_match` that calls each agent's policy on a batch of one."""

    def act(agent, observation):
        is_dict = isinstance(observation, dict)
        batch = {key: part[None] for key, part in observation.items()} if is_dict else observation[None]
        return policy_of(agent)(batch)[0]

    return act


def with_actions_of(episode):
    """An `act` for `plain_match` that repeats the episode's actions."""
    actions = {name: iter(own.actions) for name, own in episode.agents.items()}
    return lambda agent, observation: next(actions[agent])


def assert_is_plain_match(episode, env, act):
    expected = plain_match(env, episode.seed, act)
    assert episode.agents.keys() == expected.keys()
    for name, own in episode.agents.items():
        observations, rewards, terminated, truncated, actions = zip(*expected[name], strict=True)
        assert (own.agent, own.index, own.seed, own.fault) == (name, episode.index, episode.seed, None)
        assert (len(own), own.terminated, own.truncated) == (len(actions) - 1, terminated[-1], truncated[-1])
        assert_identical([row(own.observations, at) for at in range(len(own) + 1)], list(observations))
        assert own.actions.tolist() == list(actions[:-1])
        assert own.rewards[1:].tolist() == list(rewards[2:])
        np.testing.assert_allclose(own.total_reward, sum(rewards))
    np.testing.assert_allclose(episode.total_reward, sum(own.total_reward for own in episode.agents.values()))
