"""Pauses that double while something keeps failing to start."""

_FIRST_SECONDS = 0.5
_LONGEST_SECONDS = 30.0


class Backoff:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._next = _FIRST_SECONDS

    def next_pause(self) -> float:
        pause, self._next = self._next, min(self._next * 2, _LONGEST_SECONDS)
        return pause
