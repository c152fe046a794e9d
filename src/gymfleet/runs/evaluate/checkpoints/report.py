"""What the report and the paper's files show of curves."""

from typing import NamedTuple

from gymfleet.runs.evaluate import tables
from gymfleet.runs.evaluate.results import Curve, PolicyResult, Results
from gymfleet.runs.evaluate.wording import p_in_words
from gymfleet.runs.pages import charts

_COLUMNS = ("Episodes", "Success", "Return", "Faulted")


class Listing(NamedTuple):
    """A table. Each row has a name, and a cell for each heading."""

    headings: list[str]
    rows: list[tuple[str, tuple[tables.Cell, ...]]]


def curves_chart(results: Results, upwards: str) -> charts.Chart | None:
    """Chart each curve, with the plain policies as levels. None if no checkpoint has a score."""
    by_success, lines = results.by_success, {}
    for name, curve in results.curves.items():
        if curve.best:
            estimates = [results.policies[it].estimate(by_success) for it in curve.policies]
            again = curve.best_on_new_episodes.estimate(by_success) if curve.best_on_new_episodes else None
            lines[name] = charts.Line(curve.steps, estimates, curve.policies.index(curve.best), again)
    bests = {curve.best for curve in results.curves.values()}
    plain = [name for name in results.of_contenders().ranking if name not in bests]
    levels = {name: results.policies[name].estimate(by_success)[0] for name in plain}
    return charts.curves(lines, levels, upwards, by_success) if lines else None


def highlights(results: Results) -> Listing:
    """Each curve's best checkpoint, the same on new episodes, and the latest."""
    named = {}
    for curve in results.curves.values():
        if curve.best:
            named[f"{curve.best}, the best"] = results.policies[curve.best]
        if curve.best_on_new_episodes:
            named[f"{curve.best}, on new episodes"] = curve.best_on_new_episodes
        if curve.best and curve.policies[-1] != curve.best:
            named[f"{curve.policies[-1]}, the latest"] = results.policies[curve.policies[-1]]
    return _listing(named, {})


def every_checkpoint(results: Results, curve: Curve) -> Listing:
    """A row for each step, which says how it compares with the best."""
    against = {
        it.a if it.b == curve.best else it.b: it for it in results.comparisons if curve.best in (it.a, it.b)
    }
    standings = []
    for name, is_behind in zip(curve.policies, curve.behind_best, strict=True):
        if name in against:
            in_words = p_in_words(against[name].p_adjusted)
            standings.append(tables.Cell("worse" if is_behind else "not shown worse", in_words))
        else:
            standings.append(tables.Cell("the best" if name == curve.best else "-"))
    named = {f"{step:,}": results.policies[it] for step, it in zip(curve.steps, curve.policies, strict=True)}
    return _listing(named, {"Against the best": standings})


def _listing(named: dict[str, PolicyResult], more: dict[str, list[tables.Cell]]) -> Listing:
    if not (figures := list(named.values())):
        return Listing([], [])
    usual = [it for it in tables.policy_columns(figures).items() if it[0] in _COLUMNS]
    headings, columns = zip(*usual, *tables.metric_columns(figures).items(), *more.items(), strict=True)
    return Listing(list(headings), list(zip(named, zip(*columns, strict=True), strict=True)))
