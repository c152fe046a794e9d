"""Looks at a pattern again and again, and says which checkpoints are whole and have not been taken yet."""

import math
import time
from collections import Counter
from collections.abc import Callable, Mapping

from gymfleet.policies.checkpoints.pattern import Checkpoint, Pattern
from gymfleet.policies.checkpoints.wholeness import awaits_more_files, shows_its_end, why_not_whole

QUIET_SECONDS = 2.0
"""How long every checkpoint's files must have stayed as they are."""
# The same for the newest, if nothing shows what a whole one looks like, or it is smaller than the one before.
_FIRST_SECONDS, _SMALLER_SECONDS = 15.0, 60.0
_SMALLER = 0.9
# A policy that writes into its own checkpoint must not keep the watch going for ever.
_MOST_TAKES = 5


class Watch:
    """The checkpoints of one pattern. One that the trainer overwrites can be taken again."""

    def __init__(
        self, pattern: Pattern, known: Mapping[int, str], clock: Callable[[], float] = time.monotonic
    ) -> None:
        """`known` has the name of each checkpoint of earlier runs, by step."""
        self.pattern, self._names, self._clock = pattern, dict(known), clock
        self.present: dict[int, Checkpoint] = {}
        self.problems: list[str] = []
        self.why_none = ""
        self.changed_at = self._looked_at = clock()
        """When a checkpoint last came or grew, or else when the watch began."""
        self.has_lost_any = False
        """Whether the trainer deletes checkpoints."""
        self._since: dict[int, float] = {}
        self._taken: dict[int, Checkpoint] = {}
        self._takes: Counter[int] = Counter()
        self.left_out: dict[int, str] = {}
        """By step, why a checkpoint that has been seen could not be taken."""

    @property
    def pending(self) -> list[Checkpoint]:
        """The checkpoints that have not been taken as they are now, in step order."""
        return [it for it in self._changed if self._takes[it.step] < _MOST_TAKES]

    @property
    def _changed(self) -> list[Checkpoint]:
        return [it for step, it in self.present.items() if not _is_left_of(it, self._taken.get(step))]

    @property
    def unsettled(self) -> list[Checkpoint]:
        """The pending checkpoints that have changed just now, and may be whole in a moment."""
        return [it for it in self.pending if self._quiet_for(it) < QUIET_SECONDS]

    @property
    def trouble(self) -> str:
        """Why a match is left out, or why there has been no checkpoint so far. Empty if all is well."""
        return next(iter(self.problems), "" if self.present or self._names else self.why_none)

    def look(self) -> None:
        """Raises OSError if the folder cannot be listed."""
        found, now = self.pattern.find(self._names), self._clock()
        for step, checkpoint in found.checkpoints.items():
            before = self.present.get(step)
            if before != checkpoint:
                self._since[step] = now
                self.left_out.pop(step, None)
            if not _is_left_of(checkpoint, before):
                self.changed_at = now
        for missed in (it for it in self.pending if it.step not in found.checkpoints):
            self.left_out[missed.step] = f"{missed.label} was deleted before its turn"
        self.has_lost_any |= bool({*self._names, *self.present} - found.checkpoints.keys())
        self.present, self.problems, self.why_none = found.checkpoints, found.problems, found.why_none
        self.problems += (
            f"{it.label} keeps changing, so it is scored no more"
            for it in self._changed
            if self._takes[it.step] >= _MOST_TAKES
        )
        self._looked_at = now

    def newest_whole(self, is_last_look: bool) -> Checkpoint | None:
        """The pending checkpoint with the highest step that is whole. At the last look, no doubt counts."""
        for checkpoint in reversed(self.pending):
            needed = QUIET_SECONDS if is_last_look else self._seconds_needed(checkpoint)
            if self._quiet_for(checkpoint) >= needed:
                if not (why := why_not_whole(checkpoint)):
                    return checkpoint
                self.left_out[checkpoint.step] = why
        return None

    def take(self, checkpoint: Checkpoint) -> None:
        self._taken[checkpoint.step], self._names[checkpoint.step] = checkpoint, checkpoint.name
        self._takes[checkpoint.step] += 1
        self.left_out.pop(checkpoint.step, None)

    def _quiet_for(self, checkpoint: Checkpoint) -> float:
        return self._looked_at - self._since[checkpoint.step]

    def _seconds_needed(self, checkpoint: Checkpoint) -> float:
        """A trainer finishes one checkpoint before it begins the next, so only the latest is in doubt."""
        step = checkpoint.step
        if any(other > step and self._since[other] >= self._since[step] for other in self.present):
            return QUIET_SECONDS
        earlier = self._taken | self.present
        before = earlier.get(max((other for other in earlier if other < step), default=-1))
        if awaits_more_files(checkpoint, before):
            return math.inf
        if shows_its_end(checkpoint):
            return QUIET_SECONDS
        if not before:
            return _FIRST_SECONDS
        return _SMALLER_SECONDS if checkpoint.size < _SMALLER * before.size else QUIET_SECONDS


def _is_left_of(checkpoint: Checkpoint, earlier: Checkpoint | None) -> bool:
    """Whether it is the earlier one, or what is left of that while the trainer deletes it."""
    return earlier is not None and checkpoint.stamps.items() <= earlier.stamps.items()
