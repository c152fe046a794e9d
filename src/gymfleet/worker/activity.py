"""What each simulator is doing and how fast, for `gymfleet status` and for Prometheus."""

import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from gymfleet.spec.faults import Kind
from gymfleet.spec.reports import SimulatorReport
from gymfleet.wire import progress
from gymfleet.worker.status_server import FaultLog
from gymfleet.worker.supervisor import Supervisor

_WINDOW_SECONDS = 10
_STATES = ("leased", "idle", "starting", "failing")


class Activity(Collector):
    """Reports on a worker's simulators, with their rates over the last few seconds."""

    def __init__(self, supervisors: Sequence[Supervisor], fault_log: FaultLog) -> None:
        self._supervisors = supervisors
        self._fault_log = fault_log
        self._samples = deque([self._sample()], maxlen=_WINDOW_SECONDS)

    def run(self, stopping: threading.Event) -> None:
        while not stopping.wait(1):
            self._samples.append(self._sample())

    def reports(self) -> list[SimulatorReport]:
        (then, before), (now, after) = self._samples[0], self._sample()
        return [
            SimulatorReport(
                state=supervisor.state,
                memory_bytes=process.memory if (process := supervisor.process) else 0,
                episodes=supervisor.total(progress.EPISODES),
                steps=steps,
                steps_per_second=round(max(0, steps - earlier) / (now - then), 1),
                faults=supervisor.faults,
                recycled=supervisor.recycled,
                failed_in_a_row=supervisor.failures.failed_in_a_row,
                has_finished=supervisor.failures.has_finished,
            )
            for supervisor, earlier, steps in zip(self._supervisors, before, after, strict=True)
        ]

    def metrics(self) -> str:
        """The metrics as Prometheus text. The scraper adds the pod and the job."""
        return generate_latest(self).decode()

    def collect(self) -> Iterator[Metric]:
        simulators = self.reports()
        steps = sum(simulator.steps for simulator in simulators)
        seconds = sum(supervisor.total(progress.STEP_NANOSECONDS) for supervisor in self._supervisors) / 1e9
        yield CounterMetricFamily("gymfleet_steps", "Steps of all envs.", steps)
        yield SummaryMetricFamily("gymfleet_step_seconds", "Time in envs' steps.", steps, seconds)
        yield CounterMetricFamily("gymfleet_episodes", "Episodes begun.", sum(s.episodes for s in simulators))
        recycled = sum(simulator.recycled for simulator in simulators)
        yield CounterMetricFamily("gymfleet_recycled", "Simulators replaced without a fault.", recycled)
        size = sum(simulator.memory_bytes for simulator in simulators)
        yield GaugeMetricFamily("gymfleet_simulator_memory_bytes", "Resident memory of all simulators.", size)
        faults = CounterMetricFamily("gymfleet_faults", "Faults of simulators.", labels=["kind"])
        counts = self._fault_log.tally().counts
        for kind in get_args(Kind):
            faults.add_metric([kind], counts.get(kind, 0))
        yield faults
        states = GaugeMetricFamily("gymfleet_simulators", "Simulators by what they do.", labels=["state"])
        for state in _STATES:
            states.add_metric([state], sum(simulator.state == state for simulator in simulators))
        yield states

    def _sample(self) -> tuple[float, list[int]]:
        return time.monotonic(), [supervisor.total(progress.STEPS) for supervisor in self._supervisors]
