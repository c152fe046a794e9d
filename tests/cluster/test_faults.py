"""One standing fleet with a display, whose simulators fail in real pods."""

import json
import os
import sys

import pytest

from gymfleet import Fault, episode_seed
from gymfleet_operator.objects import Pod
from tests.cluster.namespace import Namespace
from tests.support.jobs import job_body, unruly
from tests.support.paths import GYMFLEET
from tests.support.waiting import wait_for

# The leak is in a reset, since on a busy machine it would race with the short timeout of a step.
BAD = {1: ("step", "segfault"), 3: ("step", "hang_in_c"), 5: ("reset", "leak_without_end")}
SAMPLE = """
import json, sys, gymfleet
with gymfleet.connect("job", namespace=sys.argv[1]) as fleet, fleet.sampler() as sampler:
    print(json.dumps([e.fault and e.fault.model_dump() for e in sampler.episodes(8)]))
"""


@pytest.fixture(scope="module")
def fleet(cluster):
    plan = {f"{call} {episode_seed(0, index)}": how for index, (call, how) in BAD.items()}
    with Namespace(cluster, "test-faults") as namespace:
        job = job_body(
            env=unruly(plan) | {"imports": ["licence"]},
            source=namespace.add_samples(),
            simulatorsPerReplica=2,
            rendering={"mode": "xvfb"},
            health={"stepTimeoutSeconds": 6, "probePeriodSeconds": 1, "maxFailedEpisodes": len(BAD)},
            resources={"limits": {"memory": "900Mi"}},
        )
        namespace.apply(job)
        namespace.wait_until_ready("job", 1)
        yield namespace


def only_worker(fleet):
    [(name, body)] = fleet.pods("worker").items()
    return name, Pod(body)


def wait_for_faults(fleet, holds):
    return fleet.wait_for_status("job", lambda s: "faults" in s and holds(s["faults"]["counts"]), timeout=45)


def test_a_crash_a_hang_and_a_leak_cost_their_episodes_and_not_the_pod(fleet):
    worker, _ = only_worker(fleet)
    output = fleet.cluster.run(sys.executable, "-c", SAMPLE, fleet.name).stdout
    faults = {i: Fault(**fault) for i, fault in enumerate(json.loads(output.splitlines()[-1])) if fault}
    assert faults.keys() == BAD.keys()
    assert (faults[1].signal, faults[1].worker) == ("SIGSEGV", worker)
    assert (faults[3].kind, "hang_in_c" in faults[3].stack) == ("hang", True)
    assert "of the worker's 900 MiB was in use" in faults[5].message

    status = wait_for_faults(fleet, lambda counts: counts == {"crash": 6, "hang": 3})
    assert {fault.id for fault in faults.values()} <= {brief["id"] for brief in status["faults"]["latest"]}
    metrics = fleet.scrape(worker, 8470)
    assert [metrics[f"gymfleet_faults_total {kind}"] for kind in ("crash", "hang", "lost")] == [6, 3, 0]
    assert metrics["gymfleet_steps_total"] == metrics["gymfleet_step_seconds_count"] >= 5 * 6
    assert 0 < metrics["gymfleet_step_seconds_sum"] < 6
    assert sum(value for name, value in metrics.items() if name.startswith("gymfleet_simulators ")) == 2
    # As anyone in the cluster would ask. The operator and `gymfleet status` bring the pod's key.
    port = f"/api/v1/namespaces/{fleet.name}/pods/{worker}:8470/proxy"
    assert fleet.cluster.api.read(f"{port}/faults/{faults[1].id}")[0] == 403
    assert json.loads(fleet.cluster.read(f"{port}/status")).keys() == {
        "ready",
        "reason",
        "simulators",
        "faults",
    }
    assert "latest" not in fleet.cluster.read(f"{port}/status")
    assert f"{faults[5].id}.json" in fleet.get("configmap", "job-faults")["data"]
    log = fleet.kubectl("logs", worker)
    assert f"fault {faults[1].id}, crash in simulator" in log
    assert "in segfault" in log
    assert any(kind == "Warning" and f"hang in {worker}" in text for kind, _, text in fleet.events())
    name, pod = only_worker(fleet)
    assert (name, pod.ready, pod.main_status["restartCount"]) == (worker, True, 0)


def test_simulators_are_rebuilt_when_the_display_is_killed(fleet):
    def simulators():
        return json.loads(fleet.gymfleet("status", "job", "--json").stdout)["simulators"]

    worker, _ = only_worker(fleet)
    fleet.kill(worker, "display", "Xvfb")
    wait_for_faults(fleet, lambda counts: counts.get("lost", 0) >= 2)
    wait_for(lambda: [each["state"] for each in simulators()] == ["idle", "idle"], "new simulators")
    name, pod = only_worker(fleet)
    assert (name, pod.main_status["restartCount"], pod.containers[0]["restartCount"]) == (worker, 0, 1)


@pytest.mark.long
def test_a_pod_that_cannot_keep_a_simulator_alive_is_replaced_and_its_reports_outlive_it(fleet, tmp_path):
    worker, _ = only_worker(fleet)
    fleet.kubectl("exec", worker, "--", "touch", "/tmp/broken")
    fleet.kill(worker, "worker", "gymfleet.simulator")
    fleet.kubectl("wait", "--for=delete", f"pod/{worker}", "--timeout=120s")
    assert ("Normal", "Deleted", f"Deleted Pod {worker}: it cannot keep a simulator alive") in fleet.events()
    fleet.wait_until_ready("job", 1)

    plugin = ("env", f"PATH={GYMFLEET.parent}{os.pathsep}{fleet.cluster.env['PATH']}", "kubectl", "gymfleet")
    shown = fleet.cluster.run(*plugin, "status", "job", "-n", fleet.name, f"--save={tmp_path}").stdout
    assert shown.count(only_worker(fleet)[0]) == 2
    assert f"{worker}  building the env raised OSError: this pod has lost its licence" in shown
    report = Fault.read(shown.rpartition("gymfleet replay ")[2].strip())
    assert (report.worker, "licence.py" in report.traceback) == (worker, True)
    assert (tmp_path / "source/licence.py").exists()
