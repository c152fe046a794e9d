"""A shared policy and a server, each in pods of its own."""

import json
import sys

import pytest

from tests.cluster.namespace import condition
from tests.support.episodes import open_dataset
from tests.support.jobs import job_body
from tests.support.planned import assert_as_planned
from tests.support.waiting import wait_for

EPISODES = 100
KEY = "sk-0123456789"
WALK = {"factory": "sample_envs:Walk"}


def start(namespace, **collect):
    namespace.add_claim("data")
    collect = {"episodes": EPISODES, "chunk": 2} | collect
    source, output = namespace.add_samples(), {"claimName": "data"}
    namespace.apply(job_body(env=WALK, source=source, envsPerSimulator=2, collect=collect, output=output))


def touch(namespace, role, path):
    def running():
        pods = namespace.pods(role).items()
        return [name for name, pod in pods if pod["status"]["phase"] == "Running"]

    [pod] = wait_for(running, namespace.evidence, period=0.5)
    namespace.kubectl("exec", pod, "--", "touch", path)


def delete_in_the_middle(namespace, role):
    status = namespace.wait_for_status("job", lambda it: it.get("collect", {}).get("episodes", 0) > 1)
    assert status["collect"]["episodes"] < EPISODES
    namespace.kubectl("delete", "pod", *namespace.pods(role), "--wait=false")


def assert_ends_as_a_plain_loop(namespace, tmp_path):
    status = namespace.wait_until_ended("job", "Succeeded")
    assert (status.get("faults"), status["collect"]["faults"], status["collect"]["retries"]) == (None, {}, 0)
    assert_as_planned(open_dataset(namespace.fetch("job", tmp_path / "out")), EPISODES, chunk=2)
    return status


def test_a_job_waits_for_its_shared_policy_to_load_and_outlives_that_pod(namespace, tmp_path):
    start(namespace, policy="model_policies:held", policyKwargs={}, shared={})
    namespace.wait_for_reason("job", "WaitingForPolicy", "the shared policy is loading")
    touch(namespace, "policy", "/tmp/load")
    delete_in_the_middle(namespace, "policy")
    for path in ("/tmp/go", "/tmp/load"):
        touch(namespace, "policy", path)
    assert assert_ends_as_a_plain_loop(namespace, tmp_path)["collect"]["time"]["meanBatchSize"] > 1
    assert "in the policy" in namespace.gymfleet("status", "job").stdout
    wait_for(lambda: not namespace.pods("policy"), "the policy's pod to go")


@pytest.mark.long
@pytest.mark.parametrize("protocol", ["openpi", "gr00t"])
def test_a_job_outlives_the_pod_of_its_server_and_never_shows_the_key(namespace, tmp_path, protocol):
    namespace.create("Secret", "key", stringData={"api_key": KEY})
    listening = {"name": "server", "env": [{"name": "SERVER_HOST", "value": "0.0.0.0"}]}
    server = {
        "protocol": protocol,
        "command": ["python", "policy_servers.py", protocol, "slow", "/tmp/go"],
        "adapter": "model_policies:adapter",
        "keySecret": "key",
        "port": 5555,
        "podTemplate": {"spec": {"containers": [listening], "terminationGracePeriodSeconds": 1}},
    }
    start(namespace, server=server)
    delete_in_the_middle(namespace, "server")
    touch(namespace, "server", "/tmp/go")
    assert_ends_as_a_plain_loop(namespace, tmp_path)
    files = b"".join(path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file())
    assert KEY.encode() not in files
    assert KEY not in namespace.evidence() + json.dumps(namespace.get("pods"))


@pytest.mark.long
def test_a_shared_policy_that_outgrows_its_pod_fails_the_job_and_no_episode(namespace):
    shared = {"resources": {"limits": {"memory": "700Mi"}}}
    start(namespace, policy="model_policies:growing", shared=shared)
    status = namespace.wait_until_ended("job", "Failed")
    assert "raise shared.resources.limits.memory" in condition(status, "Failed")["message"]
    assert not status.get("faults")


_SAMPLE = """
import socket, sys, gymfleet
def policy(observations):
    return gymfleet.PolicyOutput(observations * 0, {"pod": [socket.gethostname()] * len(observations)})
with gymfleet.connect("job", namespace=sys.argv[1]) as fleet, fleet.sampler(policy, shared=True) as sampler:
    print("answered by", *{pod for episode in sampler.episodes(5) for pod in episode.extras["pod"]})
"""


@pytest.mark.long
@pytest.mark.parametrize(("spec", "role"), [({"shared": {}}, "policy"), ({}, "worker")])
def test_a_sampler_shares_its_policy_in_the_jobs_pods_for_that_or_else_on_a_worker(namespace, spec, role):
    namespace.apply(job_body(env=WALK, source=namespace.add_samples(), **spec))
    namespace.wait_until_ready("job", 1)
    said = namespace.cluster.run(sys.executable, "-c", _SAMPLE, namespace.name).stdout
    assert f"answered by {next(iter(namespace.pods(role)))}\n" in said
