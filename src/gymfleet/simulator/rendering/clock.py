"""Counts the time that this process spends on drawing frames."""

import functools
import time
from collections.abc import Callable
from typing import Any


class DrawingClock:
    """Entered around whatever draws. Nested uses count once."""

    def __init__(self) -> None:
        self.nanoseconds = 0
        self._depth = self._started = 0

    def __enter__(self) -> None:
        if not self._depth:
            self._started = time.perf_counter_ns()
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self.nanoseconds += time.perf_counter_ns() - self._started

    def timed(self, draw: Callable[..., Any]) -> Callable[..., Any]:
        """Wraps an engine's function for drawing, so that an env's own use of it counts."""

        @functools.wraps(draw)
        def timed_draw(*args: Any, **kwargs: Any) -> Any:
            with self:
                return draw(*args, **kwargs)

        return timed_draw


DRAWING = DrawingClock()
