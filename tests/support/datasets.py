"""Writes made-up episodes with the real writer."""

import numpy as np
from gymnasium import spaces

from gymfleet import Episode
from gymfleet.client.batches import stack
from gymfleet.collect.dataset import DatasetWriter
from gymfleet.wire.messages import Description
from gymfleet.wire.spaces import describe_space
from tests.support.jobs import make_job

JOB = make_job(collect={"episodes": 5}, podTemplate={"spec": {"password": "hunter2"}})
SMALL = spaces.Discrete(3)


def described(space):
    return Description("hash", 0, 1, describe_space(space), describe_space(space), None)


def episode(index=0, space=SMALL, infos=({}, {}, {})):
    space.seed(index)
    samples = [space.sample() for _ in infos]
    rewards = np.full(len(infos) - 1, 0.1)
    return Episode(
        index,
        100 + index,
        stack(space, samples, ""),
        stack(space, samples[1:], ""),
        rewards,
        False,
        True,
        list(infos),
    )


def write(folder, episodes, space=SMALL):
    warnings = []
    with DatasetWriter(folder, JOB, described(space), warnings.append) as writer:
        for each in episodes:
            writer.add(each)
    return warnings
