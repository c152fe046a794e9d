"""Says results in words."""

from gymfleet.runs.evaluate.looks import LEAST_TO_TELL
from gymfleet.runs.evaluate.results import Comparison, PolicyResult, Results
from gymfleet.runs.evaluate.statistics import ALPHA
from gymfleet.spec.figures import listed, number, percent, span

_SHORT_NAME = 20


def of_comparison(it: Comparison, has_tasks: bool) -> str:
    """Say which policy is better, or that these episodes cannot tell."""
    ahead, behind, sign = (it.a, it.b, 1) if it.difference >= 0 else (it.b, it.a, -1)
    by_success = it.success_difference is not None

    def amount(value: float) -> str:
        return f"{100 * sign * value + 0:.1f}" if by_success else number(sign * value + 0)

    lead = f"{amount(it.difference)} {'points of success rate' if by_success else 'in mean return'}"
    bounds = it.difference_ci95 and " to ".join(map(amount, it.difference_ci95[::sign]))
    p_value = p_in_words(it.p_adjusted)
    evidence = f"(95% interval {bounds}; {p_value})" if bounds else f"({p_value})"
    if it.better:
        text = f"{ahead} is better than {behind}, by {lead} {evidence}."
    else:
        how = f"{ahead} leads by {lead}" if it.difference else "they are level"
        text = f"{episodes(it.episodes)} cannot tell {it.a} from {it.b}: {how} {evidence}."
    if it.shared_episodes and not it.better:
        text += f" The tasks share their seeds or starts, of which there are {it.shared_episodes:,}."
    if it.episodes_needed:
        each = " of each task" * has_tasks
        text += f" If that lead is real, about {it.episodes_needed:,} episodes{each} would show it."
        if it.episodes >= LEAST_TO_TELL:
            text += " Adding to these is a further look, which takes about twice as many."
    for name, count in () if by_success else zip((it.a, it.b), it.faulted, strict=True):
        if count:
            text += f" {name} faulted in {episodes(count)}, counted with the lowest return."
    return text + (f" This is not paired, since {it.why_not_paired}." if it.why_not_paired else "")


def verdict(results: Results) -> str:
    """The whole evaluation in a few sentences."""
    return f"{standings(results)} {of_stopping(results)}".strip()


def standings(results: Results) -> str:
    """Say which policy is the best, and which did not finish."""
    unfinished = [name for name, policy in results.policies.items() if not policy.complete]
    lacking = f"{joined(unfinished)} did not finish." if unfinished else ""
    if not results.ranking:
        return lacking
    leader, *others = results.ranking
    comparisons = {other: results.between(leader, other) for other in others}
    close = [other for other, it in comparisons.items() if not (it and it.better == leader)]
    if not others:
        text = f"{leader} {standing(results.policies[leader])}."
    elif len(others) == 1 and results.comparisons:
        text = results.comparisons[0].verdict
    elif close and max(map(results.figure_of, others)) >= results.figure_of(leader):
        text = f"{leader} was not shown to be better than {joined(close)}."
    elif close:
        what = "success rate" if results.by_success else "mean return"
        text = f"{leader} has the highest {what}, but was not shown to be better than {joined(close)}."
    else:
        text = f"{leader} is better than each of the other {len(others)} policies."
        # A best checkpoint's figure is flattered, and its curve's sentences have the one to quote.
        if all(curve.best != leader for curve in results.curves.values()):
            text += f" It {standing(results.policies[leader])}."
    return f"{text} {lacking}".strip()


def of_stopping(results: Results) -> str:
    """Say which policies have stopped early, if any has."""
    stopped = {name: it.episodes for name, it in results.policies.items() if it.stopped_early}
    if not stopped:
        return ""
    fewest, most = min(stopped.values()), max(stopped.values())
    who = "The evaluation" if len(stopped) == len(results.policies) else listed(list(stopped))
    count = episodes(most) if fewest == most else f"{fewest:,} to {episodes(most)}"
    each = " each" * (len(stopped) > 1)
    return f"{who} stopped early, after {count}{each}, since more could hardly change the result."


def headline(results: Results) -> str:
    """The two best policies, for `kubectl get`. Between them is `>` if one is better, and otherwise `~`."""

    def entry(name: str) -> str:
        policy = results.policies[name]
        value = percent(policy.success_rate) if results.by_success else number(policy.mean_return)
        return f"{name[:_SHORT_NAME]} {value}"

    top = results.ranking[:2]
    comparison = results.between(*top) if len(top) == 2 else None
    sign = "~"
    if comparison and comparison.better:
        sign = ">" if comparison.better == top[0] else "<"
    return f" {sign} ".join(map(entry, top))


def standing(policy: PolicyResult) -> str:
    """A policy's main figure, as the end of a sentence."""
    if policy.success_rate is not None:
        share = f"{percent(policy.success_rate)} of {episodes(policy.judged)}"
        return f"succeeded in {share} (95% interval {span(policy.success_ci95, of_rate=True)})"
    if policy.mean_return is None:
        return "has no mean return"
    interval = f" (95% interval {span(policy.return_ci95)})" if policy.return_ci95 else ""
    faulted = f", and faulted in {policy.cut_short:,} more" if policy.cut_short else ""
    whole = episodes(policy.episodes - policy.faulted)
    return f"has a mean return of {number(policy.mean_return)} in {whole}{interval}{faulted}"


def p_in_words(value: float) -> str:
    """Write a p-value so that rounding never puts it on the other side of the threshold."""
    if value < 0.001:
        return "p < 0.001"
    return f"p < {ALPHA}" if value < ALPHA <= float(f"{value:.2g}") else f"p = {value:.2g}"


def episodes(count: int) -> str:
    """A count in words, such as "1 episode" or "2,000 episodes"."""
    return f"{count:,} episode{'s' * (count != 1)}"


def joined(names: list[str]) -> str:
    """All the names in words, such as "a, b and c"."""
    return f"{', '.join(names[:-1])} and {names[-1]}" if names[1:] else names[0]
