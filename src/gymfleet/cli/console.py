"""What the command prints. Results go to stdout, and everything else to stderr."""

import json
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from tqdm import tqdm

from gymfleet.spec.status import Summary, TaskSummary

DONE, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Console:
    """Prints for people, or with `as_json` for programs."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        # Ray passes on what policies print. With stdout set aside, none of it can land in the result.
        self._results = os.fdopen(os.dup(1), "w", errors="backslashreplace")
        os.dup2(2, 1)
        warnings.showwarning = lambda message, *_, **__: self.note(f"gymfleet: warning: {message}")

    @property
    def passed_on(self) -> int:
        """The descriptor for the output of a user's program."""
        return 2 if self._as_json else self._results.fileno()

    def note(self, text: str) -> None:
        tqdm.write(_inert(text), file=sys.stderr)

    def progress(self, total: int, done: int) -> Any:
        return tqdm(
            total=total, initial=done, unit=" episodes", mininterval=0.1 if sys.stderr.isatty() else 10
        )

    def text(self, result: str) -> None:
        if not self._as_json:
            print(_inert(result), file=self._results, flush=True)

    def json(self, result: dict[str, Any]) -> None:
        if self._as_json:
            print(json.dumps(result), file=self._results, flush=True)

    def error(self, message: str, details: str = "") -> None:
        if details:
            self.note(details.rstrip())
        self.note(f"gymfleet: {message}")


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
                f"{task.episodes:,}",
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


def _inert(text: str) -> str:
    """Text from a manifest or an env must not drive the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)
