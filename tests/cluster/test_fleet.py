"""One standing fleet: connected to, scaled, damaged and changed."""

import base64
import json
import sys
from pathlib import Path

import gymnasium
import pytest
import ray

import gymfleet
from gymfleet_operator.objects import Pod
from tests.cluster.harness.layout import LOGS
from tests.cluster.namespace import Namespace
from tests.support.jobs import job_body
from tests.support.paths import EXAMPLES, NOT_LINUX
from tests.support.waiting import wait_for

CLIENT = Path(__file__).with_name("client.py")
JOB = "cartpole"
# The image has one Ray and one Python, so the client and the processes that it starts claim to have others.
OTHER_VERSIONS = """
import os, pathlib, tempfile
claim = "import ray._private.utils as utils; utils.compute_version_info = lambda: {}"
os.environ["PYTHONPATH"] = tempfile.mkdtemp()
pathlib.Path(os.environ["PYTHONPATH"], "sitecustomize.py").write_text(claim)
exec(claim)
"""


@pytest.fixture(scope="module")
def fleet(cluster):
    with Namespace(cluster, "test-fleet") as namespace:
        namespace.kubectl("apply", f"--filename={EXAMPLES}/cartpole-fleet.yaml")
        namespace.kubectl("wait", "--for=condition=Ready", f"rj/{JOB}", "--timeout=300s")
        yield namespace


@pytest.fixture(scope="module")
def trainer_pod(fleet):
    fleet.create("ServiceAccount", "trainer")
    fleet.kubectl("create", "role", "trainer", "--verb=get,list", "--resource=rolloutjobs,secrets")
    fleet.kubectl(
        "create", "rolebinding", "trainer", "--role=trainer", f"--serviceaccount={fleet.name}:trainer"
    )
    fleet.start_pod("trainer", serviceAccountName="trainer")


def plain_lengths():
    env, lengths = gymnasium.make("CartPole-v1"), []
    for index in range(20):
        observation, _ = env.reset(seed=gymfleet.episode_seed(0, index))
        steps, ends = 0, [False]
        while not any(ends):
            observation, _, *ends, _ = env.step(int(observation[2] + observation[3] > 0))
            steps += 1
        lengths.append(steps)
    return lengths


def plain_step():
    envs = gymnasium.make_vec("CartPole-v1", 2, "sync")
    envs.reset(seed=5)
    return envs.step([0, 1])[0].tolist()


def from_outside(fleet, job=JOB, check=True, before="", **arguments):
    arguments = json.dumps({"name": job, "namespace": fleet.name, **arguments})
    return fleet.cluster.run(sys.executable, "-", arguments, input=before + CLIENT.read_text(), check=check)


def from_the_pod(fleet, check=True, before="", **arguments):
    command = ("kubectl", f"--namespace={fleet.name}", "exec", "--stdin", "trainer", "--", "python", "-")
    return fleet.cluster.run(*command, json.dumps(arguments), input=before + CLIENT.read_text(), check=check)


def token_of(fleet):
    return base64.b64decode(fleet.get("secret", f"{JOB}-ray-token")["data"]["auth_token"]).decode()


def assert_it_sampled(fleet, output):
    """Returns whether it had a connection of its own to a worker."""
    [result] = (json.loads(line) for line in output.splitlines() if line.startswith('{"lengths"'))
    assert result["stepped"] == plain_step()
    assert result["lengths"] == plain_lengths()
    assert result["resource"] == fleet.get("rj", JOB)["status"]["ray"]["resource"]
    workers = fleet.pods("worker")
    assert result["task"] in workers
    return any(pod["status"]["podIP"] in result["peers"] for pod in workers.values())


def ready_workers(fleet):
    return {name for name, body in fleet.pods("worker").items() if Pod(body).ready}


def test_connect_from_a_laptop_needs_only_the_name(fleet):
    assert not assert_it_sampled(fleet, from_outside(fleet, before=NOT_LINUX, direct=False).stdout)
    assert (
        "there is no RolloutJob cartpol in the namespace test-fleet; did you mean cartpole?"
        in from_outside(fleet, "cartpol", check=False).stderr
    )


def test_connect_from_a_pod_by_name_or_by_address(fleet, trainer_pod):
    assert assert_it_sampled(fleet, from_the_pod(fleet, name=JOB).stdout)
    address, token = fleet.get("rj", JOB)["status"]["ray"]["address"], token_of(fleet)
    assert assert_it_sampled(fleet, from_the_pod(fleet, address=address, token=token).stdout)
    assert token not in fleet.kubectl("get", "rj,pods", "--output=json") + fleet.evidence()


