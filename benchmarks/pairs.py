"""Measures two things turn by turn, so that a machine's changing speed falls on both."""

import sys
import time
from collections.abc import Callable
from typing import TypeVar

PAIRS = 5
_T = TypeVar("_T")
SECONDS = 3.0
Measure = Callable[[], float]
# Takes about that many steps, and returns how many it took.
Stepper = Callable[[int], int]


def interleaved(*measures: Callable[[], _T], pairs: int = PAIRS) -> list[list[_T]]:
    """The results of each. Every other round runs them backwards."""
    results: list[list[_T]] = [[] for _ in measures]
    for number in range(pairs):
        for at in range(len(measures))[:: -1 if number % 2 else 1]:
            results[at].append(measures[at]())
    return results


def rate_of(stepper: Stepper) -> Measure:
    """In steps a second. It warms the stepper up, and finds how many steps take SECONDS."""
    steps = 64
    stepper(steps)
    while (seconds := timed(lambda: stepper(steps))) < SECONDS / 4:  # noqa: B023
        steps *= 3
    steps = int(steps * SECONDS / seconds)

    def measure() -> float:
        started = time.perf_counter()
        return stepper(steps) / (time.perf_counter() - started)

    return measure


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
