import json

import pytest

from gymfleet.spec.reports import DriverReport
from gymfleet.spec.status import EvaluationStatus, PolicyStatus
from gymfleet_operator.manifests.access import server_service
from gymfleet_operator.manifests.driver import driver_job
from gymfleet_operator.manifests.policy import policy_pod, server_pod
from gymfleet_operator.manifests.worker import worker_pod
from gymfleet_operator.objects import Pod
from gymfleet_operator.status.compute import status_of
from tests.support.jobs import make_job
from tests.unit.operator.observations import add_pod, observed, settled, steps

GPU = {"limits": {"nvidia.com/gpu": 1}}
SHARED = {"episodes": 1, "policy": "a:b", "shared": {"replicas": 2, "resources": GPU, "image": "model:1"}}
SERVER = {"protocol": "openpi", "command": ["serve", "$(HOME)"], "image": "pi:1", "keySecret": "key"}


def variables(container):
    return {variable["name"]: variable for variable in container["env"]}


def test_missing_pods_are_created_and_outdated_or_spare_ones_deleted():
    seen = settled(shared={"replicas": 2})
    assert steps(seen) == ["+policy", "+policy"]
    for name, ready in (("a", True), ("b", False), ("c", True)):
        add_pod(seen, "policy", name=name, ready=ready)
    assert steps(seen) == ["-b"]
    seen.job = make_job(shared={"replicas": 2, "resources": GPU})
    assert steps(seen) == ["-a", "-c", "-b", "+policy", "+policy"]
    seen.job = make_job()
    assert steps(seen)[:3] == ["-a", "-b", "-c"]


def test_only_a_server_with_a_command_gets_pods_and_a_service():
    assert steps(settled(collect={"episodes": 1, "server": SERVER})) == ["+server service", "+server"]
    assert steps(settled(collect={"episodes": 1, "server": {"protocol": "openpi", "url": "ws://a"}})) == []


