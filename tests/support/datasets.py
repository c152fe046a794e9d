"""Writes made-up episodes with the real writer."""

import contextlib

import numpy as np
from gymnasium import spaces

from gymfleet import Episode
from gymfleet.datasets.code_versions import CodeVersions
from gymfleet.datasets.folder import Folder
from gymfleet.datasets.minari_reader import read_stored
from gymfleet.datasets.minari_writer import DatasetWriter, Origin
from gymfleet.episodes.batches import stack
from gymfleet.wire.messages import Description
from gymfleet.wire.spaces import describe_space
from tests.support.jobs import make_job

JOB = make_job(collect={"episodes": 5}, podTemplate={"spec": {"password": "hunter2"}})
SMALL = spaces.Discrete(3)


def described(space):
    return Description(
        "hash", 0, 1, 1, "1%", *[describe_space(space)] * 2, None, {"engine": "1"}, None, {}, None, {}
    )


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


@contextlib.contextmanager
def writing(path, space=SMALL, resume="never", job=JOB, description=None):
    """Yields the writer and its tally."""
    with contextlib.closing(Folder(path, job, resume)) as folder:
        stored, description = read_stored(path), description or described(space)
        stored.require_same_spaces(description, path)
        code = CodeVersions(path, stored.metadata, may_change=False)
        with DatasetWriter(folder, Origin(job, "random"), description, stored, code) as writer:
            yield writer, stored.tally


def write(path, episodes, space=SMALL, **options):
    """Returns the warnings."""
    with writing(path, space, **options) as (writer, tally):
        for each in episodes:
            writer.add(each)
    return list(tally.warnings.values())
