"""Shares the 5% of error out among the looks at a policy's episodes, so that all together keep it."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, Self

from gymfleet.runs.evaluate.statistics import ALPHA

# What the first evaluation in a folder leaves for those that add episodes to it.
RESERVE = 0.002
# The first round has about this many episodes in all, and each round multiplies them.
_FIRST_ROUND, _GROWTH = 20, 1.5
# No fewer returns stop an evaluation, since they may all have missed a rare outcome.
_LEAST_RETURNS = 40
# No test has a p below 0.05 with fewer episodes, so a trial run of so few is no look.
LEAST_TO_TELL = 4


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
    # A digest of the tasks' names.
    task_names: str = ""

    @classmethod
    def of(cls, episodes: int, tasks: Collection[str | None], stops_when_sure: bool) -> Self:
        names = "\n".join(sorted(task or "" for task in tasks))
        return cls(episodes, len(tasks), stops_when_sure, hashlib.sha256(names.encode()).hexdigest()[:16])

    @property
    def end(self) -> tuple[str, int]:
        """Two evaluations that have the same end are one look."""
        return self.task_names, self.episodes

    @property
    def can_tell(self) -> bool:
        """Whether any outcome of so many episodes could give a verdict."""
        return self.episodes * self.tasks >= LEAST_TO_TELL


def alphas_of(extents: Sequence[Extent]) -> dict[int, float]:
    """The looks of the last evaluation, in order: for each count of episodes of a task, its alpha.

    `extents` begins with the folder's earlier evaluations. A look that one of those has had keeps its alpha,
    so a repeated run repeats its results.
    """
    by_tasks: defaultdict[str, dict[int, float]] = defaultdict(dict)
    number = 0
    for extent in extents:
        alphas = by_tasks[extent.task_names]
        if extent.episodes not in alphas:
            number += 1
            alphas |= _shares(extent, number, seen=max(alphas, default=0))
    return _taken_by(extents[-1], alphas)


def alphas_on_new_episodes(extents: Sequence[Extent], episodes: int) -> dict[int, float]:
    """The same for `episodes` that follow the job's own, and so are other ones in each evaluation."""
    last = extents[-1]
    first = next(it for it in extents if it.end == last.end)
    number = list(dict.fromkeys(it.end for it in extents)).index(last.end) + 1
    alphas = _shares(first._replace(episodes=episodes), number, seen=0)
    return _taken_by(last._replace(episodes=episodes), alphas)


def shows_enough(episodes: int, by_success: bool) -> bool:
    """Whether that many episodes may stop an evaluation."""
    return by_success or episodes >= _LEAST_RETURNS


def _shares(extent: Extent, number: int, seen: int) -> dict[int, float]:
    """The looks of a folder's `number`th evaluation, after the `seen` episodes of earlier ones."""
    ends = _round_ends(extent.episodes, extent.tasks) if extent.stops_when_sure else ()
    early = [count for count in ends if count > seen]
    budget = ALPHA - RESERVE if number == 1 else RESERVE / (number * (number - 1))
    if not early:  # `compare_all` keeps the reserve of a lone first look
        return {extent.episodes: ALPHA if number == 1 else budget}
    # The last look gets half, so that a close race keeps most of its power.
    return dict.fromkeys(early, budget / 2 / len(early)) | {extent.episodes: budget / 2}


def _taken_by(extent: Extent, alphas: Mapping[int, float]) -> dict[int, float]:
    """Those of the looks at which the evaluation may end."""
    early = sorted(count for count in alphas if count < extent.episodes and extent.stops_when_sure)
    return {count: alphas[count] for count in (*early, extent.episodes)}


def _round_ends(episodes: int, tasks: int) -> Iterator[int]:
    """Yield the episodes of each task after every round but the last."""
    count = max(2, math.ceil(_FIRST_ROUND / tasks))
    while count * math.sqrt(_GROWTH) < episodes:  # a last round that is very short is not worth a look
        yield count
        count = math.ceil(count * _GROWTH)
