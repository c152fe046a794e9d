"""What an evaluation costs beside a bare loop, and how that grows with its episodes."""

import functools
import resource
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from typing import Any

from benchmarks import peers
from benchmarks.figure import Figure
from benchmarks.fleets import launched
from benchmarks.pairs import Stepper, interleaved
from benchmarks.work import CARTPOLE, METAWORLD, PANDA, PROCESSES, policy_for
from gymfleet import Fleet

_RATE = "steps/s"
_SECONDS, _BARE_SECONDS = 25, 10
_WORK = PANDA, replace(PANDA, envs=1), replace(METAWORLD, envs=4), replace(METAWORLD, envs=1)


def evaluate() -> Iterator[Figure]:
    for work in _WORK:
        with peers.apart(peers.bare_loop, work, PROCESSES) as bare, launched(**work.spec()) as fleet:
            length = _evaluated(fleet, 2)["mean_length"]
            bare(PROCESSES)
            rate = _bare_rate(bare, 3000)
            at_once = PROCESSES * work.envs
            episodes = at_once * round(rate * _SECONDS / length / at_once)
            ours, theirs = interleaved(
                functools.partial(_rate, fleet, episodes),
                functools.partial(_bare_rate, bare, int(rate * _BARE_SECONDS)),
            )
        yield Figure(f"`evaluate`, {at_once} {work.name}", "A bare loop", _RATE, ours, theirs)


def many_episodes() -> Iterator[Figure]:
    many, few = interleaved(
        *(functools.partial(_in_a_new_process, count) for count in (100_000, 10_000)), pairs=3
    )
    for at, (what, unit) in enumerate((("time", "s"), ("the client's peak memory", "MiB"))):
        ours, theirs = ([run[at] for run in side] for side in (many, few))
        yield Figure(f"Evaluating 100,000 episodes, {what}", "10,000", unit, ours, theirs)


def _evaluated(fleet: Fleet, episodes: int) -> dict[str, Any]:
    """From starting the policy's processes until the report is on the disk."""
    with tempfile.TemporaryDirectory() as folder:
        policy = policy_for(fleet.observation_space, fleet.action_space)
        figures: dict[str, Any] = fleet.evaluate({"mlp": policy}, episodes=episodes, output=folder)[
            "policies"
        ]["mlp"]
    assert figures["episodes"] == episodes
    return figures


def _rate(fleet: Fleet, episodes: int) -> float:
    started = time.perf_counter()
    return float(_evaluated(fleet, episodes)["mean_length"] * episodes / (time.perf_counter() - started))


def _bare_rate(bare: Stepper, steps: int) -> float:
    started = time.perf_counter()
    return bare(steps) / (time.perf_counter() - started)


def _in_a_new_process(episodes: int) -> tuple[float, float]:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_seconds_and_memory, episodes).result()


def _seconds_and_memory(episodes: int) -> tuple[float, float]:
    with launched(**CARTPOLE.spec()) as fleet:
        started = time.perf_counter()
        _evaluated(fleet, episodes)
        return time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
