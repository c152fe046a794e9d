"""Runs a logger in a thread of its own, so that it can neither fail nor stall the evaluation."""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import Self

from gymfleet.runs.evaluate.loggers.points import Logger, Point

log = logging.getLogger("gymfleet")
_RETRY_SECONDS = 30


class Background:
    """A logger that falls behind gets only the latest points, which include the earlier ones."""

    def __init__(self, name: str, logger: Logger) -> None:
        self._name, self._logger = name, logger
        self._points: Sequence[Point] = ()
        self._news = threading.Event()
        self._is_ending = self._is_closed = self._has_warned = False
        self._problem: str | None = None
        self._thread = threading.Thread(target=self._work, name=f"gymfleet {name}", daemon=True)
        self._thread.start()

    def show(self, points: Sequence[Point]) -> None:
        self._points = points
        self._news.set()

    def end(self) -> None:
        """Say that no more points will come."""
        self._is_ending = True
        self._news.set()

    def wait(self, seconds: float) -> str | None:
        """Wait that long after `end`, and return a warning if the destination may lack anything."""
        self._thread.join(seconds)
        problem = "it did not finish in time" if self._thread.is_alive() else self._problem
        return problem and f"{self._name} may lack results, which a resumed run would add: {problem}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed = True
        self.end()
        self._logger.close()

    def _work(self) -> None:
        is_last = False
        while not is_last:
            self._news.wait(_RETRY_SECONDS if self._problem else None)
            self._news.clear()
            is_last = self._is_ending
            self._attempt(self._update)
        if self._problem:  # which may have been the report of an earlier failure
            self._attempt(self._update)
        if not self._problem:
            self._attempt(self._logger.finish)

    def _update(self) -> None:
        if self._points:
            self._logger.show(self._points)

    def _attempt(self, action: Callable[[], None]) -> None:
        if self._is_closed:
            return
        try:
            action()
            self._problem = None
        except Exception as error:
            self._problem = f"{error!s:.300}" or type(error).__name__
            if not (self._has_warned or self._is_ending):
                self._has_warned = True
                log.warning("logging to %s failed, and will be tried again: %s", self._name, self._problem)
