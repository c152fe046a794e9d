"""The time that `gymfleet check` may take, and what it says about the checks that do not fit."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager

from gymfleet.cli.diagnose.findings import Finding
from gymfleet.process.signals import checkpoint
from gymfleet.process.waiting import announced

# The part of the remaining time after which a check stops repeating itself.
_SHARE = 1 / 4


class OutOfTime(Exception):
    """The budget has run out in the middle of a check."""


class Budget:
    """Seconds that count from now. Only the checks given to `spend` are stopped when they run out."""

    def __init__(self, seconds: float = math.inf) -> None:
        self._seconds = seconds
        self._ends_at = time.monotonic() + seconds
        self._is_binding = False
        self.activity: Callable[[], str] = str
        """Says what the present check is waiting for."""

    @property
    def left(self) -> float:
        return self._ends_at - time.monotonic()

    def check(self) -> None:
        """Raises OutOfTime, or KeyboardInterrupt. Every loop of a check calls this."""
        checkpoint()
        if self._is_binding and self.left < 0:
            raise OutOfTime(self.activity())

    def announced(self, name: str) -> AbstractContextManager[None]:
        return announced(lambda: f"{name}: {self.activity()}")

    def rounds(self, count: int) -> Iterator[int]:
        """Counts from 1 to `count`, or less far if that would leave too little time for later checks."""
        stop_at = self.left * (1 - _SHARE)
        for number in range(1, count + 1):
            yield number
            if self.left < stop_at:
                return

    def spend(self, checks: Mapping[str, Callable[[], Iterable[Finding]]]) -> Iterator[Finding]:
        """Runs the checks in their order. Each that is cut short or left out gets a finding that says so."""
        self._is_binding = True
        ran_out = f"the {self._seconds:g} s ran out"
        for number, (name, check) in enumerate(checks.items()):
            if self.left < 0:
                yield Finding(name, "skip", f"not checked: {ran_out}")
                continue
            try:
                with self.announced(f"{name}, with {len(checks) - number - 1} more to check"):
                    yield from check()
            except OutOfTime as activity:
                yield Finding(name, "part", f"cut short: {ran_out} while {activity}")
