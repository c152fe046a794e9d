"""The real API server and the local loader accept, refuse and read the same files."""

import json

import pytest

from gymfleet.spec.benchmarks import BENCHMARKS
from gymfleet.spec.load import from_object, load
from tests.cluster.namespace import Namespace
from tests.support.jobs import job_body
from tests.support.manifest_cases import ACCEPTED, REFUSED
from tests.support.paths import ROOT

# Its pods are never scheduled, so nothing runs.
IDLE = {"podTemplate": {"spec": {"schedulerName": "nobody"}}}
COLLECT = {"episodes": 5, **IDLE}


@pytest.fixture(scope="module")
def namespace(cluster):
    with Namespace(cluster, "test-crd") as namespace:
        yield namespace


def try_out(namespace, *args, text=None):
    return namespace.cluster.run(
        "kubectl", f"--namespace={namespace.name}", *args, "--dry-run=server", input=text, check=False
    )


def test_plain_kubectl_apply_takes_the_crd(cluster):
    assert "dry run" in cluster.kubectl("apply", f"--filename={ROOT}/crds", "--dry-run=server")


@pytest.mark.parametrize("text", ACCEPTED)
def test_both_read_the_same_spec(namespace, tmp_path, text):
    result = try_out(namespace, "apply", "--filename=-", "--output=json", text=text)
    assert result.returncode == 0, result.stderr
    (path := tmp_path / "job.yaml").write_text(text)
    stored, local = from_object(json.loads(result.stdout)).spec, load(path).job.spec
    # As text, because in Python 10 == 10.0 and True == 1.
    assert json.dumps(stored.plain(), sort_keys=True) == json.dumps(local.plain(), sort_keys=True)


@pytest.mark.parametrize("written", [{}, {"mode": "none"}, {"observe": "state"}], ids=str)
@pytest.mark.parametrize("name", BENCHMARKS)
def test_the_crds_defaults_mask_neither_a_benchmark_nor_what_replaces_its_fields(namespace, name, written):
    body = job_body(env={"benchmark": name}, rendering=written, evaluate={"policies": [{"name": "a"}]})
    result = try_out(namespace, "apply", "--filename=-", "--output=json", text=json.dumps(body))
    assert result.returncode == 0, result.stderr
    stored = from_object(json.loads(result.stdout)).spec
    assert stored.plain() == from_object(body).spec.plain()
    assert {field: getattr(stored.rendering, field) for field in written} == written


@pytest.mark.parametrize("text", [text for text, _ in REFUSED])
def test_both_refuse(namespace, text):
    result = try_out(namespace, "apply", "--filename=-", text=text)
    assert any(
        word in result.stderr
        for word in ("is invalid", "unknown field", "no matches for kind", "unsupported value")
    ), result


def test_what_kubectl_get_prints_loads_with_the_models_defaults(namespace, tmp_path):
    namespace.apply(job_body("printed", replicas=0, ray={"head": IDLE}))
    namespace.wait_for_status("printed", lambda status: status["phase"] == "Pending")
    (path := tmp_path / "job.yaml").write_text(
        namespace.kubectl("get", "rj/printed", "--output=yaml", "--show-managed-fields")
    )
    assert load(path).job.spec.plain() == {"env": {"id": "CartPole-v1"}, "replicas": 0, "ray": {"head": IDLE}}
    assert namespace.get("rj/printed")["spec"]["health"]["stepTimeoutSeconds"] == 30


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        ({"replicas": 2, "image": "other", "collect": {"resources": {"limits": {"memory": "3Gi"}}}}, ""),
        ({"env": {"kwargs": {"a": {"b": 2}}}}, "env cannot change"),
        ({"rendering": {"observe": "pixels"}}, "rendering cannot change"),
        ({"seed": 1}, "seed cannot change"),
        ({"envsPerSimulator": 2}, "envsPerSimulator cannot change"),
        ({"output": {"claimName": "data"}}, "output cannot change"),
        ({"source": {"configMap": "code"}}, "source cannot change"),
        ({"health": {"outOfSpace": "clip"}}, "health.outOfSpace cannot change"),
        ({"health": {"stepTimeoutSeconds": 0.5}}, ""),
        ({"collect": {"episodes": 6}}, "collect.episodes cannot change"),
        ({"collect": {"policy": "a:b"}}, "collect.policy cannot change"),
        ({"collect": {"policy": "a:b", "policyKwargs": {}}}, "collect.policyKwargs cannot change"),
        ({"collect": {"chunk": 2}}, "collect.chunk cannot change"),
        ({"collect": {"shared": {}}}, "collect.shared cannot change"),
        ({"env": {"instruction": {"info": "other"}}}, "env cannot change"),
        ({"requirements": ["torch"]}, "requirements cannot change"),
        ({"ray": {"cluster": "shared"}}, "ray.cluster cannot change"),
        ({"collect": None}, "collect cannot be added or removed"),
    ],
)
def test_what_decides_a_collects_episodes_cannot_change(namespace, change, refusal):
    env = {"id": "a", "kwargs": {"a": {"b": 1}}, "instruction": {"info": "goal"}}
    namespace.apply(job_body("fixed", env=env, replicas=0, collect=COLLECT, ray={"head": IDLE}))
    assert_change(namespace, "fixed", change, refusal)


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        ({"replicas": 2, "driver": {"image": "other"}}, ""),
        ({"driver": {"command": ["b"]}}, "driver.command cannot change"),
        ({"seed": 1}, "seed cannot change"),
        ({"driver": None}, "driver cannot be added or removed"),
    ],
)
def test_what_a_driver_runs_cannot_change(namespace, change, refusal):
    namespace.apply(job_body("trains", replicas=0, driver={"command": ["a"], **IDLE}, ray={"head": IDLE}))
    assert_change(namespace, "trains", change, refusal)


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        ({"resources": {"limits": {"memory": "3Gi"}}}, ""),
        ({"watchSeconds": 5}, "evaluate.watchSeconds cannot change"),
        ({"stop": None}, "evaluate.stop cannot change"),
        ({"vary": {"kwargs.g": [2, "moon"]}}, "evaluate.vary cannot change"),
        ({"log": {"wandb": {"project": "other"}}}, "evaluate.log cannot change"),
        ({"policies": [{"name": "a", "checkpoints": "other/*.zip"}]}, "evaluate.policies cannot change"),
    ],
)
def test_what_an_evaluation_asks_cannot_change(namespace, change, refusal):
    evaluate = {
        "episodes": 5,
        "policies": [{"name": "a", "checkpoints": "runs/*.zip"}],
        "watchSeconds": 60,
        "stop": "whenSure",
        "vary": {"kwargs.g": [2, 20.5], "actionDelay": [1]},
        "log": {"wandb": {"project": "robots", "keySecret": "key"}},
    }
    namespace.apply(job_body("asks", evaluate=evaluate | IDLE, ray={"head": IDLE}))
    assert_change(namespace, "asks", {"evaluate": change}, refusal)


def assert_change(namespace, job, change, refusal):
    result = try_out(
        namespace, "patch", f"rj/{job}", "--type=merge", f"--patch={json.dumps({'spec': change})}"
    )
    assert bool(result.returncode) == bool(refusal), result.stderr
    assert refusal in result.stderr