@pytest.mark.parametrize("way", ["clientAddress", "address"])
def test_each_reason_for_a_refusal_is_told(fleet, trainer_pod, way):
    right = {"address": fleet.get("rj", JOB)["status"]["ray"][way], "token": token_of(fleet)}
    for mistake, words in [
        ({"token": None}, "it needs a token, and none was given"),
        ({"token": "0" * 64}, "the token was refused"),
        (
            {"name": "cartpol"},
            "no job test-fleet/cartpol here: this Ray cluster is that of test-fleet/cartpole",
        ),
    ]:
        assert words in from_the_pod(fleet, check=False, **right | mistake).stderr.splitlines()[-2]


@pytest.mark.parametrize("way", ["clientAddress", "address"])
@pytest.mark.long
def test_a_version_mismatch_names_both_versions(fleet, trainer_pod, way):
    right = {"address": fleet.get("rj", JOB)["status"]["ray"][way], "token": token_of(fleet)}
    python = fleet.kubectl("exec", "trainer", "--", "python", "--version").split()[1]
    theirs = f"version mismatch: the job has Ray {ray.__version__} on Python {python}, and this process"
    for claim, ours in [
        (("2.50.0", python), f"Ray 2.50.0 on Python {python};"),
        ((ray.__version__, "3.12.1"), f"Ray {ray.__version__} on Python 3.12.1;"),
    ]:
        said = from_the_pod(fleet, check=False, before=OTHER_VERSIONS.format(claim), **right).stderr
        assert f"{theirs} {ours}" in said


def test_deleted_and_failed_pods_are_replaced(fleet):
    deleted, failed = fleet.pods("worker")
    fleet.kubectl("delete", "pod", deleted, "--wait=false")
    # The kubelet itself fails a pod that is past its deadline.
    fleet.kubectl("patch", "pod", failed, '--patch={"spec": {"activeDeadlineSeconds": 1}}')
    wait_for(
        lambda: len(ready_workers(fleet) - {deleted, failed}) == 2, fleet.evidence, timeout=300, period=1
    )
    assert len(fleet.pods("worker")) == 2
    assert ("Normal", "Deleted", f"Deleted Pod {failed}: it ended (DeadlineExceeded)") in fleet.events()


def test_it_follows_kubectl_scale_and_restarts_nothing(fleet):
    before = set(fleet.pods("worker"))
    fleet.kubectl("scale", f"rj/{JOB}", "--replicas=3")
    fleet.wait_until_ready(JOB, 3)
    assert before < (three := set(fleet.pods("worker")))
    scale = fleet.get("rj", JOB, "--subresource=scale")["status"]
    assert len(fleet.get("pods", f"--selector={scale['selector']}")["items"]) == scale["replicas"] == 3
    fleet.kubectl("scale", f"rj/{JOB}", "--replicas=1")
    fleet.wait_until_ready(JOB, 1)
    assert set(fleet.pods("worker")) < three


@pytest.mark.long
def test_workers_join_a_new_head_whose_dashboard_takes_ray_job_submit(fleet, trainer_pod, tmp_path):
    workers, heads = set(fleet.pods("worker")), set(fleet.pods("head"))
    fleet.patch(JOB, ray={"head": {"dashboard": True}})
    fleet.kubectl("delete", "service", f"{JOB}-head")
    [head] = wait_for(lambda: fleet.pods("head").keys() - heads, "a new head")
    fleet.kubectl("wait", "--for=condition=Ready", "pod", head, "--timeout=300s")

    in_the_pod = ("kubectl", f"--namespace={fleet.name}", "exec", "--stdin", "trainer", "--")
    fleet.cluster.run(
        *in_the_pod, "sh", "-c", "mkdir /tmp/code && cat > /tmp/code/a.py", input=CLIENT.read_text()
    )
    submit = ["ray", "job", "submit", f"--address=http://{JOB}-head:8265", "--working-dir=/tmp/code"]
    submit += ["--", "python", "a.py", "{}"]
    # Otherwise Ray's client would give up by itself, and the head would not be asked.
    refused = fleet.cluster.run(*in_the_pod, "env", "RAY_AUTH_MODE=disabled", *submit, check=False)
    assert "AuthenticationError" in refused.stderr
    token = ("env", "RAY_AUTH_MODE=token", f"RAY_AUTH_TOKEN={token_of(fleet)}")
    assert assert_it_sampled(fleet, fleet.cluster.run(*in_the_pod, *token, *submit).stdout)
    assert set(fleet.pods("worker")) == workers


