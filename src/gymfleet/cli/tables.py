"""Results as text for the terminal."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from gymfleet.spec.figures import number, percent, span
from gymfleet.spec.status import EvaluationStatus, Summary, TaskSummary

if TYPE_CHECKING:
    from gymfleet.runs.evaluate.results import Figures, Results


def counts(by_kind: dict[str, int]) -> str:
    """Such as "2 crash, 1 hang"."""
    return ", ".join(f"{count:,} {kind}" for kind, count in sorted(by_kind.items()))


def columns(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """A row's last cell may be as long as it likes."""
    count = max(map(len, rows), default=0)
    widths = [max((len(row[i]) for row in rows if i < len(row) - 1), default=0) for i in range(count)]
    for row in rows:
        yield "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=False)).rstrip()


def summary_table(summary: Summary) -> str:
    """The lines with which a run ends."""
    rows = [
        ("Episodes", f"{summary.episodes:,}"),
        ("Attempts", summary.attempts and f"{summary.attempts:,}, of which only successes were kept"),
        ("Steps", f"{summary.steps:,} ({summary.steps_per_second:,.0f} a second)"),
        ("Time", summary.time and summary.time.in_words),
        ("To speed up", summary.time and summary.time.advice),
        ("Mean return", _return(summary)),
        ("Success", _success(summary)),
        ("Faults", counts(summary.faults) or "none"),
        ("Retries", summary.retries and f"{summary.retries:,}"),
        (
            "Cut short",
            summary.failed_episodes and f"{summary.failed_episodes:,}, by simulator faults on every try",
        ),
        ("Videos", summary.videos and f"{summary.videos:,}"),
        ("Dataset", summary.dataset),
        *(("Warning", warning) for warning in summary.warnings),
    ]
    lines = [f"{label:<13}{value}" for label, value in rows if value]
    if summary.tasks:
        by_task = [
            (
                name,
                f"{task.episodes:,}" + (f" of {task.attempts:,}" if task.attempts else ""),
                _return(task) or "-",
                _success(task) or "-",
                counts(task.faults) or "none",
            )
            for name, task in summary.tasks.items()
        ]
        lines[:0] = [*columns([("TASK", "EPISODES", "MEAN RETURN", "SUCCESS", "FAULTS"), *by_task]), ""]
    return "\n".join(lines)


def _return(of: Summary | TaskSummary) -> str | None:
    return None if of.mean_return is None else f"{of.mean_return:.6g}"


def _success(of: Summary | TaskSummary) -> str | None:
    return None if of.success_rate is None else f"{of.success_rate:.1%}"


def results_table(results: "Results") -> str:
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
    return "\n".join([*columns([heading, *rows]), *(["", status.verdict] if status.verdict else [])])


def _policy_cells(it: "Figures") -> dict[str, str]:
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


def _task_cell(it: "Figures | None") -> str:
    if not it:
        return "-"
    cell = f"return {number(it.mean_return)}" if it.successes is None else f"{it.successes:,}/{it.judged:,}"
    return f"{cell}, {it.faulted:,} faulted" if it.faulted else cell


def _estimate(value: float | None, interval: Sequence[float] | None, of_rate: bool = False) -> str:
    text = "" if value is None else percent(value) if of_rate else number(value)
    return f"{text} ({span(interval, of_rate)})" if interval else text
