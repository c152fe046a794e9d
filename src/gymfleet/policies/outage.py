"""What a runner does while a policy in another process cannot answer."""

import time
from collections.abc import Sequence

from gymfleet.episodes.recording import Recording
from gymfleet.errors import PolicyError

# After a longer pause between two tries, nobody was waiting.
_LONGEST_PAUSE_SECONDS = 15


class PolicyUnavailable(Exception):
    """The runner reports this, and asks again in its next order. Episodes stay as they are meanwhile.

    Those that are `forgotten` cannot go on, since the policy has lost its memory of them.
    """

    def __init__(self, cause: str, forgotten: Sequence[Recording] = (), timed_out: bool = False) -> None:
        super().__init__(cause)
        self.forgotten, self.timed_out = forgotten, timed_out


class Outage:
    """Turns failures to connect into a PolicyError, once they have lasted `seconds`."""

    def __init__(self, seconds: float, advice: str) -> None:
        self._seconds, self._advice = seconds, advice
        self.end()

    def end(self) -> None:
        self._since = self._last_failure = -float("inf")

    def failure(self, cause: str, tried_since: float) -> Exception:
        """What to raise for a try that began at that `time.monotonic()`."""
        if tried_since - self._last_failure > _LONGEST_PAUSE_SECONDS:
            self._since = tried_since
        self._last_failure = time.monotonic()
        if self._last_failure - self._since < self._seconds:
            return PolicyUnavailable(cause)
        return PolicyError(f"gave up after {self._seconds:,g} s: {cause}; {self._advice}")
