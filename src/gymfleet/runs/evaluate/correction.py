"""Corrects tests for repeated looks at their episodes, and for each other."""

from collections.abc import Sequence
from typing import NamedTuple

from gymfleet.runs.evaluate import differences
from gymfleet.runs.evaluate.differences import Difference
from gymfleet.runs.evaluate.looks import RESERVE
from gymfleet.runs.evaluate.statistics import ALPHA
from gymfleet.spec.status import Interval

# Up to this many episodes, the steps between an exact test's p-values leave the reserve unused.
_COARSE_EPISODES = 1000


class LookedAt(NamedTuple):
    """A difference over that many episodes, at a look that may spend `alpha`."""

    difference: Difference
    episodes: int
    alpha: float

    @property
    def p_value(self) -> float:
        """Allows for repeated looks, and not yet for other tests."""
        return min(1, self.difference.p_value * (ALPHA / self.alpha))

    @property
    def needs_reserve(self) -> bool:
        """Whether this is a first look that could use up all of the 5%, and leave none for later looks."""
        is_coarse = self.difference.test in differences.OF_COUNTS and self.episodes <= _COARSE_EPISODES
        return self.alpha == ALPHA and not is_coarse


def correct(tests: Sequence[LookedAt], among: int = 0) -> list[tuple[float, Interval | None]]:
    """Each test's corrected p and its interval. `among` is as for `differences.holm`."""
    corrected, kept = differences.holm([it.p_value for it in tests], among), 1.0
    pairs = zip(tests, corrected, strict=True)
    if any(it.needs_reserve and ALPHA - RESERVE <= p < ALPHA for it, (p, _) in pairs):
        kept = 1 - RESERVE / ALPHA
        corrected = differences.holm([it.p_value / kept for it in tests], among)
    return [
        (p, it.difference.interval(level * kept * (it.alpha / ALPHA)))
        for it, (p, level) in zip(tests, corrected, strict=True)
    ]
