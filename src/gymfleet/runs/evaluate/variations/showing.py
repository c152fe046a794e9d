"""The variations in words, as a table and as a chart, for the terminal, the report and a paper."""

from collections.abc import Iterator, Sequence

from gymfleet.runs.evaluate import tables
from gymfleet.runs.evaluate.results import Figures, Results, VariationResult
from gymfleet.runs.evaluate.wording import episodes, joined, p_in_words
from gymfleet.runs.pages import charts
from gymfleet.runs.terminal import columns
from gymfleet.spec.figures import alike, listed, number, percent

NOTE = (
    "Each difference is the variation less the job as written, on the same episodes. Its interval and its p "
    "have Holm's correction for all variations."
)


def what_hurts(results: Results) -> list[str]:
    """For each policy, a sentence or two on the variations that were shown to change its score."""
    return [_of_policy(policy, own) for policy, own in results.variations_by_policy.items()]


def warnings_of(results: Results) -> Iterator[str]:
    """Warn of the variations that have no result or only faults, and of settings that may be ignored."""
    if failed := [it for it in results.variations if it.error]:
        yield f"there is no result for {listed([it.name for it in failed])}: {failed[0].error}"
    if broken := [it.name for it in results.variations if it.faulted == it.episodes > it.as_written.faulted]:
        yield (
            f"the simulator faulted in every episode of {listed(broken)}; see in the faults' reports whether "
            "the env can take such a value at all"
        )
    for setting in dict.fromkeys(it.setting for it in results.variations):
        own = [it for it in results.variations if it.setting == setting]
        # A delay or a noise of 0 is meant to change nothing.
        if all(it.changed_nothing for it in own) and any(it.value or it.variation.name for it in own):
            yield (
                f"no value of {setting} changed any episode's start, return or length; check that it takes "
                "effect before you call a policy robust to it"
            )


def table_of(results: Results) -> list[list[str]]:
    """The headings, and for each policy a row as written and one for each variation."""
    by_success = _by_success(results)
    heading = "Success" if by_success else "Return"
    change = "Difference in points" if by_success else "Difference"
    write = _in_points if by_success else alike(it.difference for it in results.variations)
    rows = [["Policy", "Variation", "Episodes", f"{heading} (95%)", f"{change} (95%)", "p", "Faulted"]]
    for policy, own in results.variations_by_policy.items():
        figures = [_as_written(own), *own]
        cells = tables.column([it.estimate(by_success) for it in figures], by_success)
        outcomes = [["", ""]]
        for it in own:
            if it.difference is None or it.p_adjusted is None:
                outcomes.append(["no result" if it.error or it.complete else "unfinished", ""])
                continue
            cell = tables.Cell(write(it.difference), " to ".join(map(write, it.difference_ci95 or ())))
            outcomes.append([str(cell), p_in_words(it.p_adjusted).removeprefix("p ").removeprefix("= ")])
        labels = ["as written", *(str(it.variation) for it in own)]
        for label, each, cell, outcome in zip(labels, figures, cells, outcomes, strict=True):
            rows.append([policy, label, f"{each.episodes:,}", str(cell), *outcome, f"{each.faulted:,}"])
    has_faults = any(row[-1] != "0" for row in rows[1:])
    return rows if has_faults else [row[:-1] for row in rows]


def variation_lines(results: Results) -> list[str]:
    """The table of variations and what it comes to, if there are any."""
    if not results.variations:
        return []
    heading, *rows = table_of(results)
    return [*columns([[it.upper() for it in heading], *rows]), *results.what_hurts, ""]


def chart_of(results: Results) -> charts.Chart | None:
    """A panel for each setting, with each policy's score against the value. None if nothing has finished."""
    by_success = _by_success(results)
    panels: dict[str, dict[str, list[charts.Point]]] = {}
    for it in results.variations:
        if it.complete:
            is_number = type(it.value) in (int, float)
            point = it.value if is_number else it.variation.value_text, it.estimate(by_success)
            panels.setdefault(it.setting, {}).setdefault(it.policy, []).append(point)
    usual = {
        name: _as_written(own).estimate(by_success)[0] for name, own in results.variations_by_policy.items()
    }
    upwards = "success rate" if by_success else "mean return"
    return charts.against_values(panels, usual, upwards, by_success) if panels else None


def _in_points(difference: float | None) -> str:
    return f"{100 * (difference or 0):z.1f}"


def _as_written(own: Sequence[VariationResult]) -> Figures:
    return max((it.as_written for it in own), key=lambda it: it.episodes)


def _by_success(results: Results) -> bool:
    return any(it.by_success or it.success_rate is not None for it in results.variations)


def _of_policy(policy: str, own: Sequence[VariationResult]) -> str:
    shown = sorted((it for it in own if it.significant), key=lambda it: it.difference or 0)
    worse = [it for it in shown if (it.difference or 0) < 0]
    better = [str(it.variation) for it in shown if (it.difference or 0) > 0]
    if all(it.difference is None for it in own):
        return f"No variation of {policy} has a result."
    if worse:
        worst, *others = worse
        text = f"{worst.variation} hurts {policy} most: {_fall(worst)} ({p_in_words(worst.p_adjusted or 0)})."
        if others:
            text += f" {_several([str(it.variation) for it in others], 'hurt')} it too."
    else:
        text = f"No variation was shown to hurt {policy}."
        lowest = min(own, key=lambda it: it.difference or 0)
        if (lowest.difference or 0) < 0:  # with few episodes, even a collapse cannot be shown
            doubt = f"{episodes(lowest.episodes)} cannot tell that from chance"
            text += f" Under {lowest.variation} {_fall(lowest)}, but {doubt}."
    return text + (f" {_several(better[::-1], 'help')} it." if better else "")


def _fall(it: VariationResult) -> str:
    write = percent if it.by_success else number
    before, after = (write(each.estimate(it.by_success)[0]) for each in (it.as_written, it))
    faults = f"the simulator faulted in {it.faulted:,} of its {it.episodes:,} episodes"
    if it.faulted and not it.by_success:  # the mean leaves those out, and may even have risen
        return f"{faults}, which count with the lowest return"
    what = "success rate" if it.by_success else "mean return"
    return f"its {what} falls from {before} to {after}" + (f", and {faults}" if it.faulted else "")


def _several(names: list[str], verb: str) -> str:
    return f"{listed(names) if names[3:] else joined(names)} {verb}{'s' * (len(names) == 1)}"
