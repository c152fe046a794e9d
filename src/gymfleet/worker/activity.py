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
from gymfleet.spec.reports import SimulatorReport, WorkerReport
from gymfleet.worker.supervisor import Supervisor

_WINDOW_SECONDS = 10
_STATES = ("leased", "idle", "starting", "failing")


class Activity:
    """Counts each simulator's steps over the last few seconds."""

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
                failed_in_a_row=supervisor.failures.failed_in_a_row,
                has_finished=supervisor.failures.has_finished,
            )
            for supervisor, earlier, steps in zip(self._supervisors, before, after, strict=True)
        ]

    def _sample(self) -> tuple[float, list[int]]:
        return time.monotonic(), [supervisor.steps for supervisor in self._supervisors]


def _state(supervisor: Supervisor) -> str:
    if supervisor.failures.unfit:
        return "failing"
    if supervisor.leased:
        return "leased"
    return "idle" if supervisor.idle else "starting"


def exposition(supervisors: Sequence[Supervisor], report: WorkerReport) -> str:
    """The metrics as Prometheus text. The scraper adds the pod and the job."""
    step_seconds = sum(supervisor.step_seconds for supervisor in supervisors)
    return generate_latest(_Worker(report, step_seconds)).decode()


class _Worker(Collector):
    def __init__(self, report: WorkerReport, step_seconds: float) -> None:
        self._report, self._step_seconds = report, step_seconds

    def collect(self) -> Iterator[Metric]:
        simulators = self._report.simulators
        steps = sum(simulator.steps for simulator in simulators)
        yield CounterMetricFamily("gymfleet_steps", "Steps of all envs.", steps)
        yield SummaryMetricFamily("gymfleet_step_seconds", "Time in envs' steps.", steps, self._step_seconds)
        yield CounterMetricFamily("gymfleet_episodes", "Episodes begun.", sum(s.episodes for s in simulators))
        recycled = sum(simulator.recycled for simulator in simulators)
        yield CounterMetricFamily("gymfleet_recycled", "Simulators replaced without a fault.", recycled)
        size = sum(simulator.memory_bytes for simulator in simulators)
        yield GaugeMetricFamily("gymfleet_simulator_memory_bytes", "Resident memory of all simulators.", size)
        faults = CounterMetricFamily("gymfleet_faults", "Faults of simulators.", labels=["kind"])
        for kind in get_args(Kind):
            faults.add_metric([kind], self._report.faults.counts.get(kind, 0))
        yield faults
        states = GaugeMetricFamily("gymfleet_simulators", "Simulators by what they do.", labels=["state"])
        for state in _STATES:
            states.add_metric([state], sum(simulator.state == state for simulator in simulators))
        yield states
