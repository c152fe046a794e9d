"""What the command prints. Results go to stdout, and everything else to stderr."""

import json
import os
import re
import sys
import warnings
from typing import Any

from tqdm import tqdm

from gymfleet.spec.status import Summary

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Console:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        # Ray passes on what policies print. With stdout set aside, none of it can land in the result.
        self._results = os.fdopen(os.dup(1), "w", errors="backslashreplace")
        os.dup2(2, 1)
        warnings.showwarning = lambda message, *_, **__: self.note(f"gymfleet: warning: {message}")

    def note(self, text: str) -> None:
        tqdm.write(_inert(text), file=sys.stderr)

    def progress(self, total: int) -> Any:
        return tqdm(total=total, unit=" episodes", mininterval=0.1 if sys.stderr.isatty() else 10)

    def result(self, summary: Summary | None, error: str | None = None, details: str = "") -> None:
        if details:
            self.note(details.rstrip())
        if error:
            self.note(f"gymfleet: {error}")
        if self._as_json:
            print(json.dumps((summary or Summary()).model_dump() | {"error": error}), file=self._results)
        elif summary and summary.episodes:
            print(_inert(_table(summary)), file=self._results)
        self._results.flush()


def _table(summary: Summary) -> str:
    faults = ", ".join(f"{count} {kind}" for kind, count in sorted(summary.faults.items()))
    rows = [
        ("Episodes", f"{summary.episodes:,}"),
        ("Steps", f"{summary.steps:,} ({summary.steps_per_second:,.0f} a second)"),
        ("Mean return", "not finite" if summary.mean_return is None else f"{summary.mean_return:.6g}"),
        ("Success", None if summary.success_rate is None else f"{summary.success_rate:.1%}"),
        ("Faults", f"{faults}; their episodes ran again" if faults else "none"),
        ("Dataset", summary.dataset),
        *(("Warning", warning) for warning in summary.warnings),
    ]
    return "\n".join(f"{label:<13}{value}" for label, value in rows if value)


def _inert(text: str) -> str:
    """Text from a manifest or an env must not drive the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)
