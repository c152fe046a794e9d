"""Jobs that join a head which they do not own, laid out as KubeRay lays one out."""

import json
import sys

import pytest
import ray

from tests.support.jobs import job_body
from tests.support.waiting import wait_for

TOKEN = "a" * 64
LABELS = {"ray.io/cluster": "shared", "ray.io/node-type": "head"}
# The file and the stated resources keep the head from asking a cloud about itself.
HEAD = """
echo {} > ray_bootstrap_config.yaml
exec ray start --head --block --num-cpus=0 --num-gpus=0 --resources='{"TPU": 0}' --include-dashboard=false \\
  --object-store-memory=100000000 --disable-usage-stats
"""
CLAIM_A_VERSION = """
import json, ray
store = ray._raylet.GcsClient(address="localhost:6379")
metadata = json.loads(store.internal_kv_get(b"CLUSTER_METADATA", b"cluster")) | {"ray_version": "2.50.0"}
store.internal_kv_put(b"CLUSTER_METADATA", json.dumps(metadata).encode(), True, b"cluster")
"""
SAMPLE = """
import sys, gymfleet
with gymfleet.connect("stands", namespace=sys.argv[1], token=(sys.argv + [None])[2]) as fleet:
    sampler = fleet.sampler()
    print([episode.index for episode in sampler.episodes(3)])
"""


def start_head(namespace, auth=None, more=None, **spec):
    variables = {"HOME": "/tmp", "RAY_USAGE_STATS_REPORT_URL": "off:", "GRPC_ENABLE_FORK_SUPPORT": "0"}
    variables |= auth or {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": TOKEN}
    container = {
        "args": ["sh", "-c", HEAD],
        "workingDir": "/tmp",
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        "readinessProbe": {"tcpSocket": {"port": 10001}, "periodSeconds": 1},
    }
    ports = [{"name": "gcs-server", "port": 6379}, {"name": "client", "port": 10001}]
    namespace.create(
        "Service", "shared-head-svc", spec={"clusterIP": "None", "selector": LABELS, "ports": ports}
    )
    namespace.start_pod("shared-head", container | (more or {}), **spec)
    namespace.kubectl("label", "pod", "shared-head", *map("=".join, LABELS.items()))


@pytest.mark.long
def test_two_jobs_share_a_head_and_each_reason_for_a_refusal_is_told(namespace):
    namespace.create("Secret", "shared", stringData={"auth_token": TOKEN})
    namespace.create("Secret", "wrong", stringData={"auth_token": "0" * 64})
    namespace.apply(
        job_body(
            "stands",
            replicas=0,
            autoscaling={"maxReplicas": 1},
            ray={"cluster": "shared", "tokenSecret": "wrong"},
        )
    )
    assert f"at shared-head-svc.{namespace.name}.svc:6379" in namespace.wait_for_reason(
        "stands", "RayUnreachable"
    )
    start_head(namespace)
    namespace.wait_for_reason("stands", "RayTokenRefused")

    namespace.patch("stands", ray={"tokenSecret": None})
    joining = {"address": "shared-head-svc:6379", "tokenSecret": "shared"}
    namespace.apply(job_body("collects", ray=joining, collect={"episodes": 5}, summaryOnly=True))
    assert "[0, 1, 2]" in namespace.cluster.run(sys.executable, "-c", SAMPLE, namespace.name).stdout
    assert namespace.wait_until_ended("collects", "Succeeded")["collect"]["episodes"] == 5

    ours = json.dumps(namespace.get("pods,services,secrets", "--selector=gymfleet.dev/job")["items"])
    for word in ("ray.io/", "RAY_CLOUD_INSTANCE_ID", "RAY_NODE_TYPE_NAME", TOKEN, '"Service"', '"Secret"'):
        assert word not in ours

    namespace.kubectl("exec", "shared-head", "--", "python", "-c", CLAIM_A_VERSION)
    message = namespace.wait_for_reason("stands", "RayVersionMismatch")
    assert "the head has Ray 2.50.0" in message
    assert f"the job's image Ray {ray.__version__}" in message
    namespace.kubectl("delete", "rj", "--all")
    wait_for(lambda: len(namespace.get("pods")["items"]) == 1, "the jobs' pods to go", period=0.5)
    assert namespace.get("pod/shared-head")["status"]["containerStatuses"][0]["restartCount"] == 0


@pytest.fixture
def ray_cluster_kind(cluster):
    """KubeRay's kind, without its controller."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema}
    spec = {
        "group": "ray.io",
        "scope": "Namespaced",
        "names": {"kind": "RayCluster", "plural": "rayclusters"},
    }
    kind = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    body = kind | {"metadata": {"name": "rayclusters.ray.io"}, "spec": spec | {"versions": [version]}}
    cluster.kubectl("apply", "--filename=-", input=json.dumps(body))
    cluster.kubectl("wait", "--for=condition=Established", "crd/rayclusters.ray.io")
    yield
    cluster.kubectl("delete", "crd/rayclusters.ray.io")


@pytest.mark.long
@pytest.mark.usefixtures("ray_cluster_kind")
@pytest.mark.parametrize("options", [{"mode": "disabled"}, {"mode": "token", "enableK8sTokenAuth": True}])
def test_a_job_joins_as_the_ray_clusters_auth_options_say(namespace, options, request):
    account, variables, container, pod = (
        f"--serviceaccount={namespace.name}:raylet",
        {"RAY_AUTH_MODE": options["mode"]},
        {},
        {},
    )
    namespace.create("ServiceAccount", "raylet")
    if "enableK8sTokenAuth" in options:
        rules = [{"apiGroups": ["ray.io"], "resources": ["rayclusters"], "verbs": ["ray:write"]}]
        namespace.apply(
            {
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "Role",
                "metadata": {"name": "ray"},
                "rules": rules,
            }
        )
        namespace.kubectl("create", "rolebinding", "ray", "--role=ray", account)
        namespace.kubectl(
            "create", "clusterrolebinding", namespace.name, "--clusterrole=system:auth-delegator", account
        )
        request.addfinalizer(lambda: namespace.kubectl("delete", "clusterrolebinding", namespace.name))
        variables |= {
            "RAY_ENABLE_K8S_TOKEN_AUTH": "true",
            "RAY_CLUSTER_NAME": "shared",
            "RAY_CLUSTER_NAMESPACE": namespace.name,
        }
        container = {
            "volumeMounts": [{"name": "token", "mountPath": "/var/run/secrets/ray.io/serviceaccount"}]
        }
        pod = {
            "volumes": [
                {"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}}
            ]
        }
    spec = {"authOptions": options, "headGroupSpec": {"template": {"spec": {"serviceAccountName": "raylet"}}}}
    namespace.apply(
        {"apiVersion": "ray.io/v1", "kind": "RayCluster", "metadata": {"name": "shared"}, "spec": spec}
    )
    start_head(namespace, variables, container, serviceAccountName="raylet", **pod)
    namespace.apply(job_body("stands", ray={"cluster": "shared"}))
    namespace.wait_until_ready("stands", 1)
    token = [namespace.kubectl("create", "token", "raylet").strip()] if pod else []
    assert "[0, 1, 2]" in namespace.cluster.run(sys.executable, "-c", SAMPLE, namespace.name, *token).stdout
