"""What a runner does while a policy in another process cannot answer."""

import time
from collections.abc import Sequence

from gymfleet.episodes.recording import Recording
from gymfleet.errors import PolicyError

# A longer pause between two tries means that nobody was waiting, so the outage is timed anew.
_LONGEST_PAUSE_SECONDS = 15


class PolicyUnavailable(Exception):
    """A policy in another process cannot answer now. The runner keeps its episodes, and asks again later.

    The `forgotten` episodes cannot go on, since the policy has lost its memory of them. `timed_out` is the
    url of the server, if a call to it ran into its deadline.
    """

    def __init__(self, cause: str, forgotten: Sequence[Recording] = (), timed_out: str = "") -> None:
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
        """The exception to raise for a failed try that began at that `time.monotonic()`."""
        if tried_since - self._last_failure > _LONGEST_PAUSE_SECONDS:
            self._since = tried_since
        self._last_failure = time.monotonic()
        if self._last_failure - self._since < self._seconds:
            return PolicyUnavailable(cause)
        return PolicyError(f"gave up after {self._seconds:,g} s: {cause}; {self._advice}")
