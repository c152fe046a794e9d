"""Holds runners back from a policy server that has one memory for all its connections."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar
from weakref import WeakValueDictionary

from gymfleet.policies.packing import Endpoint
from gymfleet.sampling.orders import Report
from gymfleet.sampling.plan import RunnerState


class ServerTurns:
    """Lets one runner of one pool work, until the server is known to keep episodes apart."""

    _by_url: ClassVar[WeakValueDictionary[str, "ServerTurns"]] = WeakValueDictionary()

    def __init__(self, server: Endpoint | None) -> None:
        self.server = server
        self._runner: RunnerState | None = None

    @property
    def are_needed(self) -> bool:
        return bool(self.server and self.server.one_at_a_time is not False)

    def allowed(self, runners: Sequence[RunnerState], has_rivals: bool) -> Sequence[RunnerState]:
        """The runners that may get orders. `has_rivals` if other policies of an evaluation play too."""
        if not (self.server and self.are_needed):
            self.close()
            return runners
        if has_rivals and self._by_url.setdefault(self.server.url, self) is not self:
            return []
        # A stand-in for a runner on an unfit worker must not overlap it.
        busy = [it for it in runners if it is self._runner and (it.leased or it.has_work)]
        allowed = busy or [it for it in runners if it.leased][:1]
        self._runner = allowed[0] if allowed else None
        return allowed

    def learn_from(self, report: Report) -> bool:
        """Returns whether the report is the first to say if the server needs turns, and warns if it does."""
        if not self.server or self.server.one_at_a_time is not None or report.one_at_a_time is None:
            return False
        self.server = replace(self.server, one_at_a_time=report.one_at_a_time)
        if report.one_at_a_time:
            report.warnings["server"] = (
                f"{self.server.name} seems to keep one memory for all its connections, so episodes run one "
                "at a time; if it keeps none, set server.oneEpisodeAtATime to false"
            )
        return True

    def close(self) -> None:
        if self.server and self._by_url.get(self.server.url) is self:
            del self._by_url[self.server.url]
