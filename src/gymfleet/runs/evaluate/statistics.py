"""The 95% intervals of one policy's figures."""

import math

from scipy import special

from gymfleet.runs.evaluate.samples import Sample
from gymfleet.spec.status import Interval

ALPHA = 0.05
_Z = float(special.ndtri(1 - ALPHA / 2))


def wilson(rate: float, episodes: float) -> Interval:
    """Wilson's score interval. The count need not be whole, which scipy's function requires."""
    centre = (rate * episodes + _Z**2 / 2) / (episodes + _Z**2)
    half = _Z * math.sqrt(episodes * rate * (1 - rate) + _Z**2 / 4) / (episodes + _Z**2)
    return [centre - half if rate > 0 else 0.0, centre + half if rate < 1 else 1.0]


def rate_interval(successes: Sample) -> Interval:
    """Wilson's interval, for as many independent episodes as these are worth (Korn and Graubard)."""
    rate, worth = successes.mean, float(successes.unit_count)
    if 1 < worth < len(successes) and 0 < rate < 1:
        spread = successes.spread
        widening = (special.stdtrit(spread.freedom, 1 - ALPHA / 2) / _Z) ** 2
        # Few seeds may all miss a hard one, so the second term allows for one on which all tasks agree.
        share = float(widening * spread.variance / (rate * (1 - rate)) + 1 / worth**2)
        worth = min(max(worth, 1 / share), len(successes))
    return wilson(rate, worth)


def mean_interval(sample: Sample, least: float = -math.inf) -> Interval | None:
    """Student's interval, longer on the side of a long tail. No value can be below `least`."""
    if sample.unit_count < 2:
        return None
    spread = sample.spread
    half = special.stdtrit(spread.freedom, 1 - ALPHA / 2) * spread.error
    low = float(sample.mean - half + min(0, spread.lean))
    high = float(sample.mean + half + max(0, spread.lean))
    return [max(least, low), high] if math.isfinite(high - low) else None
