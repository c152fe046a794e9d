"""episodes.csv: a line for each episode and each attempt cut short. Derived from the ledger, never read."""

import csv
import io
import re
from collections.abc import Iterable

from gymfleet.runs.datasets.entries import Entry

TABLE_FILE = "episodes.csv"
_COLUMNS = ("episode", "seed", "length", "return", "success", "retries", "fault")
# What a spreadsheet would take for a formula, a number, a date or a truth value.
_NOT_TEXT = re.compile(r"\s*[=+\-@'].*|[\s\d.,:/%-]*\d[\s\d.,:/%-]*(e[-+]?\d+)?|true|false", re.IGNORECASE)


class Table:
    """The text of episodes.csv. `extra` names the columns after the usual ones, such as task and code."""

    def __init__(self, extra: tuple[str, ...]) -> None:
        self.extra = extra
        self._text = io.StringIO()
        self._rows = csv.writer(self._text, lineterminator="\n")
        self._rows.writerow(_COLUMNS + extra)

    def add(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            score = entry.score
            if entry.position is None and not score.fault:
                continue
            more = {"task": as_text(score.task or ""), "attempt": entry.attempt, "code": score.code}
            more |= {return_column(agent): total for agent, total in score.returns.items()}
            success = None if score.success is None else int(score.success)
            usual = entry.position, score.seed, score.length, score.total_reward, success, score.retries
            self._rows.writerow([*usual, score.fault, *map(more.get, self.extra)])

    def to_bytes(self) -> bytes:
        return self._text.getvalue().encode()


def return_column(agent: str) -> str:
    """The name of the column with one agent's returns."""
    return f"return.{agent}"


def as_text(name: str) -> str:
    """Mark a name as text if a spreadsheet would convert it."""
    return f"'{name}" if _NOT_TEXT.fullmatch(name) else name
