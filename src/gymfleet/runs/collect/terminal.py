"""A collect's summary as text for the terminal."""

from gymfleet.runs.terminal import columns, counts
from gymfleet.spec.figures import alike, number
from gymfleet.spec.status import Summary, TaskSummary


def summary_table(summary: Summary) -> str:
    """The lines with which a run ends."""
    rows = [
        ("Episodes", f"{summary.episodes:,}"),
        ("Attempts", summary.attempts and f"{summary.attempts:,}, of which only successes were kept"),
        ("Steps", f"{summary.steps:,} ({summary.steps_per_second:,.0f} a second)"),
        ("Time", summary.time and summary.time.in_words),
        ("To speed up", summary.time and summary.time.advice),
        ("Mean return", None if summary.mean_return is None else f"{summary.mean_return:.6g}"),
        ("By agent", ", ".join(f"{name} {number(it)}" for name, it in (summary.mean_returns or {}).items())),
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
        write = alike(task.mean_return for task in summary.tasks.values())
        by_task = [
            (
                name,
                f"{task.episodes:,}" + (f" of {task.attempts:,}" if task.attempts else ""),
                write(task.mean_return),
                _success(task) or "-",
                counts(task.faults) or "none",
            )
            for name, task in summary.tasks.items()
        ]
        lines[:0] = [*columns([("TASK", "EPISODES", "MEAN RETURN", "SUCCESS", "FAULTS"), *by_task]), ""]
    return "\n".join(lines)


def _success(of: Summary | TaskSummary) -> str | None:
    return None if of.success_rate is None else f"{of.success_rate:.1%}"
