"""How long to go on waiting, and how long to pause before another try."""

import logging
import time
from collections.abc import Callable

from gymfleet.errors import FleetTimeout
from gymfleet.process.signals import checkpoint

DEFAULT_WAIT_SECONDS = 300.0
_QUIET_SECONDS, _REPEAT_SECONDS = 10.0, 60.0
log = logging.getLogger("gymfleet")


class Wait:
    """A wait that raises FleetTimeout after `seconds` (None: never). If `logged`, a long one says why."""

    def __init__(self, seconds: float | None, logged: bool = False) -> None:
        self._seconds = seconds
        self._logged = logged
        self.reset()

    @property
    def waited(self) -> float:
        return time.monotonic() - self._since

    def reset(self) -> None:
        self._since = time.monotonic()
        self._speak_after = _QUIET_SECONDS

    def check(self, obstacle: Callable[[], str]) -> None:
        checkpoint()
        if self._seconds is not None and self.waited > self._seconds:
            raise FleetTimeout(f"gave up after {self._seconds:g} s: {obstacle()}")
        if self._logged and self.waited > self._speak_after:
            self._speak_after = self.waited + _REPEAT_SECONDS
            log.warning("gymfleet has been waiting for %.0f s: %s", self.waited, obstacle())


def backoff(failures: int, first: float = 0.5, longest: float = 30.0) -> float:
    """The seconds to pause after that many failures in a row."""
    return min(first * 2.0 ** min(failures - 1, 30), longest) if failures > 0 else 0
