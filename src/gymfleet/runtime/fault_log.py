"""The faults that one process has seen, and the routes by which the operator collects them."""

import secrets
import threading
from collections import Counter, deque

from gymfleet.spec.faults import Fault
from gymfleet.spec.reports import FaultTally
from gymfleet.spec.status import LATEST_FAULTS


class FaultLog:
    def __init__(self) -> None:
        self._id = secrets.token_hex(4)
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        # More than are listed, so that a report is still here when the operator comes back for it.
        self._latest: deque[Fault] = deque(maxlen=4 * LATEST_FAULTS)

    def add(self, fault: Fault) -> None:
        with self._lock:
            self._counts[fault.kind] += 1
            self._latest.append(fault)

    def tally(self) -> FaultTally:
        with self._lock:
            latest = [fault.brief() for fault in list(self._latest)[-LATEST_FAULTS:]]
            return FaultTally(log=self._id, counts=dict(self._counts), latest=latest)

    def route(self, fault_id: str) -> tuple[int, str]:
        with self._lock:
            fault = next((fault for fault in self._latest if fault.id == fault_id), None)
        return (200, fault.model_dump_json()) if fault else (404, "{}")
