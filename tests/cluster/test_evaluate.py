"""An evaluation in pods."""

import json

import pytest

from gymfleet.spec.names import POLICY_LABEL
from tests.cluster.namespace import condition
from tests.support.episodes import read_table
from tests.support.jobs import job_body
from tests.support.scores import plain_successes, policy
from tests.support.waiting import wait_for


def start(namespace, name="job", env=None, **evaluate):
    env = env or {"factory": "scored_envs:Aim", "kwargs": {"seconds": 0.04}}
    output = {"claimName": "data", "path": namespace.name + namespace.get("sa", "default")["metadata"]["uid"]}
    namespace.apply(job_body(name, env=env, source=namespace.add_samples(), evaluate=evaluate, output=output))


def test_it_resumes_by_itself_gives_only_the_playing_policy_a_pod_and_fails_on_its_requirement(
    namespace, tmp_path
):
    namespace.add_claim("data")
    policies = [policy("near", 0.3), policy("far", 0.8, shared={})]
    start(
        namespace, episodes=40, policies=policies, videos=1, require={"policy": "near", "notWorseThan": "far"}
    )
    status = namespace.wait_for_status("job", lambda it: it.get("evaluate", {}).get("episodes", 0) > 8)
    assert [it["state"] for it in status["evaluate"]["policies"]] == ["Running", "Waiting"]
    assert not namespace.pods("policy")
    namespace.kubectl("delete", "pod", *namespace.pods("driver"), "--wait=false")
    namespace.driver_that_said("resuming after")
    [pod] = wait_for(lambda: namespace.pods("policy"), namespace.evidence, period=0.5).values()
    assert pod["metadata"]["labels"][POLICY_LABEL] == "1"

    status = namespace.wait_until_ended("job", "Failed")
    assert condition(status, "Failed")["reason"] == "RequirementNotMet"
    near, far = plain_successes(0.3, 40), plain_successes(0.8, 40)
    assert f"far {sum(far) / 40:.1%} > near {sum(near) / 40:.1%}" in namespace.kubectl("get", "rj")
    assert "far is better than near" in namespace.gymfleet("status", "job").stdout
    folder = namespace.fetch("job", tmp_path / "out")
    assert [row["success"] == "1" for row in read_table(folder)] == near + far
    assert json.loads((folder / "summary.json").read_text())["videos"] == 2


@pytest.mark.long
def test_a_missing_key_fails_one_policy_and_a_later_job_adds_to_the_results(namespace):
    namespace.add_claim("data")
    listening = {"name": "server", "env": [{"name": "SERVER_HOST", "value": "0.0.0.0"}]}
    server = {
        "protocol": "openpi",
        "command": ["python", "policy_servers.py", "openpi"],
        "adapter": "model_policies:adapter",
        "podTemplate": {"spec": {"containers": [listening], "terminationGracePeriodSeconds": 1}},
    }
    locked = {"name": "locked", "server": server | {"keySecret": "absent"}}
    served, env = {"name": "served", "server": server, "chunk": 2}, {"factory": "sample_envs:Walk"}
    start(namespace, env=env, episodes=10, policies=[locked, served])
    status = namespace.wait_until_ended("job", "Failed")
    assert condition(status, "Failed")["reason"] == "EvaluateFailed"
    assert [it["state"] for it in status["evaluate"]["policies"]] == ["Failed", "Finished"]

    beside = {"name": "beside", "policy": "model_policies:remembering", "policyKwargs": {}, "chunk": 2}
    start(namespace, "more", env, episodes=10, policies=[beside], resume=True)
    verdict = condition(namespace.wait_until_ended("more", "Succeeded"), "Complete")["message"]
    assert verdict.startswith("10 episodes cannot tell served from beside: they are level")
