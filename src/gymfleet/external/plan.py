"""The plan for simulators that call in. Episodes come out as they end, so an open one holds none up."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from gymfleet.sampling.orders import Order, Report
from gymfleet.sampling.plan import Plan, RunnerState, with_room
from gymfleet.sampling.schedule import MAX_BUFFERED_BYTES
from gymfleet.sampling.sinks import EpisodeSink, Receipt


@dataclass(frozen=True)
class GatewayOrder(Order):
    """Has a runner answer its gateway's clients for a while."""

    # The last episode that a gateway may forget, by the gateway's name.
    delivered: dict[str, int] = field(default_factory=dict)
    # Whether the gateway may send more episodes.
    has_room: bool = True


@dataclass
class GatewayReport(Report):
    """A report that names the gateway which its receipts come from."""

    gateway: str | None = None


class GatewayPlan(Plan[bytes]):
    """A gateway keeps an episode until it is delivered, so one that a sampler leaves goes to the next."""

    def __init__(self) -> None:
        self._receipts: deque[tuple[str, Receipt]] = deque()
        self._gateways: WeakKeyDictionary[RunnerState, str] = WeakKeyDictionary()
        # By gateway, the last number that has come, and the last that has been delivered.
        self._arrived: dict[str, int] = {}
        self._delivered: dict[str, int] = {}
        # Two counters, since `enter` and `take` run in different threads.
        self._bytes_in = self._bytes_out = 0

    @property
    def ready(self) -> bool:
        return bool(self._receipts)

    @property
    def arrived(self) -> int:
        return len(self._receipts)

    def orders(self, runners: Sequence[RunnerState]) -> Iterator[tuple[RunnerState, Order]]:
        has_room = self._bytes_in - self._bytes_out < MAX_BUFFERED_BYTES
        for runner in with_room(runners):
            gateway = self._gateways.get(runner, "")
            delivered = {gateway: self._delivered.get(gateway, 0)}
            yield runner, GatewayOrder(EpisodeSink(), delivered=delivered, has_room=has_room)

    def last_order(self) -> Order:
        """Tells a gateway what has been delivered, and takes nothing more."""
        return GatewayOrder(EpisodeSink(), delivered=self._delivered, has_room=False)

    def enter(self, runner: RunnerState, report: Report) -> None:
        if not (isinstance(report, GatewayReport) and report.gateway):
            return
        self._gateways[runner] = report.gateway
        for receipt in report.receipts:
            # After a runner is replaced, the episodes that were not yet delivered come again.
            if receipt.index > self._arrived.get(report.gateway, 0):
                self._arrived[report.gateway] = receipt.index
                self._bytes_in += len(receipt.data)
                self._receipts.append((report.gateway, receipt))

    def take(self) -> bytes:
        gateway, receipt = self._receipts.popleft()
        self._delivered[gateway] = receipt.index
        self._bytes_out += len(receipt.data)
        return receipt.data
