"""The rule by which one checkpoint of an entry is its best."""

import math
from collections.abc import Collection
from statistics import fmean

from gymfleet.runs.evaluate.analysis import Scores, counts_for_success
from gymfleet.runs.evaluate.comparing import counted_returns


def best_of(scores: Scores, judged: Collection[str | None]) -> str:
    """The highest success rate wins, then the highest return, then the fewest faults, then the last name."""
    played = {name: [it for it in own if not it.is_unplayed] for name, own in scores.items()}
    returns = dict(zip(played, counted_returns(list(played.values())), strict=True))

    def merit(name: str) -> tuple[int, float, float, int]:
        successes = [bool(it.success) for it in played[name] if counts_for_success(it, judged)]
        total = sum(returns[name]) if returns[name] else math.nan
        return (
            len(scores[name]),  # one that `stop` has dropped may have been lucky in its few episodes
            fmean(successes or [0]),
            total / len(returns[name]) if math.isfinite(total) else -math.inf,
            -sum(bool(it.fault) for it in played[name]),
        )

    return max(reversed(list(scores)), key=merit)
