"""Writes made-up episodes with the real writer."""

import contextlib
import itertools
import os
import traceback
from dataclasses import replace

import numpy as np
from gymnasium import spaces

from gymfleet import Episode, Fault
from gymfleet.episodes.batches import stack
from gymfleet.leasing.tasks import spaces_of
from gymfleet.leasing.workers import Workers
from gymfleet.runs.datasets.arrivals import Arrivals
from gymfleet.runs.datasets.dataset import Dataset
from gymfleet.runs.datasets.file_sink import FileSink
from gymfleet.runs.datasets.selection import Selection
from gymfleet.runs.folder import Destination, Folder
from gymfleet.runs.policy import policies_of
from gymfleet.runs.run import Run
from gymfleet.storage.places import store_at
from gymfleet.wire.messages import Description
from gymfleet.wire.spaces import describe_space
from tests.support.jobs import make_job

JOB = make_job(collect={"episodes": 5}, podTemplate={"spec": {"password": "hunter2"}})
SMALL = spaces.Discrete(3)


def described(space):
    both = describe_space(space)
    return Description(
        "hash", 0, 1, 1, "1%", observation_space=both, action_space=both, versions={"engine": "1"}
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


def cut_short(whole, kind="crash"):
    """That episode, as if a fault had ended each of its tries."""
    return replace(whole, terminated=False, truncated=True, retries=2, fault=Fault(kind=kind, message=""))


def never_reset(index, description):
    """An episode whose reset faulted on every try."""
    nothing = [stack(space, [], "") for space in spaces_of(description)]
    return cut_short(Episode(index, 100 + index, *nothing, np.zeros(0), False, True, []))


class Writer:
    """Encodes each episode as a worker would, in a part of its own, and commits it."""

    def __init__(self, dataset, description):
        self.dataset, self.tally = dataset, dataset.tally
        self.sink = FileSink(dataset.begin(description), dataset.selection.only_successes)
        self._arrivals = Arrivals(self.sink, spaces_of(description), dataset)

    def encode(self, *episodes):
        for each in episodes:
            self._arrivals.add(each)
        return self._arrivals.take()

    def add(self, *episodes):
        for entry in self.encode(*episodes):
            self.dataset.add(entry)
        self.dataset.commit()


def run_at(path, job=JOB, resume="never"):
    return Run(job, policies_of(job.spec, None), Destination(store_at(path), resume))


def workers_of(description):
    """Stands for a fleet, where no episode is to be played."""
    workers = Workers("team", "job", local=True)
    workers.known = description
    return workers


def folder_at(path, job=JOB, resume="never", contents="data"):
    return Folder(Destination(store_at(path), resume), job, contents)


@contextlib.contextmanager
def writing(path, space=SMALL, resume="never", job=JOB, description=None, wanted=1000):
    with contextlib.closing(folder_at(path, job, resume)) as folder:
        dataset = Dataset(folder, job, Selection(wanted, 1, False, wanted), "random")
        yield Writer(dataset, description or described(space))
        dataset.finish()


def write(path, episodes, space=SMALL, **options):
    """Returns the warnings."""
    with writing(path, space, **options) as writer:
        for each in episodes:
            writer.add(each)
    return list(writer.tally.warnings.values())


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def until_killed(work, syncs):
    """In a child that dies, with no cleaning up, at its nth fsync. Returns whether it got that far."""
    if not (child := os.fork()):
        left = itertools.count(syncs, -1)
        os.fsync = lambda _: next(left) or os._exit(9)
        try:
            work()
            os._exit(0)
        finally:
            traceback.print_exc()
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 9)
    return status == 9
