"""Measures things turn by turn, so that a machine's changing speed falls on all of them."""

import multiprocessing
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

from benchmarks.options import OPTIONS

# Each side gets this many simulators, or processes that step envs.
PROCESSES = 2
_T = TypeVar("_T")
Measure = Callable[[], float]
# Does that much work, in steps or in episodes, and returns how many steps it took.
Stepper = Callable[[int], int]


def interleaved(*measures: Callable[[], _T]) -> list[list[_T]]:
    """Returns the results of each measure. Every other round runs them backwards."""
    results: list[list[_T]] = [[] for _ in measures]
    for number in range(OPTIONS.pairs):
        for at in range(len(measures))[:: -1 if number % 2 else 1]:
            results[at].append(measures[at]())
    return results


def interleaved_by_name(measures: Mapping[str, Measure]) -> dict[str, list[float]]:
    return dict(zip(measures, interleaved(*measures.values()), strict=True))


class Pace:
    """Measures steps a second. Each call's size follows from the last one's time, to last `seconds`."""

    def __init__(self, seconds: float, count: int = PROCESSES) -> None:
        self._seconds = seconds * OPTIONS.scale
        self.count = count

    def warm_up(self, stepper: Stepper) -> None:
        stepper(PROCESSES)
        while (seconds := timed(lambda: stepper(self.count))) < self._seconds / 5:
            self.count *= 3
        self._resize(seconds)

    def rate(self, stepper: Stepper) -> float:
        started = time.perf_counter()
        steps = stepper(self.count)
        seconds = time.perf_counter() - started
        self._resize(seconds)
        return steps / seconds

    def _resize(self, seconds: float) -> None:
        self.count = for_each_process(self.count * self._seconds / seconds)


def rate_of(stepper: Stepper, seconds: float, count: int = PROCESSES) -> Measure:
    """Warms the stepper up, starting from `count`, and returns a measure that takes about `seconds`."""
    pace = Pace(seconds, count)
    pace.warm_up(stepper)
    return lambda: pace.rate(stepper)


def rate(stepper: Stepper, count: int) -> float:
    started = time.perf_counter()
    return stepper(count) / (time.perf_counter() - started)


def for_each_process(count: float) -> int:
    """Rounds a count so that each process gets an equal share, and at least one."""
    return PROCESSES * max(1, round(count / PROCESSES))


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def in_a_new_process(measure: Callable[..., _T], *arguments: Any) -> _T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
