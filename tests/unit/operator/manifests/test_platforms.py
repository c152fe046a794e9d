"""What the pods must be like for the clusters that people have."""

import json

import pytest

from gymfleet.spec.load import from_object
from gymfleet.spec.status import Pinned
from gymfleet_operator.manifests.driver import driver_job
from gymfleet_operator.manifests.head import head_pod, watcher_pod
from gymfleet_operator.manifests.own_files import source_pod
from gymfleet_operator.manifests.policy import policy_pod
from gymfleet_operator.manifests.worker import worker_pod
from gymfleet_operator.observing.read import following
from tests.support.jobs import job_body, make_job

PINNED = Pinned(image="worker:1")
TRAINER = {"command": ["python", "train.py"]}
GPU = {"resources": {"limits": {"nvidia.com/gpu": 1}}}


def pods(pinned=PINNED, **spec):
    job = make_job(**{"driver": TRAINER, "shared": {}} | spec)
    builders = {"worker": worker_pod, "head": head_pod, "policy": policy_pod, "source": source_pod}
    return {role: build(job, pinned) for role, build in builders.items()} | {
        "driver": driver_job(job, pinned)["spec"]["template"]
    }


def tolerations(pod):
    return {each.get("key"): each.get("tolerationSeconds") for each in pod["spec"]["tolerations"]}


def variables(pod):
    return {
        each["name"]: each.get("value") or each["valueFrom"] for each in pod["spec"]["containers"][0]["env"]
    }


def test_autoscalers_may_move_workers_but_not_the_head_or_the_driver():
    for role, pod in pods().items():
        notes, stays = pod["metadata"]["annotations"], role in ("head", "driver")
        assert (notes.get("karpenter.sh/do-not-disrupt") == "true") == stays
        assert (notes.get("cluster-autoscaler.kubernetes.io/safe-to-evict") == "false") == stays


def test_no_pod_stays_long_on_a_lost_node_unless_its_template_says_so():
    unreachable, not_ready = "node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready"
    assert all(tolerations(pod) == {unreachable: 5, not_ready: 30} for pod in pods().values())
    own = {"key": unreachable, "operator": "Exists", "tolerationSeconds": 600}
    assert tolerations(pods(podTemplate={"spec": {"tolerations": [own]}})["worker"]) == {
        unreachable: 600,
        not_ready: 30,
    }
    assert tolerations(pods(podTemplate={"spec": {"tolerations": [{"operator": "Exists"}]}})["worker"]) == {
        None: None
    }


def test_each_pod_with_a_gpu_tolerates_the_gpu_taint():
    with_gpus = pods(driver=TRAINER | GPU, shared=GPU, ray={"head": GPU}, **GPU)
    assert {role for role, pod in with_gpus.items() if "nvidia.com/gpu" not in tolerations(pod)} == {"source"}
    assert not any("nvidia.com/gpu" in tolerations(pod) for pod in pods().values())


def test_pods_ask_for_disk_for_each_list_of_requirements_that_they_install():
    def disks(**spec):
        asked = {
            role: pod["spec"]["containers"][0]["resources"]["requests"] for role, pod in pods(**spec).items()
        }
        return {role: it["ephemeral-storage"] for role, it in asked.items() if "ephemeral-storage" in it}

    env = {"id": "A-v0", "requirements": ["a"]}
    assert (disks(), disks(env=env)) == ({}, {"worker": "4096Mi"})
    assert disks(env=env, requirements=["b"]) == dict.fromkeys(("head", "driver", "policy"), "4096Mi") | {
        "worker": "8192Mi"
    }
    assert disks(env=env, resources={"limits": {"ephemeral-storage": "1Gi"}}) == {"worker": "1Gi"}


def test_where_the_cluster_assigns_ids_no_pod_names_one():
    for pod in pods(Pinned(image="w", assigned_user_ids=True)).values():
        assert pod["spec"]["securityContext"].keys() == {
            "runAsNonRoot",
            "seccompProfile",
            "fsGroupChangePolicy",
        }


