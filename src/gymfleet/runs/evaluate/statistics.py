"""Samples of one policy's episodes: which are independent evidence, and their 95% intervals."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from gymfleet.episodes.score import Score
from gymfleet.spec.status import Interval

ALPHA = 0.05
_Z = float(special.ndtri(1 - ALPHA / 2))
Values = NDArray[np.float64]


class Spread(NamedTuple):
    """How far a mean may be from the truth."""

    variance: float
    freedom: float
    third_moment: float

    @classmethod
    def of_sum(cls, parts: Sequence["Spread"]) -> Self:
        """The spread of a sum of independent means, with Satterthwaite's degrees of freedom."""
        variance = sum(part.variance for part in parts)
        inverse = sum((part.variance / variance) ** 2 / part.freedom for part in parts) if variance else 1
        return cls(variance, 1 / inverse, sum(part.third_moment for part in parts))

    def times(self, factor: float) -> "Spread":
        """A spread with `factor` times the variance, and no skew."""
        return Spread(self.variance * factor, self.freedom, 0)

    @property
    def error(self) -> float:
        return math.sqrt(self.variance)

    @property
    def lean(self) -> float:
        """How far skew moves a 95% bound toward the long tail, by Cornish and Fisher's expansion."""
        return 1.5 * self.third_moment / self.variance if self.variance else 0


@dataclass(frozen=True)
class Sample:
    """A number for each episode. Tasks are fixed strata, and episodes that tasks share are one unit."""

    values: Values
    # For each value, the position of its task and that of its unit.
    tasks: NDArray[np.intp]
    units: NDArray[np.intp]

    @classmethod
    def of(cls, scores: Sequence[Score], values: Sequence[float]) -> Self:
        tasks = np.unique([score.task or "" for score in scores], return_inverse=True)[1]
        units = np.arange(len(scores))
        if tasks.any() and _tasks_share_episodes(scores):
            units = np.unique([score.number for score in scores], return_inverse=True)[1]
        return cls(np.array(values, np.float64), tasks, units)

    def __len__(self) -> int:
        return len(self.values)

    def __neg__(self) -> Self:
        return replace(self, values=-self.values)

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    @property
    def unit_count(self) -> int:
        return int(self.units.max()) + 1

    @property
    def unit_values(self) -> Values:
        """One value for each unit, with the same mean as the episodes have."""
        return np.bincount(self.units, self.values) / (len(self) / self.unit_count)

    @property
    def span(self) -> float:
        """The widest range of values within one task."""
        return max(float(np.ptp(self.values[self.tasks == task])) for task in np.unique(self.tasks))

    @property
    def spread(self) -> Spread:
        """The spread of the mean. Differences between tasks add nothing, since tasks are not drawn."""
        sizes = np.bincount(self.tasks)
        # A task with one episode shows no spread of its own, so its distance from the others stands in.
        is_lone = sizes[self.tasks] == 1
        centres = np.where(is_lone, self.mean, (np.bincount(self.tasks, self.values) / sizes)[self.tasks])
        residuals = (self.values - centres) / len(self)
        if self.unit_count < len(self):
            return _spread_of(np.bincount(self.units, residuals).astype(np.float64))
        strata = np.where(is_lone, -1, self.tasks)
        return Spread.of_sum([_spread_of(residuals[strata == stratum]) for stratum in np.unique(strata)])


def wilson(rate: float, episodes: float) -> Interval:
    """Wilson's score interval. The count need not be whole, which scipy's function requires."""
    centre = (rate * episodes + _Z**2 / 2) / (episodes + _Z**2)
    half = _Z * math.sqrt(episodes * rate * (1 - rate) + _Z**2 / 4) / (episodes + _Z**2)
    return [centre - half if rate > 0 else 0.0, centre + half if rate < 1 else 1.0]


def rate_interval(successes: Sample, alpha: float = ALPHA) -> Interval:
    """The rate's interval, for as many independent episodes as these are worth."""
    return _binomial_interval(successes.mean, _worth(successes, alpha), alpha)


