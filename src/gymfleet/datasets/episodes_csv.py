"""episodes.csv: one line for each episode. It is derived from the dataset, and never read."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, Self

from gymfleet.datasets.disk import append, replacing
from gymfleet.episodes.episode import Episode

TABLE_FILE = "episodes.csv"
_COLUMNS = ("episode", "seed", "length", "return", "success", "retries", "fault")
# What a spreadsheet would take for a formula, a number, a date or a truth value.
_NOT_TEXT = re.compile(r"\s*[=+\-@'].*|[\s\d.,:/%-]*\d[\s\d.,:/%-]*(e[-+]?\d+)?|true|false", re.IGNORECASE)


class Row(NamedTuple):
    """What the table says about one episode."""

    episode: int
    seed: int
    length: int
    total_reward: float
    success: bool | None
    retries: int
    fault: str | None
    task: str | None
    code: int

    @classmethod
    def of(cls, episode: Episode, code: int = 0) -> Self:
        figures = episode.index, episode.seed, len(episode), episode.total_reward, episode.success
        return cls(
            *figures, episode.retries, episode.fault.kind if episode.fault else None, episode.task, code
        )


class Table:
    """Keeps a folder's episodes.csv in step with its dataset."""

    def __init__(self, folder: Path, has_tasks: bool, stored_rows: Callable[[], Iterable[Row]]) -> None:
        """`stored_rows` gives those of the whole dataset."""
        self._path, self._has_tasks, self._stored_rows = folder / TABLE_FILE, has_tasks, stored_rows
        self._has_code = False
        self._as_left: tuple[int, int] | None = None
        self._last = -1

    def update(self, new: list[Row], has_code: bool) -> None:
        """Call it once the dataset has the `new` rows. A file that is not as it was left is written anew."""
        is_as_left = self._as_left is not None and self._as_left == self._state()
        if is_as_left and has_code == self._has_code and not (new and new[0].episode < self._last):
            append(self._path, self._lines(new))
        else:
            self._has_code, self._last = has_code, -1
            heading = ",".join(_COLUMNS + ("task",) * self._has_tasks + ("code",) * has_code)
            with replacing(self._path) as draft, draft.open("wb") as file:
                file.write(f"{heading}\n".encode())
                file.writelines(self._lines([row]) for row in self._stored_rows())
        self._as_left = self._state()

    def _state(self) -> tuple[int, int] | None:
        return ((facts := self._path.stat()).st_size, facts.st_mtime_ns) if self._path.exists() else None

    def _lines(self, rows: list[Row]) -> bytes:
        text = io.StringIO()
        for row in rows:
            cells = [*row[:4], None if row.success is None else int(row.success), row.retries, row.fault]
            cells += [as_text(row.task or "")] * self._has_tasks + [row.code] * self._has_code
            csv.writer(text, lineterminator="\n").writerow(cells)
            self._last = row.episode
        return text.getvalue().encode()


def as_text(name: str) -> str:
    """So that a spreadsheet shows it as it is."""
    return f"'{name}" if _NOT_TEXT.fullmatch(name) else name
