"""Asks a loaded policy as a runner does, with no simulator."""

import numpy as np
from gymnasium import spaces

from gymfleet.episodes.batches import stack
from gymfleet.episodes.recording import Recording, add_steps
from gymfleet.policies.loading import unpack
from gymfleet.policies.packing import pack

BOX = spaces.Box(-9, 9, (2,), np.float64)


def loaded(policy, kwargs=None):
    return unpack(pack(policy, kwargs), {None: (BOX, BOX)})


def episode_of(seed, observation=(1.0, 1.0), info=None, **fields):
    return Recording(seed, seed, seed, [observation], infos=[info or {}], **fields)


def step(policy, *episodes, observations=None):
    """Returns their actions. Each then has its entry of `observations`, or its last one again."""
    policy.choose(episodes)
    observations = [e.observations[-1] for e in episodes] if observations is None else observations
    add_steps(episodes, [(observation, 0.0, False, False, {}) for observation in observations])
    return np.array([episode.actions[-1] for episode in episodes])


def actions_of(packed, observation_space, action_space, count=5, **arguments):
    """Random observations, and the policy's actions for them as the first of so many episodes."""
    observation_space.seed(0)
    rows = [observation_space.sample() for _ in range(count)]
    policy = unpack(packed, {None: (observation_space, action_space)}, **arguments)
    return stack(observation_space, rows, ""), step(policy, *map(episode_of, range(count), rows))