@pytest.mark.long
def test_a_new_token_reaches_every_pod(fleet):
    old = fleet.pods("head").keys() | fleet.pods("worker").keys()
    fleet.kubectl("delete", "secret", f"{JOB}-ray-token")
    assert "delete the head's pod" in from_outside(fleet, check=False).stderr
    fleet.kubectl("delete", "pod", *fleet.pods("head"))
    wait_for(lambda: ready_workers(fleet) - old, fleet.evidence, timeout=300, period=1)
    token = token_of(fleet)
    for name in [*fleet.pods("head"), *fleet.pods("worker")]:
        assert fleet.kubectl("exec", name, "--", "printenv", "RAY_AUTH_TOKEN").strip() == token


@pytest.mark.long
def test_an_upgraded_operators_defaults_reach_new_jobs_alone(fleet):
    fleet.cluster.assert_operator_logged_no_traceback()  # its pod is about to go
    image = fleet.get("rj", JOB)["status"]["image"]
    before = set(fleet.pods("worker"))
    note = {"note": '$(POD_IP) $$ "é"'}
    template = {"metadata": {"annotations": note}}
    fleet.cluster.upgrade_chart(
        "--set=worker.image.tag=next", f"--set-json=jobDefaults.worker.podTemplate={json.dumps(template)}"
    )
    try:
        fleet.kubectl("scale", f"rj/{JOB}", f"--replicas={len(before) + 1}")
        assert fleet.wait_until_ready(JOB, len(before) + 1)["image"] == image
        old = fleet.pods("worker")
        assert before < set(old)
        assert not any("note" in pod["metadata"]["annotations"] for pod in old.values())
        fleet.apply(job_body("new"))
        [name] = wait_for(lambda: fleet.pods("worker").keys() - old, "the new job's worker")
        assert fleet.get("pod", name)["metadata"]["annotations"].items() >= note.items()
    finally:
        fleet.kubectl("delete", "rj/new", "--ignore-not-found", "--cascade=foreground")
        fleet.cluster.upgrade_chart("--set=worker.image.tag=", "--set=jobDefaults.worker.podTemplate=null")


@pytest.mark.long
def test_a_new_env_replaces_the_workers_and_an_open_fleet_says_so(fleet):
    patch = json.dumps({"spec": {"seed": 1}})
    change = ["kubectl", f"--namespace={fleet.name}", "patch", f"rj/{JOB}", "--type=merge", "-p", patch]
    script = f"""
import subprocess, gymfleet
fleet = gymfleet.connect({JOB!r}, namespace={fleet.name!r})
episodes = fleet.sampler().episodes(10**8)
next(episodes)
subprocess.run({change!r}, check=True)
for _ in episodes: pass
"""
    assert (
        "RecipeChanged: the job's env, rendering, seed"
        in fleet.cluster.run(sys.executable, "-c", script, check=False).stderr
    )


# In both targets, since each starts heads that the other does not.
@pytest.mark.parametrize("target", ["test", pytest.param("test-long", marks=pytest.mark.long)])
def test_no_pod_has_tried_to_reach_anything_outside(fleet, target):
    if not fleet.cluster.prefix:
        pytest.skip("only the tests' own cluster records this")
    tried = json.loads(fleet.cluster.run("nft", "--json", "list", "set", "ip", "watch", "tried").stdout)
    assert tried["nftables"][1]["set"].get("elem", []) == []
    asked = {
        line.rpartition(" ")[2] for line in (LOGS / "coredns.log").read_text().splitlines() if "asked" in line
    }
    assert f"{JOB}-head.{fleet.name}.svc.cluster.local." in asked
    assert {name for name in asked if not name.endswith((".cluster.local.", ".svc."))} == set()


def test_deleting_a_running_fleet_leaves_nothing(fleet):
    assert fleet.pods("worker")
    fleet.kubectl("delete", "pod", "trainer", "--ignore-not-found")
    fleet.kubectl("delete", "rj", JOB)
    wait_for(lambda: not fleet.owned(), lambda: f"the end of {fleet.owned()}", period=0.5)
