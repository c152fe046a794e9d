"""Says results in words, and whether they meet `require`."""

from collections.abc import Iterator

from gymfleet.evaluation.results import Comparison, PolicyResult, Requirement, Results
from gymfleet.evaluation.statistics import ALPHA
from gymfleet.spec.evaluate import Require
from gymfleet.spec.figures import listed, number, percent, span

_SHORT_NAME = 20


def of_comparison(it: Comparison, has_tasks: bool) -> str:
    """Which is better, or that these episodes cannot tell."""
    ahead, behind, sign = (it.a, it.b, 1) if it.difference >= 0 else (it.b, it.a, -1)
    by_success = it.success_difference is not None

    def amount(value: float) -> str:
        return f"{100 * sign * value + 0:.1f}" if by_success else number(sign * value + 0)

    lead = f"{amount(it.difference)} {'points of success rate' if by_success else 'in mean return'}"
    bounds = it.difference_ci95 and " to ".join(map(amount, it.difference_ci95[::sign]))
    p_value = _p_value(it.p_adjusted)
    evidence = f"(95% interval {bounds}; {p_value})" if bounds else f"({p_value})"
    if it.better:
        text = f"{ahead} is better than {behind}, by {lead} {evidence}."
    else:
        how = f"{ahead} leads by {lead}" if it.difference else "they are level"
        text = f"{_episodes(it.episodes)} cannot tell {it.a} from {it.b}: {how} {evidence}."
    if it.episodes_needed:
        each = " of each task" * has_tasks
        text += f" If that lead is real, about {it.episodes_needed:,} episodes{each} would show it."
    for name, count in () if by_success else zip((it.a, it.b), it.faulted, strict=True):
        text += f" {name} faulted in {_episodes(count)}, counted with the lowest return." * bool(count)
    return text + (f" This is not paired, since {it.why_not_paired}." if it.why_not_paired else "")


def verdict(results: Results) -> str:
    """The whole evaluation in a sentence or two."""
    unfinished = [name for name, policy in results.policies.items() if not policy.complete]
    lacking = f"{_and(unfinished)} did not finish." if unfinished else ""
    if not results.ranking:
        return lacking
    leader, *others = results.ranking
    comparisons = {other: results.between(leader, other) for other in others}
    close = [other for other, it in comparisons.items() if not (it and it.better == leader)]
    if not others:
        text = f"{leader} {_standing(results.policies[leader])}."
    elif len(others) == 1 and results.comparisons:
        text = results.comparisons[0].verdict
    elif close and max(map(results.figure_of, others)) >= results.figure_of(leader):
        text = f"{leader} was not shown to be better than {_and(close)}."
    elif close:
        what = "success rate" if results.by_success else "mean return"
        text = f"{leader} has the highest {what}, but was not shown to be better than {_and(close)}."
    else:
        standing = _standing(results.policies[leader])
        text = f"{leader} is better than each of the other {len(others)} policies. It {standing}."
    return f"{text} {lacking}".strip()


def headline(results: Results) -> str:
    """The first two, for `kubectl get`. Between them is `>` if one is better, and otherwise `~`."""

    def entry(name: str) -> str:
        policy = results.policies[name]
        value = percent(policy.success_rate) if results.by_success else number(policy.mean_return)
        return f"{name[:_SHORT_NAME]} {value}"

    top = results.ranking[:2]
    comparison = results.between(*top) if len(top) == 2 else None
    sign = "~" if not (comparison and comparison.better) else ">" if comparison.better == top[0] else "<"
    return f" {sign} ".join(map(entry, top))


def judge(results: Results, require: Require) -> Requirement:
    """A requirement that cannot be checked is not met."""
    name = require.policy or next(iter(results.policies))
    checks = list(_checks(results, require, name))
    met = all(holds for holds, _ in checks)
    return Requirement(met=met, message="; ".join(text for holds, text in checks if holds == met))


def _checks(results: Results, require: Require, name: str) -> Iterator[tuple[bool, str]]:
    policy, other = results.policies[name], require.not_worse_than
    if unfinished := [it for it in (name, other) if it and not results.policies[it].complete]:
        yield False, f"{_and(unfinished)} did not finish"
        return
    if policy.faulted == policy.episodes:
        yield False, f"the simulator faulted on every try in every episode of {name}"
        return
    if (least := require.min_success_rate) is not None:
        if policy.success_rate is None:
            yield False, f"{name} has no success rate, since the env reports no success; see env.success"
        elif left_out := [task for task, own in policy.tasks.items() if not own.judged]:
            # An env may report success only once it happens, and then these are the tasks that failed.
            yield False, f"{listed(left_out)} reported no success or failure; name its key in env.success"
        else:
            counts = f"{policy.successes:,} of {policy.judged:,}"
            text = f"{name} has a success rate of {percent(policy.success_rate)} ({counts})"
            yield policy.success_rate >= least, f"{text}, and needs {100 * least:.6g}%"
    if (least := require.min_mean_return) is not None:
        holds = policy.mean_return is not None and policy.mean_return >= least
        yield holds, f"{name} has a mean return of {number(policy.mean_return)}, and needs {least:.6g}"
        if policy.faulted:  # the mean leaves those out
            yield False, f"the simulator faulted on every try in {_episodes(policy.faulted)} of {name}"
    if other and (comparison := results.between(name, other)):
        yield _not_worse(comparison, name, other, require.margin)


def _not_worse(comparison: Comparison, name: str, other: str, margin: float | None) -> tuple[bool, str]:
    own, theirs = comparison.faulted[:: 1 if comparison.a == name else -1]
    if comparison.success_difference is None and own > theirs:  # their returns are unknown
        return (
            False,
            f"the simulator faulted on every try in {_episodes(own)} of {name}, and {theirs:,} of {other}",
        )
    if margin is None:
        is_worse = comparison.better == other
        return not is_worse, f"{name} {'is' if is_worse else 'was not shown to be'} worse than {other}"
    low, high = comparison.difference_ci95 or (float("-inf"), float("inf"))
    most = max(0, -low if comparison.a == name else high)
    return (
        most <= margin,
        f"{name} may be worse than {other} by up to {most:.3g}, and the margin is {margin:g}",
    )


def _standing(policy: PolicyResult) -> str:
    if policy.success_rate is not None:
        share = f"{percent(policy.success_rate)} of {_episodes(policy.judged)}"
        return f"succeeded in {share} (95% interval {span(policy.success_ci95, of_rate=True)})"
    if policy.mean_return is None:
        return "has no mean return"
    interval = f" (95% interval {span(policy.return_ci95)})" if policy.return_ci95 else ""
    faulted = f", and faulted in {policy.faulted:,} more" if policy.faulted else ""
    whole = _episodes(policy.episodes - policy.faulted)
    return f"has a mean return of {number(policy.mean_return)} in {whole}{interval}{faulted}"


def _p_value(value: float) -> str:
    """Rounding must not put it on the other side of the threshold."""
    if value < 0.001:
        return "p < 0.001"
    return f"p < {ALPHA}" if value < ALPHA <= float(f"{value:.2g}") else f"p = {value:.2g}"


def _episodes(count: int) -> str:
    return f"{count:,} episode{'s' * (count != 1)}"


def _and(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]}" if names[1:] else names[0]
