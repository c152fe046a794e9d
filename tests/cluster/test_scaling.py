"""Fleets that grow, shrink and roll under their clients."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cluster.harness.cluster import image_names, needs_own_cluster
from tests.cluster.namespace import condition
from tests.support.jobs import job_body
from tests.support.waiting import wait_for

DEMAND = """
import sys, gymfleet
with gymfleet.connect("job", namespace=sys.argv[1]) as fleet:
    envs = fleet.vector_env(3)
    envs.reset(seed=0)
    print(envs.step([0, 1, 0])[1].tolist())
    try:
        fleet.vector_env(2, wait_timeout=10)
    except gymfleet.FleetTimeout:
        pass
"""


def test_from_zero_to_three_workers_and_back_by_demand_alone(namespace):
    namespace.apply(job_body(replicas=0, autoscaling={"maxReplicas": 3, "idleSeconds": 10}))
    namespace.wait_until_ready("job", 0)
    assert "[1.0, 1.0, 1.0]" in namespace.cluster.run(sys.executable, "-c", DEMAND, namespace.name).stdout
    assert namespace.wait_until_ready("job", 0)["observedGeneration"] == 1
    namespace.wait_for_status("job", lambda status: condition(status, "ScalingLimited")["status"] == "False")
    events = namespace.events()
    assert sum(message.count("job-worker-") for _, reason, message in events if reason == "Created") == 3
    assert (
        "Warning",
        "AtMaxReplicas",
        "requests wait for 5 workers; raise autoscaling.maxReplicas from 3",
    ) in events


@pytest.mark.long
def test_a_client_hears_why_no_worker_comes_also_on_another_jobs_head(namespace):
    def complaint(job, seconds):
        script = f"import gymfleet; fleet = gymfleet.connect({job!r}, namespace={namespace.name!r})"
        script += f"; fleet.vector_env(1, wait_timeout={seconds})"
        return namespace.cluster.run(sys.executable, "-c", script, check=False).stderr

    elastic = {"replicas": 0, "autoscaling": {"maxReplicas": 1}}
    guest = {"address": f"job-head.{namespace.name}.svc:6379", "tokenSecret": "job-ray-token"}
    namespace.apply(job_body(env={"id": "CartPol-v1"}, **elastic))
    namespace.wait_until_ready("job", 0)
    namespace.apply(job_body("guest", ray=guest, resources={"requests": {"cpu": 10_000}}, **elastic))
    assert re.search("FleetTimeout: .*/guest has no ready worker: .*Insufficient cpu", complaint("guest", 20))
    assert re.search("RayUnreachable: .*job has ended .*did you mean CartPole-v1", complaint("job", 200))


@needs_own_cluster
@pytest.mark.long
def test_evictions_a_scale_down_and_a_new_image_cut_no_episode_short(namespace, tmp_path):
    def seen():
        assert client.poll() is None, output.read_text()[-3000:]
        lines = [line for line in output.read_text().split("\n")[:-1] if line.startswith('{"in_order"')]
        return json.loads(lines[-1]) if lines else {"ends": 0}

    def settle(count):
        """Until the workers that were told to stop have gone, and the client has gone on after that."""
        namespace.wait_until_ready("job", count)
        wait_for(lambda: len(namespace.get("pods")["items"]) == 1 + count, namespace.evidence, period=0.5)
        ends = seen()["ends"]
        wait_for(lambda: seen()["ends"] > ends + 4, seen, period=0.5)

    cluster, output = namespace.cluster, tmp_path / "client.log"
    env = {"factory": "sample_envs:Walk", "kwargs": {"step_seconds": 0.02}}
    # Longer than any wait here, so a worker that goes has gone because it was free.
    sizes = {"replicas": 2, "simulatorsPerReplica": 2, "envsPerSimulator": 2, "drainSeconds": 600}
    namespace.apply(job_body(env=env, source=namespace.add_samples(), **sizes))
    namespace.wait_until_ready("job", 2)
    command = [*cluster.prefix, sys.executable, Path(__file__).with_name("steady_client.py"), namespace.name]
    with (
        output.open("w") as log,
        subprocess.Popen(command, env=cluster.env, stdout=log, stderr=log) as client,
    ):
        try:
            settle(2)
            namespace.kubectl("scale", "rj/job", "--replicas=1")
            settle(1)
            namespace.kubectl("scale", "rj/job", "--replicas=2")
            [busy] = set(seen()["workers"])
            namespace.wait_until_ready("job", 2)
            [spare] = namespace.pods("worker").keys() - {busy}
            wait_for(lambda: not namespace.evict(busy), "the budget to allow one eviction")
            assert "disruption budget" in namespace.evict(spare)
            namespace.kubectl("scale", "rj/job", "--replicas=1")
            settle(1)
            assert (set(seen()["workers"]), set(namespace.pods("worker"))) == ({spare}, {spare})

            heads = namespace.pods("head").keys()
            namespace.patch("job", image="localhost/absent:1")
            assert "the update has halted" in namespace.wait_for_reason("job", "ImagePullFailed")
            assert spare in namespace.pods("worker")
            cluster.ctr("images", "tag", "--force", image_names()["worker"], "localhost/gymfleet-next:1")
            namespace.patch("job", image="localhost/gymfleet-next:1")
            settle(1)
            [(name, pod)] = namespace.pods("worker").items()
            assert pod["spec"]["containers"][0]["image"] == "localhost/gymfleet-next:1"
            assert namespace.pods("head").keys() == heads
            assert seen() | {"ends": 0} == {
                "in_order": True,
                "ends": 0,
                "cut": 0,
                "retries": 0,
                "faults": {},
                "workers": [name] * 2,
            }
        finally:
            client.terminate()
