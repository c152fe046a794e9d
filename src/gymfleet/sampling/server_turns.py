"""Holds runners back from a policy server that has one memory for all its connections."""

from collections.abc import Sequence
from typing import ClassVar, TypeVar
from weakref import WeakValueDictionary

from gymfleet.policies.packing import Endpoint
from gymfleet.sampling.plan import RunnerState

_R = TypeVar("_R", bound=RunnerState)


class ServerTurns:
    """Lets one runner of one pool work, until the server is known to keep episodes apart."""

    _by_url: ClassVar[WeakValueDictionary[str, "ServerTurns"]] = WeakValueDictionary()

    def __init__(self) -> None:
        self.server: Endpoint | None = None
        self._runner: RunnerState | None = None

    @property
    def are_needed(self) -> bool:
        return bool(self.server and self.server.one_at_a_time is not False)

    def allowed(self, runners: Sequence[_R], has_rivals: bool) -> Sequence[_R]:
        """The runners that may get orders. `has_rivals` if other policies of an evaluation play too."""
        if not (self.server and self.are_needed):
            self.close()
            return runners
        if has_rivals and self._by_url.setdefault(self.server.url, self) is not self:
            return []
        # A stand-in for a runner on an unfit worker must not overlap it.
        busy = [it for it in runners if it is self._runner and (it.leased or any(o.sink for o in it.orders))]
        allowed = busy or [it for it in runners if it.leased][:1]
        self._runner = allowed[0] if allowed else None
        return allowed

    def close(self) -> None:
        if self.server and self._by_url.get(self.server.url) is self:
            del self._by_url[self.server.url]
