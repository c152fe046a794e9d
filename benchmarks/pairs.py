"""Measures two things turn by turn, so that a machine's changing speed falls on both."""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

PAIRS = 5
SECONDS = 3.0
Measure = Callable[[], float]
# Takes about that many steps, and returns how many it took.
Stepper = Callable[[int], int]


@dataclass(frozen=True)
class Figure:
    work: str
    against: str
    unit: str
    ours: list[float]
    theirs: list[float]
    target: float | None = None
    # Otherwise more is better, and the figure is a ratio.
    is_excess: bool = False

    @property
    def values(self) -> list[float]:
        return [a - b if self.is_excess else a / b for a, b in zip(self.ours, self.theirs, strict=True)]

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    def row(self) -> str:
        """Of a Markdown table."""
        form = f"{{:+.2f}} {self.unit}" if self.is_excess else "{:.2f}"
        median, low, high = map(form.format, (self.median, min(self.values), max(self.values)))
        sides = (
            f"{statistics.median(side):,.{0 if min(side) > 99 else 2}f}" for side in (self.ours, self.theirs)
        )
        target = ""
        if self.target is not None:
            met = self.median <= self.target if self.is_excess else self.median >= self.target
            target = f"{self.target:g}{'' if met else ', missed'}"
        cells = (
            self.work,
            self.against,
            f"{' / '.join(sides)} {self.unit}",
            f"**{median}** ({low} to {high})",
            target,
        )
        return f"| {' | '.join(cells)} |"


HEADING = "| Work | Against | Ours / theirs | Median (range) | Target |\n|---|---|---|---|---|"


def interleaved(*measures: Measure) -> list[list[float]]:
    """The results of each. Every other round runs them backwards."""
    results: list[list[float]] = [[] for _ in measures]
    for number in range(PAIRS):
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
