"""Decides which rows a shared policy gets next, and whether to wait a moment for more."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

_SHORTEST_PAUSE = 0.001


@dataclass(eq=False)
class Caller:
    """A runner. It has one request at a time, and steps its simulator between them."""

    version: int = 0
    # The request's rows that the policy has not had yet, and how many the request has.
    rows: deque[Any] = field(default_factory=deque)
    size: int = 0
    answered_at: float | None = None
    # How long it last took to ask again.
    away_seconds: float = 0


class Batching:
    """Rows go in order of arrival. It keeps no clock and no lock of its own.

    Runners that just miss a call must wait for the whole of it, and then take turns with the others for
    ever. So a batch that is not full waits for runners that are about to ask, if that costs the rows in it
    less time than it saves theirs.
    """

    def __init__(self, max_batch: int) -> None:
        self._max_batch = max_batch
        self._queue: deque[Caller] = deque()
        self._away: set[Caller] = set()
        # The fastest call with each number of rows.
        self._fastest: dict[int, float] = {}

    @property
    def has_rows(self) -> bool:
        return bool(self._queue)

    @property
    def fixed_seconds(self) -> float:
        """The part of a call's time that does not grow with its rows. Only that is saved by waiting."""
        if not self._fastest:
            return 0
        (few, quick), (many, slow) = min(self._fastest.items()), max(self._fastest.items())
        per_row = max(0, slow - quick) / (many - few) if many > few else 0
        return max(0, min(quick, slow) - few * per_row)

    def add(self, caller: Caller, version: int, rows: list[Any], now: float) -> None:
        if caller.answered_at is not None:
            caller.away_seconds = now - caller.answered_at
        caller.version, caller.rows, caller.size = version, deque(rows), len(rows)
        self._away.discard(caller)
        self._queue.append(caller)

    def remove(self, caller: Caller) -> None:
        """Drops its rows, and expects no more."""
        self._away.discard(caller)
        if caller in self._queue:
            self._queue.remove(caller)
        caller.rows.clear()

    def pause(self, now: float, waited: float) -> float:
        """How long to wait before asking again, or 0 to call the policy now."""
        queued, fixed = sum(len(caller.rows) for caller in self._queue), self.fixed_seconds
        if queued >= self._max_batch or waited >= fixed:
            return 0
        # One that is late is expected to need as long again.
        due = sorted((abs((c.answered_at or 0) + c.away_seconds - now), c.size) for c in self._away)
        coming = 0
        for seconds, size in due:
            coming = min(coming + size, self._max_batch - queued)
            if coming * (fixed - seconds) > queued * seconds:
                return max(seconds, _SHORTEST_PAUSE)
        return 0

    def take(self) -> list[tuple[Caller, list[Any]]]:
        """The next batch, by caller. All its rows are for one version of the policy."""
        batch, room, version = [], self._max_batch, self._queue[0].version
        for caller in [caller for caller in self._queue if caller.version == version]:
            rows = [caller.rows.popleft() for _ in range(min(room, len(caller.rows)))]
            batch.append((caller, rows))
            room -= len(rows)
            if not caller.rows:
                self._queue.remove(caller)
            if not room:
                break
        return batch

    def note_call(self, rows: int, seconds: float) -> None:
        self._fastest[rows] = min(seconds, self._fastest.get(rows, seconds))

    def note_answer(self, caller: Caller, now: float) -> None:
        caller.answered_at = now
        self._away.add(caller)
