"""Whether results meet `require`."""

from collections.abc import Iterator

from gymfleet.runs.evaluate import wording
from gymfleet.runs.evaluate.analysis import Scores, grouped, judged_tasks
from gymfleet.runs.evaluate.comparing import compare_all
from gymfleet.runs.evaluate.looks import Looks, shows_enough
from gymfleet.runs.evaluate.results import PolicyResult, Requirement, Results
from gymfleet.spec.evaluate import Require
from gymfleet.spec.figures import listed, number, percent
from gymfleet.spec.status import Interval

Check = tuple[bool, str]
"""Whether something holds, and the words for that."""


def judge(results: Results, scores: Scores, require: Require) -> Requirement:
    """Check the results against `require`. A requirement that cannot be checked is not met."""
    checks = list(_checks(results, scores, require))
    met = all(holds for holds, _ in checks)
    return Requirement(met=met, message="; ".join(text for holds, text in checks if holds == met))


def is_settled(results: Results, scores: Scores, require: Require) -> bool:
    """Whether the intervals leave no doubt of the outcome. The results are of the gate's policies alone."""
    outcomes = list(_sure_outcomes(results, require))
    met = judge(results, scores, require).met
    return all(outcomes) if met else False in outcomes


def _sure_outcomes(results: Results, require: Require) -> Iterator[bool | None]:
    """For each part of the requirement, whether it holds, or None while that is open."""
    policy = results.policies[require.policy or ""]
    if require.min_success_rate is not None:
        yield _lies_above(policy.success_ci95, require.min_success_rate)
    if require.min_mean_return is not None:
        interval = policy.return_ci95 if shows_enough(policy.episodes, by_success=False) else None
        yield False if policy.cut_short else _lies_above(interval, require.min_mean_return)
    if require.not_worse_than:
        it = next(iter(results.comparisons), None)
        is_enough = it and shows_enough(it.episodes, it.success_difference is not None)
        yield _lies_above(it.difference_ci95 if it and is_enough else None, -(require.margin or 0))


def _lies_above(interval: Interval | None, least: float) -> bool | None:
    """None if the interval has values on both sides."""
    if interval and (interval[0] >= least or interval[1] < least):
        return interval[0] >= least
    return None


def _checks(results: Results, scores: Scores, require: Require) -> Iterator[Check]:
    name, other = require.policy or next(iter(results.policies)), require.not_worse_than
    policy = results.policies[name]
    by_task = policy.tasks or {"the env": policy}
    if unfinished := [it for it in (name, other) if it and not results.policies[it].complete]:
        yield False, f"{wording.joined(unfinished)} did not finish"
    elif policy.faulted == policy.episodes:
        yield False, f"the simulator faulted on every try in every episode of {name}"
    elif unplayed := [task for task, own in by_task.items() if own.unplayed > own.episodes / 2]:
        yield False, f"most episodes of {listed(unplayed)} could not be played, since their resets failed"
    else:
        if require.min_success_rate is not None:
            yield _succeeds_enough(policy, name, require.min_success_rate)
        if require.min_mean_return is not None:
            yield from _returns_enough(policy, name, require.min_mean_return)
        if other:
            # Without a margin, a wider interval would let more losses pass.
            looks = {it: results.policies[it].look for it in (name, other) if require.margin is not None}
            yield _not_worse({it: scores[it] for it in (name, other)}, require.margin, looks)


def _succeeds_enough(policy: PolicyResult, name: str, least: float) -> Check:
    if policy.success_rate is None:
        return False, f"{name} has no success rate, since the env reports no success; see env.success"
    if left_out := [task for task, own in policy.tasks.items() if not own.judged]:
        # An env may report success only once it happens, and then these are the tasks that failed.
        return False, f"{listed(left_out)} reported no success or failure; name its key in env.success"
    rate = f"{percent(policy.success_rate)} ({policy.successes:,} of {policy.judged:,})"
    return policy.success_rate >= least, f"{name} has a success rate of {rate}, and needs {100 * least:.6g}%"


def _returns_enough(policy: PolicyResult, name: str, least: float) -> Iterator[Check]:
    holds = policy.mean_return is not None and policy.mean_return >= least
    yield holds, f"{name} has a mean return of {number(policy.mean_return)}, and needs {least:.6g}"
    if policy.cut_short:  # the mean leaves those out
        yield False, f"the simulator faulted on every try in {wording.episodes(policy.cut_short)} of {name}"


def _not_worse(scores: Scores, margin: float | None, looks: Looks) -> Check:
    """Test the first policy against the second as if no other had played."""
    name, other = scores
    pair = {it: grouped(own) for it, own in scores.items()}
    judged = judged_tasks(scores)
    comparisons = compare_all(pair, judged, looks=looks)
    if not comparisons:
        return False, f"{name} and {other} played no task in common"
    [comparison] = comparisons
    by_success = comparison.success_difference is not None
    own, theirs = comparison.faulted
    if not by_success and own > theirs:  # their returns are unknown
        faulted = f"{wording.episodes(own)} of {name}, and {theirs:,} of {other}"
        return False, f"the simulator faulted on every try in {faulted}"
    too_little = (
        f"{wording.episodes(comparison.episodes)} could not have shown {name} to be worse than {other}"
    )
    if not comparison.difference_ci95:
        has_returns = any(score.total_reward for own in scores.values() for score in own)
        return False, f"{too_little}; {'play more' if has_returns else 'every return was 0'}"
    if margin is not None and by_success and margin >= 1:
        return False, f"a margin of {margin:g} would pass any success rate; for 5 points, write 0.05"
    if margin is not None:
        most = max(0, -comparison.difference_ci95[0])
        doubt = f"{name} may be worse than {other} by up to {most:.3g}"
        return most <= margin, f"{doubt}, and the margin is {margin:g}"
    if comparison.better == other:
        return False, f"{name} is worse than {other}"
    if by_success and not comparison.better:
        failing = grouped(score._replace(success=False) for score in scores[name])
        if not compare_all(pair | {name: failing}, judged)[0].better:
            return False, f"{too_little}; play more, or set a margin"
    return True, f"{name} was not shown to be worse than {other}"
