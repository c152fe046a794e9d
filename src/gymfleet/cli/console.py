"""What the command prints. Results go to stdout, and everything else to stderr."""

import contextlib
import json
import logging
import os
import re
import sys
import warnings
from typing import Any

from tqdm import tqdm

from gymfleet.errors import FleetError, UsageError

DONE, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def exit_status(error: FleetError) -> int:
    """BAD_INPUT if the manifest or the request is to blame."""
    return BAD_INPUT if error.field or isinstance(error, UsageError) else FAILED


class Console:
    """Prints for people, or with `as_json` for programs."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._bars: dict[str, Any] = {}
        # Ray passes on what policies print. With stdout set aside, none of it can land in the result.
        self._results = os.fdopen(os.dup(1), "w", errors="backslashreplace")
        os.dup2(2, 1)
        warnings.showwarning = lambda message, *_, **__: self.note(f"gymfleet: warning: {message}")
        logging.lastResort = _Notes(logging.WARNING)

    @property
    def passed_on(self) -> int:
        """The descriptor for the output of a user's program."""
        return 2 if self._as_json else self._results.fileno()

    @staticmethod
    def note(text: str) -> None:
        tqdm.write(_inert(text), file=sys.stderr)

    def show_progress(self, done: int, total: int, label: str = "") -> None:
        """Moves the bar with that label, which appears at the first call."""
        if label not in self._bars:
            interval = 0.1 if sys.stderr.isatty() else 10
            self._bars[label] = tqdm(
                desc=_inert(label), total=total, initial=done, unit=" episodes", mininterval=interval
            )
        self._bars[label].total = total
        self._bars[label].update(done - self._bars[label].n)

    def end_progress(self, label: str = "") -> None:
        if label in self._bars:
            self._bars.pop(label).close()

    def text(self, result: str) -> None:
        if not self._as_json:
            self._print(_inert(result))

    def json(self, result: dict[str, Any]) -> None:
        if self._as_json:
            self._print(json.dumps(result))

    def error(self, message: str, details: str = "") -> None:
        if details:
            self.note(details.rstrip())
        self.note(f"gymfleet: {message}")

    def _print(self, result: str) -> None:
        # A reader such as `head` may have left, which must not end the work.
        with contextlib.suppress(BrokenPipeError):
            print(result, file=self._results, flush=True)


class _Notes(logging.Handler):
    """Prints log records as notes, so that they break no progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        Console.note(self.format(record))


def _inert(text: str) -> str:
    """Escapes control characters, since text from a manifest or an env must not drive the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)