def test_only_the_policys_pod_has_its_image_and_gpu():
    seen = observed(collect=SHARED, source={"configMap": "code"})
    policy, worker = policy_pod(seen.job, seen.pinned)["spec"], worker_pod(seen.job, seen.pinned)["spec"]
    main = policy["containers"][0]
    assert (main["image"], main["workingDir"]) == ("model:1", "/source")
    assert main["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert policy["tolerations"][0]["key"] == "nvidia.com/gpu"
    assert not any(word in json.dumps(worker) for word in ("nvidia", "model:1"))


@pytest.mark.parametrize(("protocol", "kind"), [("openpi", "httpGet"), ("gr00t", "tcpSocket")])
def test_a_server_without_http_is_probed_by_its_port(protocol, kind):
    seen = observed(collect={"episodes": 1, "server": SERVER | {"protocol": protocol, "port": 5555}})
    [main] = server_pod(seen.job, seen.pinned)["spec"]["containers"]
    assert main["startupProbe"][kind]["port"] == main["livenessProbe"][kind]["port"] == "policy"


def test_a_servers_pod_has_the_key_its_command_as_text_and_no_ray_token():
    template = {"spec": {"containers": [{"name": "server", "env": [{"name": "TOKEN", "value": "private"}]}]}}
    server = SERVER | {"podTemplate": template}
    seen = observed(collect={"episodes": 1, "server": server}, source={"configMap": "code"})
    [main] = server_pod(seen.job, seen.pinned)["spec"]["containers"]
    [driver] = driver_job(seen.job, seen.pinned)["spec"]["template"]["spec"]["containers"]
    assert (main["command"], main["args"], main.get("workingDir")) == (["serve", "$$(HOME)"], [], None)
    assert "RAY_AUTH_TOKEN" not in variables(main)
    for container in (main, driver):
        source = variables(container)["GYMFLEET_SERVER_KEY"]["valueFrom"]
        assert source == {"secretKeyRef": {"name": "key", "key": "api_key"}}
    assert "private" not in json.dumps(driver)


def test_the_status_says_that_the_job_waits_for_its_policy():
    seen = settled(collect={"episodes": 1, "server": SERVER})
    seen.server_services[None] = server_service(seen.job)
    add_pod(seen, "server", name="pi", ready=False)
    waiting = status_of(seen, []).condition("Progressing")
    assert (waiting.status, waiting.reason) == ("True", "WaitingForPolicy")
    assert "pod pi is loading" in waiting.message
    seen = settled(collect=SHARED)
    add_pod(seen, "policy")
    add_pod(seen, "policy")
    assert status_of(seen, []).condition("Ready").status == "True"
    seen.driver_report = DriverReport(policy_obstacle="the shared policy is loading")
    assert status_of(seen, []).condition("Ready").message == "the shared policy is loading"


POLICIES = [{"name": "a", "policy": "a:b", "shared": {"resources": GPU}}, {"name": "b", "server": SERVER}]


def report(*states):
    policies = [PolicyStatus(name=name, state=state) for name, state in zip("ab", states, strict=True)]
    return DriverReport(evaluation=EvaluationStatus(policies=policies))


def test_in_an_evaluation_only_the_policy_that_plays_has_pods_also_while_the_driver_is_silent():
    seen = settled(evaluate={"episodes": 1, "policies": POLICIES})
    assert steps(seen) == []
    seen.driver_report = report("Running", "Waiting")
    assert steps(seen) == ["+policy"]
    pod = policy_pod(seen.job, seen.pinned, 0)
    assert pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] == "1"
    pod["metadata"] |= {"name": "a", "uid": "a", "creationTimestamp": seen.now.isoformat()}
    seen.pods.append(Pod(pod | {"status": {}}))
    seen.previous, seen.driver_report = status_of(seen, []), None
    assert steps(seen) == []
    seen.driver_report = report("Finished", "Running")
    assert steps(seen) == ["-a", "+server service", "+server"]
    labels = server_pod(seen.job, seen.pinned, 1)["metadata"]["labels"]
    assert server_service(seen.job, 1)["spec"]["selector"].items() <= labels.items()
    assert (
        not server_service(seen.job, 1)["spec"]["selector"].items()
        <= (labels | {"gymfleet.dev/policy": "0"}).items()
    )


def test_with_seats_both_policies_of_a_seating_have_pods():
    seen = settled(evaluate={"episodes": 1, "seats": ["white", "black"], "policies": POLICIES})
    seen.driver_report = report("Running", "Running")
    assert steps(seen) == ["+policy", "+server service", "+server"]


def test_each_pattern_of_a_collect_has_its_pods_whatever_the_order_of_the_map():
    shared = {"policy": "a:b", "shared": {"resources": GPU, "podTemplate": {"spec": {"hostname": "secret"}}}}
    seen = settled(collect={"episodes": 1, "agents": {"c": {"server": SERVER}, "a": {}, "b": shared}})
    assert steps(seen) == ["+policy", "+server service", "+server"]
    [main] = policy_pod(seen.job, seen.pinned, 1)["spec"]["containers"]
    assert main["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert server_pod(seen.job, seen.pinned, 2)["spec"]["containers"][0]["image"] == "pi:1"
    assert "hostname" not in seen.job.for_driver()


def test_each_server_of_an_evaluation_gets_only_its_own_key():
    policies = [{"name": name, "server": SERVER | {"keySecret": name}} for name in ("a.1", "a-1")]
    seen = observed(evaluate={"episodes": 1, "policies": policies})
    [driver] = driver_job(seen.job, seen.pinned)["spec"]["template"]["spec"]["containers"]
    [server] = server_pod(seen.job, seen.pinned, 1)["spec"]["containers"]

    def keys(container):
        return {
            name: it["valueFrom"]["secretKeyRef"]["name"]
            for name, it in variables(container).items()
            if "SERVER_KEY" in name
        }

    assert keys(driver) == {"GYMFLEET_SERVER_KEY_A__1": "a.1", "GYMFLEET_SERVER_KEY_A_1": "a-1"}
    assert keys(server) == {"GYMFLEET_SERVER_KEY": "a-1"}
