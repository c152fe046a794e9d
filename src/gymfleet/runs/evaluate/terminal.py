"""An evaluation's results as text for the terminal."""

from collections.abc import Iterator, Mapping, Sequence

from gymfleet.runs.evaluate.results import Figures, Results
from gymfleet.runs.terminal import columns, counts
from gymfleet.spec.figures import listed, number, percent, span
from gymfleet.spec.status import EvaluationStatus, TimeSpent


def results_table(results: Results) -> str:
    """The lines with which an evaluation ends. The verdict comes last, where the eye is."""
    names, lines = list(results.policies), []
    if tasks := results.task_names:
        cells = (
            [task, *(_task_cell(results.policies[name].tasks.get(task)) for name in names)] for task in tasks
        )
        lines += [*columns([["TASK", *names], *cells]), ""]
    by_policy = [_policy_cells(results.policies[name]) for name in names]
    shown = [heading for heading in by_policy[0] if any(cells[heading] for cells in by_policy)]
    rows = (
        [name, *(cells[heading] or "-" for heading in shown)]
        for name, cells in zip(names, by_policy, strict=True)
    )
    lines += [*columns([["POLICY", *shown], *rows]), ""]
    lines += _time_lines(results.time)
    if results.faults:
        lines.append(f"Simulator faults: {counts(results.faults)}")
    lines += (f"Warning: {warning}" for warning in results.warnings)
    lines += (it.verdict for it in results.comparisons if it.verdict not in results.verdict)
    lines += [""] * bool(lines[-1]) + [results.verdict]
    if results.requirement and results.requirement.met:
        lines.append(f"The requirement is met: {results.requirement.message}.")
    return "\n".join(lines)


def evaluation_table(status: EvaluationStatus) -> str:
    """What a job's status has of its evaluation."""
    each = status.episodes_wanted // max(1, len(status.policies))
    rows = [
        (
            it.name,
            it.state,
            f"{it.episodes:,}/{each:,}",
            _estimate(it.success_rate, it.success_ci95, of_rate=True) or "-",
            number(it.mean_return),
            number(it.faulted),
            it.error or "",
        )
        for it in status.policies
    ]
    heading = ("POLICY", "STATE", "EPISODES", "SUCCESS (95%)", "MEAN RETURN", "FAULTED")
    time = _time_lines({it.name: it.time for it in status.policies if it.time})
    return "\n".join([*columns([heading, *rows]), *(["", *time, status.verdict] if status.verdict else [])])


def _time_lines(by_policy: Mapping[str, TimeSpent]) -> Iterator[str]:
    """A line for each policy's shares, and one for each different advice."""
    advised: dict[str, list[str]] = {}
    for name, time in by_policy.items():
        advised.setdefault(time.advice, []).append(name)
        yield f"Time of {name}: {time.in_words}"
    for advice, names in advised.items():
        yield f"To speed up{f' {listed(names)}' if len(advised) > 1 else ''}: {advice}"


def _policy_cells(it: Figures) -> dict[str, str]:
    return {
        "EPISODES": f"{it.episodes:,}",
        "SUCCESS (95%)": _estimate(it.success_rate, it.success_ci95, of_rate=True),
        "ANY STEP": _estimate(it.success_rate_any, None, of_rate=True),
        "LAST STEP": _estimate(it.success_rate_last, None, of_rate=True),
        "RETURN (95%)": _estimate(it.mean_return, it.return_ci95),
        "LENGTH": _estimate(it.mean_length, None),
        "FAULTED": f"{it.faulted:,}" if it.faulted else "",
        **{f"{key} (95%)": _estimate(metric.mean, metric.ci95) for key, metric in it.metrics.items()},
    }


def _task_cell(it: Figures | None) -> str:
    if not it:
        return "-"
    cell = f"return {number(it.mean_return)}" if it.successes is None else f"{it.successes:,}/{it.judged:,}"
    return f"{cell}, {it.faulted:,} faulted" if it.faulted else cell


def _estimate(value: float | None, interval: Sequence[float] | None, of_rate: bool = False) -> str:
    text = "" if value is None else percent(value) if of_rate else number(value)
    return f"{text} ({span(interval, of_rate)})" if interval else text
