"""How long to go on waiting."""

import time
from collections.abc import Callable

from gymfleet.errors import FleetTimeout
from gymfleet.host.signals import checkpoint

DEFAULT_WAIT_SECONDS = 300.0


class Patience:
    def __init__(self, seconds: float | None) -> None:
        self._seconds = seconds
        self.reset()

    @property
    def waited(self) -> float:
        return time.monotonic() - self._since

    def reset(self) -> None:
        self._since = time.monotonic()

    def check(self, obstacle: Callable[[], str]) -> None:
        checkpoint()
        if self._seconds is not None and self.waited > self._seconds:
            raise FleetTimeout(f"gave up after {self._seconds:g} s: {obstacle()}")
