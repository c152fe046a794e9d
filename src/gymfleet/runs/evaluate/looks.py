"""Shares the 5% of error out among the looks at a policy's episodes, so that all together keep it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gymfleet.runs.evaluate.statistics import ALPHA

# What the first evaluation in a folder leaves for those that add episodes to it.
RESERVE = 0.002
# The first round has about this many episodes in all, and each round multiplies them.
_FIRST_ROUND, _GROWTH = 20, 1.5
# No fewer returns stop an evaluation, since they may all have missed a rare outcome.
_LEAST_RETURNS = 40


class Look(NamedTuple):
    """The look with which a policy's episodes end."""

    # The chance of error that its tests and intervals are allowed.
    alpha: float = ALPHA
    stopped_early: bool = False


Looks = Mapping[str, Look]
"""By policy. One that is left out has had a single look."""
ONE_LOOK: Looks = {}


class Extent(NamedTuple):
    """How much one evaluation asks of a policy."""

    # The most episodes of each task.
    episodes: int
    tasks: int
    stops_when_sure: bool


def alphas_of(extents: Sequence[Extent]) -> dict[int, float]:
    """The looks of the last evaluation, in order: for each count of episodes of a task, its alpha.

    `extents` begins with the earlier evaluations whose results the policy was in. A look that one of those
    has had keeps its alpha, so a repeated run repeats its results.
    """
    alphas: dict[tuple[int, int], float] = {}
    number = 0
    for episodes, tasks, stops_when_sure in extents:
        if (tasks, episodes) in alphas:
            continue
        number += 1
        seen = max((count for of_tasks, count in alphas if of_tasks == tasks), default=0)
        early = [count for count in _round_ends(episodes, tasks) if count > seen and stops_when_sure]
        budget = ALPHA - RESERVE if number == 1 else RESERVE / (number * (number - 1))
        if early:  # the last look gets half, so that a close race keeps most of its power
            alphas |= {(tasks, count): budget / 2 / len(early) for count in early}
            alphas[tasks, episodes] = budget / 2
        else:  # `compare_all` keeps the reserve of a lone first look
            alphas[tasks, episodes] = ALPHA if number == 1 else budget
    last = extents[-1]
    counts = sorted(count for tasks, count in alphas if tasks == last.tasks and count <= last.episodes)
    return {count: alphas[last.tasks, count] for count in (counts if last.stops_when_sure else counts[-1:])}


def shows_enough(episodes: int, by_success: bool) -> bool:
    """Whether that many episodes may stop an evaluation."""
    return by_success or episodes >= _LEAST_RETURNS


def _round_ends(episodes: int, tasks: int) -> Iterator[int]:
    """Yield the episodes of each task after every round but the last."""
    count = max(2, math.ceil(_FIRST_ROUND / tasks))
    while count * math.sqrt(_GROWTH) < episodes:  # a last round that is very short is not worth a look
        yield count
        count = math.ceil(count * _GROWTH)