def test_null_removes_a_default_of_gymfleet_or_of_the_chart_and_an_empty_list_field_removes_nothing():
    charts = {"spec": {"nodeSelector": {"pool": "a", "zone": "b"}, "securityContext": {"fsGroup": None}}}
    main = {
        "name": "worker",
        "env": None,
        "livenessProbe": None,
        "securityContext": {"capabilities": None},
        "resources": {"limits": {"memory": None}},
    }
    own = {
        "nodeSelector": {"pool": None},
        "securityContext": {"runAsUser": None},
        "containers": [main],
        "volumes": None,
    }
    notes = {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": None}}
    pinned = Pinned(image="w", job_defaults={"worker": {"podTemplate": charts}})
    pod = pods(pinned, podTemplate={"spec": own, "metadata": notes})["worker"]
    spec, [container] = pod["spec"], pod["spec"]["containers"]
    assert (spec["nodeSelector"], container["resources"]["limits"]) == ({"zone": "b"}, {})
    assert spec["securityContext"].keys() & {"runAsUser", "fsGroup", "runAsGroup"} == {"runAsGroup"}
    assert container["securityContext"].keys() == {"allowPrivilegeEscalation", "readOnlyRootFilesystem"}
    assert ("livenessProbe" in container, "RAY_AUTH_TOKEN" in variables(pod), len(spec["volumes"])) == (
        False,
        True,
        2,
    )
    assert "safe-to-evict" not in json.dumps(pod)
    assert ": null" not in json.dumps(pod)


def test_a_null_that_kubectl_did_not_store_counts_unless_the_field_has_been_set_since():
    applied = job_body(
        podTemplate={"spec": {"securityContext": {"runAsUser": None, "fsGroup": None}}}, seed=None
    )
    stored = job_body(podTemplate={"spec": {"securityContext": {"fsGroup": 7}}})
    stored["metadata"]["annotations"] = {
        "kubectl.kubernetes.io/last-applied-configuration": json.dumps(applied)
    }
    assert from_object(stored).spec.pod_template.spec == {
        "securityContext": {"runAsUser": None, "fsGroup": 7}
    }


@pytest.mark.parametrize(
    ("own", "options", "secret"),
    [
        ({"cluster": "shared"}, {"mode": "token"}, "shared"),
        ({"cluster": "ab-" + "c" * 49}, {"mode": "token"}, "r" + "c" * 49),
        ({"cluster": "shared"}, {"mode": "token", "secretName": "theirs"}, "theirs"),
        ({"cluster": "shared", "tokenSecret": "mine"}, {"mode": "token", "secretName": "theirs"}, "mine"),
        ({"cluster": "shared"}, {"mode": "disabled"}, None),
        ({"cluster": "shared"}, {"mode": "token", "enableK8sTokenAuth": True}, None),
    ],
)
def test_the_token_comes_from_where_kuberay_has_it(own, options, secret):
    head = {
        "template": {"spec": {"serviceAccountName": "raylet"}},
        "headService": {"metadata": {"name": "h"}},
    }
    pod = watcher_pod(following(make_job(ray=own), {"authOptions": options, "headGroupSpec": head}), PINNED)
    env, by_account = variables(pod), "enableK8sTokenAuth" in options
    assert env.get("RAY_AUTH_TOKEN", {}).get("secretKeyRef", {}).get("name") == secret
    assert (env["RAY_AUTH_MODE"], env["GYMFLEET_RAY_ADDRESS"]) == (options["mode"], "h.team.svc:6379")
    assert pod["spec"]["automountServiceAccountToken"] == ("serviceAccountName" in pod["spec"]) == by_account


def test_large_files_go_to_the_roles_that_they_name():
    files = [
        {"path": "weights/", "claimName": "models", "roles": ["policy"]},
        {"path": "maps", "url": "s3://a/maps"},
    ]
    mounts = {
        role: {
            mount["mountPath"]
            for mount in pod["spec"]["containers"][0]["volumeMounts"]
            if "/app" in mount["mountPath"]
        }
        for role, pod in pods(largeFiles=files).items()
    }
    both, maps = {"/app/weights", "/app/maps"}, {"/app/maps"}
    assert mounts == {"policy": both, "worker": maps, "driver": maps, "head": set(), "source": set()}
