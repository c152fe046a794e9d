"""Jobs across two nodes, one of which dies, is cut off or is drained."""

import time

import pytest

from gymfleet_operator.objects import Pod
from tests.cluster.harness.cluster import needs_own_cluster
from tests.cluster.harness.layout import FIRST, SECOND
from tests.cluster.harness.second_node import SPREAD, on, second_node
from tests.support.episodes import assert_dataset_walks_home
from tests.support.jobs import job_body
from tests.support.s3 import BUCKET, KEYS
from tests.support.waiting import wait_for

pytestmark = [needs_own_cluster, pytest.mark.timeout(900)]
# At the policy's slow pace, more than a test has time for.
EPISODES = 1500


@pytest.fixture
def node(namespace):
    with second_node(namespace.cluster) as node:
        yield node


def nodes_of(namespace, role):
    return sorted(Pod(body).node for body in namespace.pods(role).values() if Pod(body).ready)


def add_bucket(namespace, server):
    """Returns the `output` of a job that writes there."""
    namespace.create("Secret", "keys", stringData=KEYS)
    return {"url": f"s3://{BUCKET}/walk", "secretName": "keys", "endpoint": server.endpoint}


def start_collect(namespace, output, head, driver):
    """With a worker on each node."""
    collect = {"episodes": EPISODES, "policy": "sample_policies:home_slowly", **on(driver)}
    spec = {"replicas": 2, "collect": collect, "output": output, "ray": {"head": on(head)}, "backoffLimit": 0}
    namespace.apply(
        job_body(env={"factory": "sample_envs:Walk"}, source=namespace.add_samples(), **spec, **SPREAD)
    )
    namespace.wait_until_ready("job", 2)
    places = [nodes_of(namespace, role) for role in ("worker", "head", "driver")]
    assert places == [[SECOND.name, FIRST.name], [head.name], [driver.name]]
    await_progress(namespace)


def await_progress(namespace):
    before = namespace.get("rj", "job")["status"]["collect"]["episodes"]
    namespace.wait_for_status("job", lambda status: status["collect"]["episodes"] > before + 10)


def await_two_workers_on_the_first_node(namespace):
    wait_for(lambda: nodes_of(namespace, "worker") == [FIRST.name] * 2, namespace.evidence, 300, period=0.5)


def assert_it_ends_as_if_undisturbed(namespace, folder):
    await_progress(namespace)
    for name in namespace.pods("worker"):
        namespace.kubectl("exec", name, "--", "touch", "/tmp/go")
    assert namespace.wait_until_ended("job", "Succeeded")["collect"]["failedEpisodes"] == 0
    assert_dataset_walks_home(namespace.fetch("job", folder), EPISODES)


def test_a_collect_into_a_bucket_outlives_the_node_of_its_only_worker(namespace, node, server, tmp_path):
    output = add_bucket(namespace, server)
    collect = {"episodes": 40, "policy": "sample_policies:home_until_held", **on(FIRST)}
    spec = {"collect": collect, "output": output, "ray": {"head": on(FIRST)}, **on(SECOND)}
    namespace.apply(
        job_body(env={"factory": "sample_envs:Walk"}, source=namespace.add_samples(), backoffLimit=0, **spec)
    )
    namespace.wait_for_status("job", lambda status: status["collect"]["episodes"] > 0)
    # A worker may play before its probe has made it ready.
    wait_for(lambda: nodes_of(namespace, "worker") == [SECOND.name], namespace.evidence)
    node.kill()
    wait_for(lambda: nodes_of(namespace, "worker") == [FIRST.name], namespace.evidence, 300, period=0.5)
    namespace.kubectl("exec", *namespace.pods("worker"), "--", "touch", "/tmp/go")
    assert namespace.wait_until_ended("job", "Succeeded")["collect"]["failedEpisodes"] == 0
    assert_dataset_walks_home(namespace.fetch("job", tmp_path / "fetched"), 40)


@pytest.mark.long
def test_a_node_dies_during_a_collect_and_its_worker_is_replaced_before_kubernetes_notices(
    namespace, node, tmp_path
):
    namespace.add_claim("data", mode="ReadWriteMany")
    start_collect(namespace, {"claimName": "data"}, head=FIRST, driver=FIRST)
    node.kill()
    killed = time.monotonic()
    await_two_workers_on_the_first_node(namespace)
    print(f"its successor was ready after {time.monotonic() - killed:.0f} s")
    # Kubernetes' own verdict on the node takes 50 s, so this shows that the operator did not wait for it.
    assert any("it answers neither Ray nor the operator" in message for *_, message in namespace.events())
    assert_it_ends_as_if_undisturbed(namespace, tmp_path)


@pytest.mark.long
def test_the_node_of_the_head_and_the_driver_is_cut_off_and_comes_back(namespace, node, server, tmp_path):
    start_collect(namespace, add_bucket(namespace, server), head=SECOND, driver=SECOND)
    # That node has a whole job, which goes on making episodes and waits for the bucket.
    with node.cut_off():
        wait_for(lambda: nodes_of(namespace, "driver") == [FIRST.name], namespace.evidence, 300, period=1)
        namespace.driver_that_said("resuming after")
        await_two_workers_on_the_first_node(namespace)
        await_progress(namespace)
    namespace.kubectl("wait", "--for=condition=Ready", f"node/{SECOND.name}", "--timeout=180s")
    assert_it_ends_as_if_undisturbed(namespace, tmp_path / "fetched")


@pytest.mark.long
def test_draining_the_heads_node_and_then_the_drivers_loses_no_job(namespace, node, tmp_path):
    def drain(name):
        only_this_job = "--pod-selector=gymfleet.dev/job=job"
        namespace.cluster.kubectl("drain", name, "--delete-emptydir-data", only_this_job, "--timeout=300s")
        namespace.wait_until_ready("job", 2)
        namespace.cluster.kubectl("uncordon", name)
        await_progress(namespace)

    namespace.add_claim("data")
    start_collect(namespace, {"claimName": "data"}, head=SECOND, driver=FIRST)
    drain(SECOND.name)
    assert nodes_of(namespace, "driver") == [FIRST.name]
    drain(FIRST.name)
    assert_it_ends_as_if_undisturbed(namespace, tmp_path)


@pytest.mark.long
def test_a_client_samples_steps_and_shares_a_policy_across_both_and_outlives_the_heads_node(namespace, node):
    env = {"factory": "sample_envs:Walk", "kwargs": {"step_seconds": 0.02}}
    spec = {"replicas": 2, "simulatorsPerReplica": 3, "shared": on(SECOND), "ray": {"head": on(SECOND)}}
    namespace.apply(
        job_body(
            env=env, source=namespace.add_samples(), **spec, **SPREAD, resources={"requests": {"cpu": "100m"}}
        )
    )
    namespace.wait_until_ready("job", 2)
    assert (nodes_of(namespace, "worker"), nodes_of(namespace, "head")) == (
        [SECOND.name, FIRST.name],
        [SECOND.name],
    )
    with namespace.lasting_client("3") as until:
        until(lambda seen: seen["ends"] > 5)
        assert [
            namespace.scrape(name, 8470)["gymfleet_simulators leased"] for name in namespace.pods("worker")
        ] == [3, 3]
        node.kill()
        before = until(lambda seen: seen["cut"] and seen["lost"])
        until(lambda seen: seen["ends"] > before["ends"] + 10 and seen["episodes"] > before["episodes"] + 100)
