"""How long to go on waiting, and how long to pause before another try."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator

from gymfleet.errors import FleetTimeout
from gymfleet.process.signals import checkpoint

DEFAULT_WAIT_SECONDS = 300.0
_QUIET_SECONDS, _LOOK_SECONDS, _REPEAT_SECONDS = 5.0, 2.0, 30.0
_OTHER_THREAD_SECONDS = 10
log = logging.getLogger("gymfleet")


def await_other_thread(busy: "threading.RLock") -> None:
    """Waits for a thread that calls Ray under `busy`. After its fleet's end, a call would start a cluster."""
    if busy.acquire(timeout=_OTHER_THREAD_SECONDS):
        busy.release()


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
        self._look_after = self._repeat_after = _QUIET_SECONDS
        self._said = ""

    def check(self, obstacle: Callable[[], str]) -> None:
        checkpoint()
        if self._seconds is not None and self.waited > self._seconds:
            raise FleetTimeout(f"gave up after {self._seconds:g} s: {obstacle()}")
        if self._logged:
            self.tell(obstacle)

    def tell(self, obstacle: Callable[[], str]) -> None:
        """Logs the obstacle once the wait is long, again when it changes, and otherwise now and then."""
        if (waited := self.waited) < self._look_after:
            return
        # Looks get rarer, since one may cost a request, and an error's text may differ each time.
        self._look_after = waited + max(_LOOK_SECONDS, waited / 30)
        if (text := obstacle()) != self._said or waited > self._repeat_after:
            self._said, self._repeat_after = text, waited + _REPEAT_SECONDS
            log.warning("gymfleet has been waiting for %.0f s: %s", waited, text)


@contextlib.contextmanager
def announced(obstacle: Callable[[], str]) -> Iterator[None]:
    """Logs what a long block waits for. A thread does that, so the block may make blocking calls."""
    wait, done = Wait(None), threading.Event()

    def watch() -> None:
        while not done.wait(0.25):
            wait.tell(obstacle)

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def backoff(failures: int, first: float = 0.5, longest: float = 30.0) -> float:
    """The seconds to pause after that many failures in a row."""
    return min(first * 2.0 ** min(failures - 1, 30), longest) if failures > 0 else 0
