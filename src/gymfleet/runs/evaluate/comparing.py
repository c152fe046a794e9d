"""Compares each pair of policies, episode by episode where they played the same ones."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from gymfleet.episodes.score import Score, finite
from gymfleet.runs.evaluate import differences, wording
from gymfleet.runs.evaluate.correction import LookedAt, correct
from gymfleet.runs.evaluate.differences import Difference
from gymfleet.runs.evaluate.looks import ONE_LOOK, Look, Looks
from gymfleet.runs.evaluate.results import Comparison
from gymfleet.runs.evaluate.statistics import ALPHA, Sample

ByTask = Mapping[str | None, list[Score]]
Pair = tuple[str, str]


class Tested(NamedTuple):
    """A comparison whose p allows for repeated looks, and not yet for other pairs."""

    comparison: Comparison
    test: LookedAt
    tasks: int


class _Sides(NamedTuple):
    """The two policies' episodes that count. If they are paired, both lists have the same order."""

    first: list[Score]
    second: list[Score]
    why_not_paired: str | None


def compare_all(
    policies: Mapping[str, ByTask],
    judged: Collection[str | None],
    pairs: Iterable[Pair] | None = None,
    among: int = 0,
    looks: Looks = ONE_LOOK,
) -> list[Comparison]:
    """Compare each pair by success on the `judged` tasks, or by return if the pair has none of those.

    If the scores had a say in the choice of `pairs`, `among` is how many could have been chosen.
    """
    chosen = itertools.combinations(policies, 2) if pairs is None else pairs
    found = [it for a, b in chosen if (it := compare(a, b, policies, judged, looks))]
    corrected = correct([it.test for it in found], among)
    for (comparison, test, tasks), (p_adjusted, interval) in zip(found, corrected, strict=True):
        comparison.p_adjusted, comparison.difference_ci95, difference = p_adjusted, interval, test.difference
        by_success = comparison.success_difference is not None
        if p_adjusted < ALPHA:
            comparison.better = comparison.a if difference.value > 0 else comparison.b
        elif needed := differences.episodes_to_tell(difference, max(among, len(found)), by_success):
            comparison.episodes_needed = _two_digits(max(needed, comparison.episodes * 1.2) / tasks)
        comparison.verdict = wording.of_comparison(comparison, has_tasks=tasks > 1)
    return [it.comparison for it in found]


def compare(
    a: str, b: str, policies: Mapping[str, ByTask], judged: Collection[str | None], looks: Looks
) -> Tested | None:
    """Test one pair. None if the two have played no task in common."""
    first, second = policies[a], policies[b]
    common = [task for task in first if _played(first[task]) and _played(second.get(task, []))]
    counted = [task for task in common if task in judged]
    # The pair's episodes end where those of the shorter side do, so that side's look is the pair's.
    lengths = {name: max(map(len, policies[name].values()), default=0) for name in (a, b)}
    alpha = min(looks.get(name, Look()).alpha for name in (a, b) if lengths[name] == min(lengths.values()))
    sides = _sides(first, second, counted or common, equal_counts=alpha < ALPHA)
    if not sides.first:
        return None
    comparison, difference = _compare(a, b, sides, by_success=bool(counted))
    test = LookedAt(difference, comparison.episodes, alpha)
    comparison.p_value = test.p_value
    return Tested(comparison, test, len(counted or common))


def same_start(one: Score, other: Score) -> bool:
    """Whether two episodes may have begun alike. One whose reset faulted has no start to differ in."""
    return one.start == other.start or None in (one.start, other.start)


def _played(scores: Sequence[Score]) -> list[Score]:
    return [score for score in scores if not score.is_unplayed]


def _sides(first: ByTask, second: ByTask, tasks: Sequence[str | None], equal_counts: bool) -> _Sides:
    pairs: list[tuple[Score, Score]] = []
    for task in tasks:
        theirs = _by_seed(second[task])
        pairs += ((score, theirs[key]) for key, score in _by_seed(first[task]).items() if key in theirs)
    if len(pairs) < sum(min(len(first[task]), len(second[task])) for task in tasks):
        why = "their episodes have different seeds"
    elif differing := sum(not same_start(*pair) for pair in pairs):
        why = f"their first observations differ in {differing:,} of {len(pairs):,} episodes"
    else:
        pairs = [(one, other) for one, other in pairs if not (one.is_unplayed or other.is_unplayed)]
        return _Sides([pair[0] for pair in pairs], [pair[1] for pair in pairs], None)
    sides = _Sides([], [], why)
    for task in tasks:
        own, others = _played(first[task]), _played(second[task])
        # Both need the same mix of tasks, or an easy one would favour the side that has more of it.
        count = min(len(own), len(others)) if tasks[1:] or equal_counts else None
        sides.first.extend(own[:count])
        sides.second.extend(others[:count])
    return sides


def _by_seed(scores: Sequence[Score]) -> dict[tuple[int, int], Score]:
    """Scores by their seed and its repetition, since a seed may come several times with numbered starts."""
    seen: Counter[int] = Counter()
    keyed = {}
    for score in scores:
        keyed[score.seed, seen[score.seed]] = score
        seen[score.seed] += 1
    return keyed


def _compare(a: str, b: str, sides: _Sides, by_success: bool) -> tuple[Comparison, Difference]:
    paired = sides.why_not_paired is None
    returns = counted_returns([sides.first, sides.second])
    successes = [[float(bool(score.success)) for score in side] for side in sides[:2]]
    first, second = map(Sample.of, sides[:2], successes if by_success else returns)
    difference = (differences.paired if paired else differences.unpaired)(first, second, by_success)
    comparison = Comparison(
        a=a,
        b=b,
        paired=paired,
        success_difference=difference.value if by_success else None,
        return_difference=finite(sum(returns[0]) / len(first) - sum(returns[1]) / len(second)),
        p_value=difference.p_value,
        test=difference.test,
        episodes=min(len(first), len(second)),
        shared_episodes=first.unit_count if first.unit_count < len(first) else None,
        faulted=[sum(bool(score.fault) for score in side) for side in sides[:2]],
        why_not_paired=sides.why_not_paired,
    )
    return comparison, difference


def counted_returns(sides: Sequence[Sequence[Score]]) -> list[list[float]]:
    """Each side's returns. A faulted episode gets its task's lowest, so breaking the simulator never pays."""
    lowest: dict[str | None, float] = {}
    for score in (score for side in sides for score in side if not score.fault):
        lowest[score.task] = min(score.total_reward, lowest.get(score.task, math.inf))
    return [[lowest.get(s.task, 0) if s.fault else s.total_reward for s in side] for side in sides]


def _two_digits(count: float) -> int:
    step = 10 ** max(0, len(str(math.ceil(count))) - 2)
    return int(math.ceil(count / step) * step)