def _binomial_interval(rate: float, episodes: float, alpha: float) -> Interval:
    """Wilson's interval, or for a smaller `alpha` Clopper and Pearson's, which holds in far tails."""
    if alpha == ALPHA:
        return wilson(rate, episodes)

    def lowest(share: float) -> float:
        return float(
            special.betaincinv(share * episodes, (1 - share) * episodes + 1, alpha / 2) if share else 0
        )

    return [lowest(rate), 1 - lowest(1 - rate)]


def average_rate(successes: Sample, groups: Sequence[str], alpha: float = ALPHA) -> tuple[float, Interval]:
    """The mean of the groups' rates, and its interval. `groups` has each episode's group."""
    rates, positions, weights = _by_group(successes, groups)
    rate = float(rates.mean())
    # Unequal weights cost evidence (Kish), and more so if the heavy episodes are the ones that vary.
    loss = np.mean(weights**2)
    if 0 < rate < 1:
        loss = max(loss, np.mean(weights**2 * (rates * (1 - rates))[positions]) / (rate * (1 - rate)))
    return rate, _binomial_interval(rate, _worth(successes, alpha) / float(loss), alpha)


def averaged(sample: Sample, groups: Sequence[str]) -> Sample:
    """A sample whose mean is the mean of the groups' means, and which has that one's spread."""
    means, _, weights = _by_group(sample, groups)
    return replace(sample, values=means.mean() + weights * (sample.values - means.mean()))


def _by_group(sample: Sample, groups: Sequence[str]) -> tuple[Values, NDArray[np.intp], Values]:
    """Each group's mean, and each episode's group and its weight in the mean of those."""
    _, positions, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return (
        np.bincount(positions, sample.values) / sizes,
        positions,
        len(sample) / len(sizes) / sizes[positions],
    )


def _worth(successes: Sample, alpha: float) -> float:
    """The effective number of episodes (Korn and Graubard)."""
    rate, worth = successes.mean, float(successes.unit_count)
    if 1 < worth < len(successes) and 0 < rate < 1:
        spread = successes.spread
        widening = (special.stdtrit(spread.freedom, 1 - alpha / 2) / special.ndtri(1 - alpha / 2)) ** 2
        # Few seeds may all miss a hard one, so the second term allows for one on which all tasks agree.
        share = float(widening * spread.variance / (rate * (1 - rate)) + 1 / worth**2)
        worth = min(max(worth, 1 / share), len(successes))
    return worth


def mean_interval(sample: Sample, least: float = -math.inf, alpha: float = ALPHA) -> Interval | None:
    """Student's interval, longer on the side of a long tail. No value can be below `least`."""
    if sample.unit_count < 2:
        return None
    spread = sample.spread
    half = special.stdtrit(spread.freedom, 1 - alpha / 2) * spread.error
    # Skew moves a bound that lies further out by more.
    lean = spread.lean * (2 * special.ndtri(1 - alpha / 2) ** 2 + 1) / (2 * _Z**2 + 1)
    low = float(sample.mean - half + min(0, lean))
    high = float(sample.mean + half + max(0, lean))
    return [max(least, low), high] if math.isfinite(high - low) else None


def _spread_of(residuals: Values) -> Spread:
    freedom = max(1, len(residuals) - 1)
    unbiased = len(residuals) / freedom
    return Spread(np.sum(residuals**2) * unbiased, freedom, np.sum(residuals**3) * unbiased**3)


def _tasks_share_episodes(scores: Sequence[Score]) -> bool:
    """Whether two tasks have the same seed for an episode, or the same numbered starts."""
    if len({(score.number, score.seed) for score in scores}) < len(scores):
        return True
    starts: defaultdict[str | None, dict[int, str | None]] = defaultdict(dict)
    for score in scores:
        starts[score.task][score.number] = score.start
    # Where a task's first observations repeat, they do not tell its episodes apart.
    telling = [frozenset(own.items()) for own in starts.values() if 1 < len(set(own.values())) == len(own)]
    return len(set(telling)) < len(telling)
