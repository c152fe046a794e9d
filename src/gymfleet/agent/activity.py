"""What each simulator is doing and how fast, for `gymfleet status`."""

import threading
import time
from collections import deque
from collections.abc import Sequence

from gymfleet.agent.supervisor import Supervisor
from gymfleet.spec.reports import SimulatorReport

_WINDOW_SECONDS = 10


class Activity:
    def __init__(self, supervisors: Sequence[Supervisor]) -> None:
        self._supervisors = supervisors
        self._samples = deque([self._sample()], maxlen=_WINDOW_SECONDS)

    def run(self, stopping: threading.Event) -> None:
        while not stopping.wait(1):
            self._samples.append(self._sample())

    def reports(self) -> list[SimulatorReport]:
        (then, before), (now, after) = self._samples[0], self._sample()
        return [
            SimulatorReport(
                state=_state(supervisor),
                memory_bytes=process.memory if (process := supervisor.process) else 0,
                episodes=supervisor.episodes,
                steps=steps,
                steps_per_second=round(max(0, steps - earlier) / (now - then), 1),
                faults=supervisor.faults,
                recycled=supervisor.recycled,
            )
            for supervisor, earlier, steps in zip(self._supervisors, before, after, strict=True)
        ]

    def _sample(self) -> tuple[float, list[int]]:
        return time.monotonic(), [supervisor.steps for supervisor in self._supervisors]


def _state(supervisor: Supervisor) -> str:
    if supervisor.failures.unfit:
        return "failing"
    return "leased" if supervisor.leased else "idle" if supervisor.idle else "starting"
