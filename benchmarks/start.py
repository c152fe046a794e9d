"""How long a new program waits for its first episode, and the memory that a further simulator takes."""

import functools
import os
import subprocess
import sys
import time
from collections.abc import Iterator

import psutil

import gymfleet
from benchmarks.figure import Figure
from benchmarks.pairs import PROCESSES, in_a_new_process, interleaved

_MANY = 6
_FIRST_EPISODE = f"""
import time, gymfleet
with gymfleet.launch(env="CartPole-v1", simulators={PROCESSES}) as fleet, fleet.sampler() as sampler:
    next(sampler.episodes(1))
    print(time.monotonic())
"""
_FIRST_TASK = """
import time, ray
ray.init("local")
ray.get(ray.remote(lambda: None).remote())
print(time.monotonic())
"""


def start() -> Iterator[Figure]:
    ours, theirs = interleaved(*(functools.partial(_seconds, code) for code in (_FIRST_EPISODE, _FIRST_TASK)))
    yield Figure("Time to the first episode", "`ray.init()` and one task", "s", ours, theirs)
    few, many = (in_a_new_process(_mebibytes, count) for count in (PROCESSES, _MANY))
    for work, less, more in zip(("idle", "with its policy's process"), few, many, strict=True):
        yield Figure(
            f"Memory of a further simulator, {work}", "", "MiB", [(more - less) / (_MANY - PROCESSES)]
        )


def _seconds(code: str) -> float:
    """Times a new Python until it prints the clock."""
    started = time.monotonic()
    return float(subprocess.check_output([sys.executable, "-c", code]).split()[-1]) - started


def _mebibytes(simulators: int) -> tuple[float, float]:
    """Returns the memory of a fleet's processes at rest, and once a sampler has used every simulator."""
    with gymfleet.launch(env="CartPole-v1", simulators=simulators) as fleet:
        idle = _proportional_mebibytes()

        def telling_its_process(observations: object) -> gymfleet.PolicyOutput:
            return gymfleet.PolicyOutput([0], {"pid": [os.getpid()]})

        with fleet.sampler(telling_its_process) as sampler:
            episodes, seen = sampler.episodes(10**6), set[int]()
            while len(seen) < simulators:
                seen.add(int(next(episodes).extras["pid"][0]))
            return idle, _proportional_mebibytes()


def _proportional_mebibytes() -> float:
    return sum(child.memory_full_info().pss for child in psutil.Process().children(recursive=True)) / 2**20
