"""A worker's Prometheus metrics. The scraper adds the pod and the job."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import get_args

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from gymfleet.agent.supervisor import Supervisor
from gymfleet.spec.faults import Kind
from gymfleet.spec.reports import WorkerReport

_STATES = ("leased", "idle", "starting", "failing")


def exposition(supervisors: Sequence[Supervisor], report: WorkerReport) -> str:
    registry = CollectorRegistry()
    registry.register(_Worker(report, sum(supervisor.step_seconds for supervisor in supervisors)))
    return generate_latest(registry).decode()


class _Worker(Collector):
    def __init__(self, report: WorkerReport, step_seconds: float) -> None:
        self._report, self._step_seconds = report, step_seconds

    def collect(self) -> Iterator[Metric]:
        simulators = self._report.simulators
        steps = sum(simulator.steps for simulator in simulators)
        yield CounterMetricFamily("gymfleet_steps", "Steps of all envs.", steps)
        yield SummaryMetricFamily("gymfleet_step_seconds", "Time in envs' steps.", steps, self._step_seconds)
        yield CounterMetricFamily("gymfleet_episodes", "Episodes begun.", sum(s.episodes for s in simulators))
        yield CounterMetricFamily(
            "gymfleet_recycled", "Simulators replaced without a fault.", sum(s.recycled for s in simulators)
        )
        yield GaugeMetricFamily(
            "gymfleet_simulator_memory_bytes",
            "Resident memory of all simulators.",
            sum(simulator.memory_bytes for simulator in simulators),
        )
        faults = CounterMetricFamily("gymfleet_faults", "Faults of simulators.", labels=["kind"])
        for kind in get_args(Kind):
            faults.add_metric([kind], self._report.faults.counts.get(kind, 0))
        yield faults
        states = GaugeMetricFamily("gymfleet_simulators", "Simulators by what they do.", labels=["state"])
        counts = Counter(simulator.state for simulator in simulators)
        for state in _STATES:
            states.add_metric([state], counts[state])
        yield states
