"""Tests of the difference between two policies. An interval is what its test does not reject."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from gymfleet.runs.evaluate.statistics import ALPHA, Sample, Spread, Values
from gymfleet.spec.status import Interval

OF_COUNTS = _MCNEMAR, _FISHER = "McNemar's exact test", "Fisher's exact test"
_POWER = 0.8
# A paired test goes through every swap of sides while no more units than this differ.
_MAX_SWAPPED = 14
# A difference below this share of the returns is a tie.
_ROUNDING = 1e-12
# Integrals over a distribution take these quantiles, which crowd into both tails.
_LEVELS = special.expit(np.linspace(-16, 16, 800))
_WEIGHTS = _LEVELS * (1 - _LEVELS) / np.sum(_LEVELS * (1 - _LEVELS))
Tail = Callable[[float], float]
"""The one-sided p of the claim that one side leads by no more than the given amount."""


@dataclass(frozen=True)
class Difference:
    """The first side less the second."""

    value: float
    test: str
    # The tail of the first side's lead, and that of the second's.
    tails: tuple[Tail, Tail]
    # No bound lies further from 0.
    limit: float
    # The standard error, times the root of the number of episodes.
    deviation: float
    # No outcome of so few episodes could give a lower p. It applies where `limit` is not a true bound.
    least_p: float = 0

    @functools.cached_property
    def p_value(self) -> float:
        return min(1.0, max(self.least_p, 2 * min(tail(0) for tail in self.tails)))

    def interval(self, alpha: float) -> Interval | None:
        """The interval, which excludes 0 exactly if `p_value` is below `alpha`. None if nothing bounds it."""
        if self.least_p >= alpha:
            return None
        first, second = (self._least_lead(tail, alpha / 2) for tail in self.tails)
        return [min(first, self.value), max(0 - second, self.value)]

    def _least_lead(self, tail: Tail, level: float) -> float:
        from scipy import optimize  # late, since it is slow to import, and one policy needs no comparison

        tolerance = 1e-15 * self.limit
        low, high = (tolerance, self.limit) if tail(0) < level else (-self.limit, 0.0)
        if tail(low) >= level:
            return low
        return float(optimize.brentq(lambda lead: tail(lead) - level, low, high, xtol=tolerance, maxiter=500))


def paired(first: Sample, second: Sample, of_rates: bool) -> Difference:
    """Compare two samples of the same episodes, in the same order."""
    differences = replace(first, values=first.values - second.values)
    units, count, spread = differences.unit_values, differences.unit_count, differences.spread
    reach = 1 if of_rates else _reach(first, second)
    if not (reach and math.isfinite(np.sum(units**4))):
        return _untested(differences.mean)
    differing = units[np.abs(units) > _ROUNDING * reach]
    reach = float(np.max(np.abs(differing), initial=reach))
    least_p = 0 if of_rates else 2 * 0.5**count
    if of_rates and np.all(np.abs(differing) == 1):
        test, tail_of = _MCNEMAR, _signs
    elif not of_rates and spread.error <= _ROUNDING * reach:
        return _without_spread(differences.mean, count, reach)
    elif len(differing) <= _MAX_SWAPPED:
        test, tail_of = "an exact permutation test", functools.partial(_swaps, reach=reach)
    else:
        return _student("Student's paired test", [differences], spread, of_rates / len(differences), least_p)
    # Returns that never tie leave no doubt about the share of episodes that differ.
    ties = count - len(differing) if of_rates or len(differing) < count else None
    ahead, behind = (_times_share(tail_of(side), len(differing), ties) for side in (differing, -differing))
    deviation = math.sqrt(np.mean(units**2) * len(differences) / count)
    return Difference(differences.mean, test, (ahead, behind), reach, deviation, least_p)


def unpaired(first: Sample, second: Sample, of_rates: bool) -> Difference:
    """Compare two samples of other episodes, which have the same mix of tasks."""
    value = first.mean - second.mean
    if of_rates and not first.tasks.any():
        tails = _fisher(first, second), _fisher(second, first)
        deviation = math.sqrt(2 * np.var([*first.values, *second.values]))
        return Difference(value, _FISHER, tails, 1, deviation)
    counts = first.unit_count, second.unit_count
    own, theirs = first.spread, (-second).spread
    reach = 1 if of_rates else _reach(first, second)
    if min(counts) < 2 or not (reach and math.isfinite(sum(own) + sum(theirs))):
        return _untested(value)
    # A small sample may miss rare outcomes that a large one shows, and then the pooled variance is larger.
    pooled = Spread.of_sum([own.times(counts[0] / counts[1]), theirs.times(counts[1] / counts[0])])
    spread = max(Spread.of_sum([own, theirs]), pooled, key=lambda it: it.variance)
    if of_rates:  # successes that all agree show no spread, so each side is allowed a unit that does not
        spread = Spread.of_sum([spread, *(Spread(1 / count**2, math.inf, 0) for count in counts)])
    elif spread.error <= _ROUNDING * reach:
        return _without_spread(value, min(counts), reach)
    slack = of_rates * (1 / len(first) + 1 / len(second)) / 2
    least_p = float(2 / special.comb(sum(counts), counts[0]))
    return _student("Welch's test", [first, -second], spread, slack, least_p)


def holm(p_values: Sequence[float], among: int = 0) -> list[tuple[float, float]]:
    """Holm's correction: for each test its corrected p, and the level that its own p was held against.

    If the tests were chosen `among` more, the others count as tests that failed.
    """
    corrected = [(1.0, ALPHA)] * len(p_values)
    highest, level = 0.0, ALPHA
    for rank, position in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        left = max(among, len(p_values)) - rank
        if highest < ALPHA:  # after one test has failed, the rest stay at its level
            level = ALPHA / left
        highest = max(highest, min(1.0, left * p_values[position]))
        corrected[position] = highest, level
    return corrected


def episodes_to_tell(difference: Difference, comparisons: int, of_rates: bool) -> int | None:
    """How many episodes for each side would show a difference of this size four times in five."""
    if not (difference.value and difference.deviation):
        return None
    threshold = special.ndtri(1 - ALPHA / comparisons / 2)
    size = abs(difference.value)
    count = ((threshold + special.ndtri(_POWER)) * difference.deviation / size) ** 2
    # Exact tests need somewhat more than the normal approximation says.
    return math.ceil(float(count + (2 / size if of_rates else 2 * threshold)))


def _reach(first: Sample, second: Sample) -> float:
    """How much an unseen episode's return is taken to differ: as seen ones do, or else by all of it."""
    return max(first.span, second.span) or float(np.abs([*first.values, *second.values]).max())


