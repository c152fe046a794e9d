"""The faults and warnings that a sampler or an env has met."""

import warnings
from collections import Counter, deque
from collections.abc import Callable, Mapping

from gymfleet.spec.faults import Fault

OnFault = Callable[[Fault], object]
# After this many faults with no step between them, an env is taken to be unable to step.
MAX_FAULTS_IN_A_ROW = 20


class FaultHistory:
    """Keeps and counts faults, passes each to `on_fault`, and gives each warning once."""

    def __init__(self, on_fault: OnFault | None = None) -> None:
        if not (on_fault is None or callable(on_fault)):
            raise TypeError(f"on_fault must be a function that takes a fault's report, not {on_fault!r:.60}")
        self._on_fault = on_fault
        self.faults: deque[Fault] = deque(maxlen=100)
        self.fault_counts: Counter[str] = Counter()
        self.warnings_by_topic: dict[str, str] = {}

    def note_fault(self, fault: Fault) -> None:
        self.faults.append(fault)
        self.fault_counts[fault.kind] += 1
        if self._on_fault:
            self._on_fault(fault)

    def note_warnings(self, by_topic: Mapping[str, str]) -> None:
        for topic, warning in by_topic.items():
            if topic not in self.warnings_by_topic:
                self.warnings_by_topic[topic] = warning
                warnings.warn(warning, stacklevel=2)


class HasFaultHistory:
    """The properties that samplers and envs have in common."""

    _history: FaultHistory

    @property
    def faults(self) -> deque[Fault]:
        """The latest faults."""
        return self._history.faults

    @property
    def fault_counts(self) -> Counter[str]:
        """All faults so far, by kind."""
        return self._history.fault_counts

    @property
    def warnings(self) -> list[str]:
        """What you should know about the data. Each is also given once to `warnings.warn`."""
        return list(self._history.warnings_by_topic.values())
