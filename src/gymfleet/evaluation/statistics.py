"""Intervals and tests. Every interval is for 95%, and every test is two-sided."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from gymfleet.spec.status import Interval

ALPHA = 0.05
_POWER = 0.8
# A test of means is exact while it has no more cases than this to go through.
_MAX_CASES = 2**14


@dataclass(frozen=True)
class Difference:
    """The first side less the second."""

    value: float
    # None if there are too few episodes for one.
    interval: Interval | None
    p_value: float
    test: str
    # Of the difference in one episode for each side.
    deviation: float


def wilson(successes: int, episodes: int) -> Interval:
    """Wilson's score interval for a rate."""
    low, high = stats.binomtest(successes, episodes).proportion_ci(method="wilson")
    return [float(low), float(high)]


def mean_interval(values: Sequence[float]) -> Interval | None:
    """Student's interval for a mean. None for fewer than two values."""
    if len(values) < 2:
        return None
    return _around(
        float(np.mean(values)), float(np.std(values, ddof=1)) / math.sqrt(len(values)), len(values) - 1
    )


def paired_rates(both: int, only_first: int, only_second: int, neither: int) -> Difference:
    """McNemar's exact test, and Newcombe's square-and-add interval. The arguments count successes."""
    count, discordant = both + only_first + only_second + neither, only_first + only_second
    first, second = both + only_first, both + only_second
    cross, margins = (
        both * neither - only_first * only_second,
        first * (count - first) * second * (count - second),
    )
    corrected = cross if cross < 0 else max(cross - count / 2, 0)
    correlation = corrected / math.sqrt(margins) if margins else 0
    value = (first - second) / count
    return Difference(
        value,
        _newcombe(first, count, second, count, correlation),
        float(stats.binomtest(only_first, discordant).pvalue) if discordant else 1.0,
        "McNemar's exact test",
        math.sqrt(discordant / count),
    )


def unpaired_rates(first: int, of_first: int, second: int, of_second: int) -> Difference:
    """Fisher's exact test, and Newcombe's hybrid score interval."""
    pooled = (first + second) / (of_first + of_second)
    return Difference(
        first / of_first - second / of_second,
        _newcombe(first, of_first, second, of_second, correlation=0),
        float(stats.fisher_exact([[first, of_first - first], [second, of_second - second]]).pvalue),
        "Fisher's exact test",
        math.sqrt(2 * pooled * (1 - pooled)),
    )


def paired_means(first: Sequence[float], second: Sequence[float]) -> Difference:
    """An exact permutation test while few pairs differ, and otherwise Student's paired test."""
    differences = np.subtract(first, second)
    value, changed = float(differences.mean()), differences[differences != 0]
    deviation, test = float(differences.std(ddof=len(differences) > 1)), "an exact permutation test"
    if len(changed) < 2:
        p_value = 1.0
    elif len(changed) <= math.log2(_MAX_CASES):
        p_value = stats.permutation_test(
            (changed,), np.mean, permutation_type="samples", n_resamples=np.inf
        ).pvalue
    else:
        p_value, test = (
            _t_test(value, deviation / math.sqrt(len(differences)), len(differences) - 1),
            "Student's paired test",
        )
    return Difference(value, mean_interval(differences.tolist()), float(p_value), test, deviation)


def unpaired_means(first: Sequence[float], second: Sequence[float]) -> Difference:
    """An exact permutation test for few episodes, and otherwise Welch's test."""
    value, sizes = float(np.mean(first) - np.mean(second)), np.array([len(first), len(second)])
    if sizes.min() < 2:
        return Difference(value, None, 1.0, "no test", 0)
    variances = np.array([np.var(first, ddof=1), np.var(second, ddof=1)])
    parts = variances / sizes
    error = math.sqrt(parts.sum())
    freedom = 1 / float(((parts / parts.sum()) ** 2 / (sizes - 1)).sum()) if error else 1
    p_value, test = _t_test(value, error, freedom), "Welch's test"
    if sizes.sum() < 200 and math.comb(int(sizes.sum()), len(first)) <= _MAX_CASES:
        exact = stats.permutation_test(
            (first, second), lambda a, b, axis: a.mean(axis) - b.mean(axis), n_resamples=np.inf
        )
        p_value, test = float(exact.pvalue), "an exact permutation test"
    return Difference(value, _around(value, error, freedom), p_value, test, math.sqrt(variances.sum()))


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction. The chance that any of equal pairs is called different then stays below ALPHA."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, position in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[position] = highest = max(highest, min(1.0, (len(p_values) - rank) * p_values[position]))
    return adjusted


def episodes_to_tell(difference: Difference, comparisons: int, of_rates: bool) -> int | None:
    """How many episodes for each side would show a difference of this size four times in five."""
    if not (difference.value and math.isfinite(difference.value + difference.deviation)):
        return None
    threshold, size = stats.norm.isf(ALPHA / comparisons / 2), abs(difference.value)
    # For rates, `deviation` is as it would be with no difference.
    spread = math.sqrt(max(0, difference.deviation**2 - size**2)) if of_rates else difference.deviation
    count = ((threshold * difference.deviation + stats.norm.ppf(_POWER) * spread) / size) ** 2
    # Exact tests need somewhat more than the normal approximation says.
    return math.ceil(float(count + (2 / size if of_rates else 2 * threshold)))


def _newcombe(first: int, of_first: int, second: int, of_second: int, correlation: float) -> Interval:
    def joined(one: float, other: float) -> float:
        return math.sqrt(max(0, one**2 - 2 * correlation * one * other + other**2))

    a, (a_low, a_high) = first / of_first, wilson(first, of_first)
    b, (b_low, b_high) = second / of_second, wilson(second, of_second)
    return [max(-1, a - b - joined(a - a_low, b_high - b)), min(1, a - b + joined(a_high - a, b - b_low))]


def _around(mean: float, error: float, freedom: float) -> Interval | None:
    half = float(stats.t.isf(ALPHA / 2, freedom)) * error
    return [mean - half, mean + half] if math.isfinite(abs(mean) + half) else None


def _t_test(mean: float, error: float, freedom: float) -> float:
    if not math.isfinite(mean + error):
        return 1.0
    return float(2 * stats.t.sf(abs(mean) / error, freedom)) if error else float(mean == 0)