def _without_spread(value: float, count: int, reach: float) -> Difference:
    """Test units that all gave `value`. The share of unseen ones that could differ sets the bounds."""

    def tail(seen: float, lead: float) -> float:
        loss = 2 * seen if seen > 0 else reach  # swapping the sides of a unit turns its lead into a loss
        return float(np.clip(1 - (seen - lead) / loss, 0, 1) ** count)

    value *= abs(value) > _ROUNDING * reach
    tails = functools.partial(tail, value), functools.partial(tail, -value)
    return Difference(value, "an exact permutation test", tails, abs(value) + reach, 0, 2 * 0.5**count)


def _untested(value: float) -> Difference:
    return Difference(value, "no test", (lambda _: 1.0,) * 2, 0, 0, least_p=1)


def _student(test: str, sides: Sequence[Sample], spread: Spread, slack: float, least_p: float) -> Difference:
    """Test the sum of the sides' means. `slack` is the continuity correction, which only rates have."""
    value = sum(side.mean for side in sides)

    def tail(sign: int, lead: float) -> float:
        excess = sign * value + min(0, sign * spread.lean) - slack - lead
        return float(special.stdtr(spread.freedom, -excess / (spread.error or slack)))

    limit = 1 if slack else 2 * abs(value) + 1e5 * spread.error
    tails = functools.partial(tail, 1), functools.partial(tail, -1)
    return Difference(value, test, tails, limit, spread.error * math.sqrt(min(map(len, sides))), least_p)


def _signs(differing: Values) -> Callable[[Any], Any]:
    """The sign test's tail, for the mean of differences that are all 1 or -1."""
    wins, losses = int(np.sum(differing > 0)), int(np.sum(differing < 0))
    return lambda leads: _beta_below(wins, losses + 1, (leads + 1) / 2)


def _swaps(differing: Values, reach: float) -> Callable[[Any], Any]:
    """The permutation test's tail. Swapping a subset's sides pays once the lead passes that subset's mean."""
    subsets = (np.arange(1, 2 ** len(differing))[:, None] >> np.arange(len(differing))) & 1
    means = subsets @ differing / subsets.sum(axis=1)
    means[np.abs(means) < _ROUNDING * reach] = 0
    means = np.sort([-reach, *means])
    return lambda leads: np.searchsorted(means, leads, side="right") / len(means)


def _times_share(tail: Callable[[Any], Any], differing: int, ties: int | None) -> Tail:
    """Turn a tail for the units that differ into one for all units, as Fay and Lumbard do for McNemar's."""

    def for_all(lead: float) -> float:
        if ties is None or not lead:
            return float(tail(lead))
        # The share is as small as it may be for a lead, and as large for a loss.
        shares = _beta_quantiles(differing + (lead < 0), ties + (lead > 0))
        with np.errstate(divide="ignore"):
            return float(tail(lead / shares) @ _WEIGHTS)

    return for_all


def _fisher(first: Sample, second: Sample) -> Tail:
    """Meld two Clopper-Pearson bounds, which at 0 is Fisher's test (Fay, Proschan and Brittain)."""
    own, theirs = int(first.values.sum()), int(second.values.sum())
    rates = _beta_quantiles(theirs + 1, len(second) - theirs)
    return lambda lead: float(_beta_below(own, len(first) - own + 1, rates + lead) @ _WEIGHTS)


def _beta_below(a: float, b: float, x: Any) -> Any:
    return special.betainc(a, b, np.clip(x, 0, 1)) if a else np.greater_equal(x, 0)


@functools.lru_cache(1024)
def _beta_quantiles(a: int, b: int) -> Values:
    return np.asarray(special.betaincinv(a, b, _LEVELS) if a and b else np.full_like(_LEVELS, bool(a)))
