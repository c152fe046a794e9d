import pytest
from prometheus_client.parser import text_string_to_metric_families

from gymfleet.leasing.lease import SimulatorGone
from gymfleet.wire.lease_messages import Reset, Step
from gymfleet.worker.activity import Activity
from gymfleet.worker.status_server import FaultLog
from tests.local.supervised import supervised


def scrape(activity):
    families = text_string_to_metric_families(activity.metrics())
    return {" ".join([s.name, *s.labels.values()]): s.value for family in families for s in family.samples}


def test_metrics_count_what_a_simulator_did_even_after_it_is_replaced():
    with supervised(env={"id": "CartPole-v1"}) as worker:
        fault_log = FaultLog()
        activity = Activity([worker.supervisor], fault_log)
        simulator = worker.lease()
        before = scrape(activity)
        assert (before["gymfleet_simulators leased"], before["gymfleet_simulators idle"]) == (1, 0)
        simulator.run(Reset([0], [1]))
        for _ in range(3):
            simulator.run(Step([0], [0]))
        worker.supervisor.process.child.stop()
        with pytest.raises(SimulatorGone):
            simulator.run(Step([0], [0]))
        fault_log.add(worker.next_fault())
        worker.lease()
        after = scrape(activity)
    assert after["gymfleet_steps_total"] - before["gymfleet_steps_total"] == 3
    assert after["gymfleet_episodes_total"] - before["gymfleet_episodes_total"] == 1
    assert 0 < after["gymfleet_step_seconds_sum"] - before["gymfleet_step_seconds_sum"] < 10
    assert (after["gymfleet_faults_total crash"], after["gymfleet_faults_total hang"]) == (1, 0)
