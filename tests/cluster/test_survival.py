"""Jobs and clients that lose a worker, their head or the operator."""

import sys

import pytest

from gymfleet_operator.objects import Pod
from tests.cluster.harness.cluster import needs_own_cluster
from tests.cluster.namespace import Namespace
from tests.support.episodes import assert_dataset_walks_home
from tests.support.jobs import job_body
from tests.support.waiting import wait_for

# At the policy's slow pace, more than the test has time for.
EPISODES = 1200
TRAINER = (
    "import time, gymfleet; fleet = gymfleet.connect(); print('connected', flush=True); time.sleep(3600)"
)
OWN_CONNECTION = """
import sys, ray, gymfleet
from gymfleet.client.kube.ray_head import reach_head
from gymfleet.raycompat.connection import ray_session

with reach_head(sys.argv[1], "job", None, 300) as (address, token), ray_session(address, token):
    fleet = gymfleet.connect()
    print("connected", flush=True)
    try:
        fleet.description
    except gymfleet.RayUnreachable as error:
        print("refused:", error, flush=True)
"""


@needs_own_cluster
@pytest.mark.long
def test_a_lost_worker_a_partition_a_killed_head_and_a_killed_operator_change_no_episode(namespace, tmp_path):
    def await_progress(lost=0):
        def episodes(status):
            return status.get("collect", {}).get("episodes", 0)

        status = namespace.wait_for_status(
            "job", lambda s: s.get("faults", {}).get("counts", {}).get("lost", 0) >= lost
        )
        namespace.wait_for_status("job", lambda later: episodes(later) > episodes(status) + 3)

    def await_two_at_work():
        def leased():
            workers = [name for name, body in namespace.pods("worker").items() if Pod(body).ready]
            return sum(namespace.scrape(name, 8470)["gymfleet_simulators leased"] for name in workers)

        wait_for(lambda: leased() == 2, namespace.evidence, 300, period=1)

    cluster = namespace.cluster
    namespace.add_claim("data")
    namespace.apply(
        job_body(
            env={"factory": "sample_envs:Walk"},
            source=namespace.add_samples(),
            replicas=2,
            collect={"episodes": EPISODES, "policy": "sample_policies:home_slowly"},
            output={"claimName": "data"},
            backoffLimit=0,
        )
    )
    await_two_at_work()
    await_progress()

    deleted, parted = namespace.pods("worker").values()
    # A forced deletion still sends SIGTERM. Without an address, as on a lost node, it cannot drain.
    addresses = [pod["status"]["podIP"] for pod in (deleted, parted)]
    with cluster.dropping(
        "forward", *(f"ip {end} {address}" for address in addresses for end in ("saddr", "daddr"))
    ):
        namespace.kubectl("delete", "pod", deleted["metadata"]["name"], "--force", "--grace-period=0")
        await_progress(lost=2)

    [operator] = Namespace(cluster, "gymfleet-system").get("pods")["items"]
    [head] = namespace.pods("head").values()
    [driver] = namespace.pods("driver")
    cluster.kill_container(operator)
    cluster.kill_container(head)
    assert namespace.driver_that_said("resuming after") != driver
    await_two_at_work()
    for name in namespace.pods("worker"):
        namespace.kubectl("exec", name, "--", "touch", "/tmp/go")

    assert namespace.wait_until_ended("job", "Succeeded")["collect"]["failedEpisodes"] == 0
    assert_dataset_walks_home(namespace.fetch("job", tmp_path), EPISODES)


def asking_often(container):
    """A Ray node asks only once a minute whether its head still knows it. The `long` tests wait that out."""
    variable = {"name": "RAY_raylet_liveness_self_check_interval_ms", "value": "2000"}
    return {"podTemplate": {"spec": {"containers": [{"name": container, "env": [variable]}]}}}


def test_a_sampler_and_an_env_outlive_their_head_and_a_driver_starts_again(namespace):
    def connected_drivers():
        return {pod for pod in namespace.pods("driver") if "connected\n" in namespace.log_of(pod)}

    env = {"factory": "sample_envs:Walk", "kwargs": {"step_seconds": 0.02}}
    driver = {"command": ["python", "-c", TRAINER], **asking_often("driver")}
    spec = {"simulatorsPerReplica": 2, "driver": driver, "summaryOnly": True, **asking_often("worker")}
    namespace.apply(job_body(env=env, source=namespace.add_samples(), **spec))
    with namespace.lasting_client() as until:
        until(lambda seen: seen["ends"])
        first = wait_for(connected_drivers, namespace.evidence, 300, period=0.5)
        namespace.kubectl("delete", "pod", *namespace.pods("head"))
        before = until(lambda seen: seen["cut"] and seen["lost"])
        # More than can have been waiting in the client.
        until(lambda seen: seen["ends"] > before["ends"] + 3 and seen["episodes"] > before["episodes"] + 40)
    wait_for(lambda: connected_drivers() - first, namespace.evidence, 300, period=0.5)


@pytest.mark.long
def test_on_the_users_own_connection_a_lost_head_is_an_error_that_says_so(namespace):
    namespace.apply(job_body(replicas=0))
    with namespace.cluster.started(sys.executable, "-c", OWN_CONNECTION, namespace.name) as (client, said):
        wait_for(lambda: "connected" in said(), said, 300)
        namespace.kubectl("delete", "pod", *namespace.pods("head"))
        wait_for(lambda: client.poll() is not None, said, 300)
        assert "refused: the Ray head of job has gone" in said()


@pytest.mark.long
@needs_own_cluster
def test_a_worker_that_fails_every_episode_and_one_that_is_cut_off_from_the_head_are_replaced(
    namespace, tmp_path
):
    def await_replacement(pod, why):
        event = ("Normal", "Deleted", f"Deleted Pod {pod}: {why}")
        wait_for(lambda: event in namespace.events(), namespace.evidence, 300, period=2)
        wait_for(
            lambda: sum(Pod(it).ready for it in namespace.pods("worker").values()) == 2,
            namespace.evidence,
            300,
            1,
        )

    namespace.apply(
        job_body(
            env={"factory": "sample_envs:BrokenWorker"},
            source=namespace.add_samples(),
            replicas=2,
            collect={"episodes": EPISODES, "policy": "sample_policies:home_slowly"},
            summaryOnly=True,
            health={"maxFailedEpisodes": 0},
        )
    )
    namespace.wait_until_ready("job", 2)
    (broken, _), (parted, body) = namespace.pods("worker").items()
    namespace.kubectl("exec", broken, "--", "touch", "/tmp/broken")
    await_replacement(broken, "its episodes fail, and other workers' do not")

    [head] = namespace.pods("head").values()
    ends = body["status"]["podIP"], head["status"]["podIP"]
    with namespace.cluster.dropping(
        "forward", *(f"ip saddr {a} ip daddr {b}" for a, b in (ends, ends[::-1]))
    ):
        await_replacement(parted, "it cannot reach the head")
    for name in namespace.pods("worker"):
        namespace.kubectl("exec", name, "--", "touch", "/tmp/go")
    assert namespace.wait_until_ended("job", "Succeeded")["collect"]["failedEpisodes"] == 0
