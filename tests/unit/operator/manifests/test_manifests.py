import json
import re
import subprocess
import sys

import pytest

from gymfleet.spec.benchmarks import BENCHMARKS
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import GPUS_VARIABLE, GRACE_VARIABLE
from gymfleet.spec.status import Pinned
from gymfleet_operator.manifests.access import Peers, network_policy
from gymfleet_operator.manifests.driver import driver_job
from gymfleet_operator.manifests.head import head_pod
from gymfleet_operator.manifests.merge import TemplateError
from gymfleet_operator.manifests.metadata import revision, with_queue_labels
from gymfleet_operator.manifests.storage import fault_reports
from gymfleet_operator.manifests.worker import worker_pod
from tests.support.jobs import make_job

PINNED = Pinned(image="worker:1", image_pull_secrets=["chart"])
ROLES = ("worker", "head", "driver")


def pod_of(role, **settings):
    if role == "worker":
        return worker_pod(make_job(rendering={"mode": "xvfb"}, **settings), PINNED)
    if role == "head":
        return head_pod(make_job(ray={"head": settings}), PINNED)
    return driver_job(make_job(collect={"episodes": 1, **settings}), PINNED)["spec"]["template"]


def by_name(items):
    return {item["name"]: item for item in items}


@pytest.mark.parametrize("role", ROLES)
def test_a_template_merges_by_name(role):
    main = {
        "name": role,
        "env": [
            {"name": "MINE", "value": "1"},
            {"name": "HOME", "valueFrom": {"fieldRef": {"fieldPath": "x"}}},
        ],
        "volumeMounts": [{"name": "assets", "mountPath": "/assets"}],
        "securityContext": {"readOnlyRootFilesystem": False},
    }
    spec = {
        "tolerations": [{"operator": "Exists"}],
        "imagePullSecrets": [{"name": "mine"}],
        "securityContext": {"runAsUser": 7},
        "volumes": [
            {"name": "assets", "configMap": {"name": "a"}},
            {"name": "gymfleet-tmp", "ephemeral": {}},
        ],
        "containers": [{"name": "extra", "image": "extra:1"}, main],
    }
    metadata = {"labels": {"team": "rl", "gymfleet.dev/job": "other"}, "annotations": {"a": "b"}}
    pod = pod_of(role, podTemplate={"metadata": metadata, "spec": spec})
    merged = pod["spec"]
    assert (
        pod["metadata"]["labels"].items()
        >= {"team": "rl", "gymfleet.dev/job": "job", "gymfleet.dev/role": role}.items()
    )
    assert pod["metadata"]["annotations"]["a"] == "b"
    assert merged["tolerations"] == spec["tolerations"]
    assert list(by_name(merged["imagePullSecrets"])) == ["chart", "mine"]
    assert (merged["securityContext"]["runAsUser"], merged["securityContext"]["runAsNonRoot"]) == (7, True)
    assert by_name(merged["volumes"])["gymfleet-tmp"] == spec["volumes"][1]
    assert {"assets", "gymfleet-shm"} <= by_name(merged["volumes"]).keys()
    ours, extra = merged["containers"]
    assert (ours["image"], extra["image"]) == ("worker:1", "extra:1")
    assert by_name(ours["env"]).items() >= by_name(main["env"]).items()
    assert "RAY_AUTH_TOKEN" in by_name(ours["env"])
    assert {"/assets", "/tmp"} <= {mount["mountPath"] for mount in ours["volumeMounts"]}
    assert ours["securityContext"]["readOnlyRootFilesystem"] is False
    for container in merged["containers"] + merged.get("initContainers", []):
        assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
        assert container["resources"]["requests"].keys() == {"cpu", "memory"}
        assert "memory" in container["resources"]["limits"]
    assert merged["automountServiceAccountToken"] is False


@pytest.mark.parametrize("listed_under", ["containers", "initContainers"])
def test_the_display_is_a_native_sidecar_that_a_template_can_reach(listed_under):
    template = {"spec": {listed_under: [{"name": "display", "resources": {"limits": {"memory": "1Gi"}}}]}}
    spec = pod_of("worker", podTemplate=template)["spec"]
    [display], [worker] = spec["initContainers"], spec["containers"]
    assert (display["restartPolicy"], display["resources"]["limits"]) == ("Always", {"memory": "1Gi"})
    assert by_name(worker["env"])["DISPLAY"]["value"] in display["args"]


def test_mode_none_has_no_display():
    spec = worker_pod(make_job(), PINNED)["spec"]
    assert "initContainers" not in spec
    assert "DISPLAY" not in by_name(spec["containers"][0]["env"])


@pytest.mark.parametrize(
    ("given", "requests", "limits"),
    [
        ({}, {"cpu": "100m", "memory": "512Mi"}, {"memory": "2048Mi"}),
        ({"requests": {"cpu": 0.5}}, {"cpu": "0.5", "memory": "512Mi"}, {"memory": "2048Mi"}),
        ({"requests": {"memory": "3G"}}, {"cpu": "100m", "memory": "3G"}, {"memory": "3G"}),
        ({"requests": {"memory": "2G"}}, {"cpu": "100m", "memory": "2G"}, {"memory": "2048Mi"}),
        (
            {"limits": {"cpu": "50m", "memory": "300Mi"}},
            {"cpu": "50m", "memory": "300Mi"},
            {"cpu": "50m", "memory": "300Mi"},
        ),
    ],
)
def test_defaults_never_contradict_the_users_resources(given, requests, limits):
    assert pod_of("head", resources=given)["spec"]["containers"][0]["resources"] == {
        "requests": requests,
        "limits": limits,
    }


@pytest.mark.parametrize(("name", "more"), [("pusht", 0), ("libero", 6 * BENCHMARKS["libero"].memory_mib)])
def test_a_worker_has_memory_for_each_env_of_a_large_benchmark(name, more):
    job = make_job(env={"benchmark": name}, simulatorsPerReplica=2, envsPerSimulator=3)
    resources = worker_pod(job, PINNED)["spec"]["containers"][0]["resources"]
    assert resources["requests"]["memory"] == f"{896 + more}Mi"
    assert resources["limits"]["memory"] == f"{3072 + more}Mi"


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (
            {"containers": [{"name": "workers"}]},
            "'workers' has no image, and is not one of this pod's own (display, worker)",
        ),
        ({"containers": {"name": "worker"}}, "containers must be a list in which each item has a name"),
        ({"containers": [{"name": "worker", "env": {"A": "b"}}]}, "env must be a list"),
        ({"containers": [{"name": "worker", "resources": {"limit": {}}}]}, "did you mean limits?"),
        (
            {"containers": [{"name": "x", "image": "x", "securityContext": 1}]},
            "securityContext must be a map",
        ),
        ({"securityContext": []}, "securityContext must be a map"),
    ],
)
def test_a_template_that_cannot_merge_says_why(spec, expected):
    with pytest.raises(TemplateError, match=re.escape(expected)):
        pod_of("worker", podTemplate={"spec": spec})


def test_users_text_is_not_expanded_by_the_kubelet():
    job = make_job(env={"id": "a", "kwargs": {"text": "$(RAY_AUTH_TOKEN) $$"}})
    value = by_name(worker_pod(job, PINNED)["spec"]["containers"][0]["env"])["GYMFLEET_JOB"]["value"]
    assert json.loads(value)["spec"]["env"]["kwargs"] == {"text": "$$(RAY_AUTH_TOKEN) $$$$"}
    assert RolloutJob.model_validate_json(value.replace("$$", "$")).spec.env == job.spec.env


def test_revisions_follow_only_what_a_pod_depends_on():
    def revisions(image="a", **spec):
        return [revision(make_job(**spec), role, image) for role in ("worker", "head")]

    worker, head = revisions()
    assert revisions(replicas=9) == revisions(rendering={"mode": "none"}) == [worker, head]
    assert revisions(seed=1)[0] != worker
    assert revisions(seed=1)[1] == head
    assert revisions(autoscaling={"maxReplicas": 3}, update={"maxSurge": 2}) == [worker, head]
    assert worker not in (revisions(image="b")[0], revisions(drainSeconds=5)[0])
    assert not {worker, head} & set(revisions(ray={"cluster": "shared"}))


def test_revisions_are_these_in_every_release_so_that_an_upgrade_restarts_nothing():
    assert [revision(make_job(collect={"episodes": 1}), role, "a") for role in ROLES] == [
        "5d88e8d1d8",
        "529eec1278",
        "ab9bfb5322",
    ]


def test_a_trainer_has_its_own_image_its_gpus_and_one_volume_for_source_and_output():
    driver = {"command": ["a"], "image": "trainer", "resources": {"limits": {"nvidia.com/gpu": 2}}}
    job = make_job(driver=driver, source={"claimName": "data"}, output={"claimName": "data", "path": "out"})
    body = driver_job(job, PINNED)["spec"]
    pod = body["template"]["spec"]
    [container] = pod["containers"]
    variables = {each["name"]: each.get("value") for each in container["env"]}
    assert (container["image"], body["backoffLimit"]) == ("trainer", 0)
    assert (variables["GYMFLEET_OUTPUT"], variables["GYMFLEET_GPUS"]) == ("/output/out", "2")
    assert sum("persistentVolumeClaim" in volume for volume in pod["volumes"]) == 1
    assert worker_pod(job, PINNED)["spec"]["containers"][0]["image"] == "worker:1"


def test_a_job_is_merged_over_the_charts_defaults_which_a_trainer_is_told_of():
    template = {
        "metadata": {"labels": {"team": "chart", "site": "chart"}},
        "spec": {
            "nodeSelector": {"pool": "chart", "zone": "chart"},
            "terminationGracePeriodSeconds": 90,
            "containers": [{"name": "driver", "resources": {"limits": {"cpu": 1}}}],
        },
    }
    resources = {"requests": {"memory": "3Gi"}, "limits": {"memory": "3Gi", "nvidia.com/gpu": 2}}
    pinned = Pinned(image="w", job_defaults={"driver": {"resources": resources, "podTemplate": template}})
    own = {
        "resources": {"requests": {"cpu": 4}},
        "podTemplate": {"metadata": {"labels": {"team": "job"}}, "spec": {"nodeSelector": {"pool": "job"}}},
    }
    job = make_job(driver={"command": ["train"], **own})
    pod = driver_job(job, pinned)["spec"]["template"]
    assert pod["metadata"]["labels"].items() >= {("team", "job"), ("site", "chart")}
    assert pod["spec"]["nodeSelector"] == {"pool": "job", "zone": "chart"}
    [main] = pod["spec"]["containers"]
    assert main["resources"] == {
        "requests": {"cpu": "4", "memory": "3Gi", "nvidia.com/gpu": "2"},
        "limits": {"memory": "3Gi", "nvidia.com/gpu": "2"},
    }
    assert [by_name(main["env"])[name]["value"] for name in (GRACE_VARIABLE, GPUS_VARIABLE)] == ["90", "2"]
    assert "nodeSelector" not in worker_pod(job, pinned)["spec"]


def test_the_operator_refuses_defaults_with_a_mistake_and_names_it():
    command = [sys.executable, "-m", "gymfleet_operator", '--job-defaults={"head": {"resource": {}}}']
    said = subprocess.run(command, capture_output=True, text=True).stderr
    assert "head.resource: unknown field; did you mean resources?" in said


def test_a_jobs_queue_replaces_the_charts_and_yields_to_its_own_template():
    queue = "kueue.x-k8s.io/queue-name"
    charts, own = ({"podTemplate": {"metadata": {"labels": {queue: name}}}} for name in ("chart", "own"))
    job = make_job(ray={"head": own}, collect={"episodes": 1})
    pinned = Pinned(image="w", job_defaults=dict.fromkeys(ROLES, charts))
    worker, head, driver = (
        with_queue_labels(make(job, pinned), job, {queue: "job", "other": "label"})
        for make in (worker_pod, head_pod, driver_job)
    )
    parts = (worker, head, driver, driver["spec"]["template"])
    assert [part["metadata"]["labels"][queue] for part in parts] == ["job", "own", "job", "job"]
    assert not any("other" in part["metadata"]["labels"] for part in parts)


def test_a_worker_has_time_to_drain_and_to_close_its_envs():
    job = make_job(drainSeconds=300, health={"closeTimeoutSeconds": 20})
    assert worker_pod(job, PINNED)["spec"]["terminationGracePeriodSeconds"] == 330


def test_jobs_that_share_a_ray_cluster_may_reach_each_other_and_its_nodes_alone():
    def admitted(job):
        [nodes, _] = network_policy(job, Peers(monitors=[{"podSelector": {}}]))["spec"]["ingress"]
        return [peer["podSelector"]["matchLabels"] for peer in nodes["from"]]

    def labels_of(**ray):
        return worker_pod(make_job(ray=ray), PINNED)["metadata"]["labels"].items()

    assert admitted(make_job()) == [{"gymfleet.dev/job": "job"}]
    _, kuberay, neighbours = admitted(make_job(ray={"cluster": "shared"}))
    assert kuberay == {"ray.io/cluster": "shared"}
    assert neighbours.items() <= labels_of(cluster="shared")
    assert not neighbours.items() <= labels_of(cluster="other")


def test_mode_gpu_gives_the_worker_container_its_gpus_and_keeps_the_users_tolerations():
    spot = {"key": "spot", "operator": "Exists"}
    job = make_job(
        rendering={"mode": "gpu", "gpus": 2, "runtimeClassName": "nvidia"},
        resources={"limits": {"memory": "8Gi"}},
        podTemplate={"spec": {"tolerations": [spot]}},
    )
    pod = worker_pod(job, PINNED)["spec"]
    [worker], [display] = pod["containers"], pod["initContainers"]
    variables = {name: item.get("value") for name, item in by_name(worker["env"]).items()}
    assert worker["resources"]["limits"] == {"memory": "8Gi", "nvidia.com/gpu": "2"}
    assert "nvidia.com/gpu" not in display["resources"]["limits"]
    assert pod["tolerations"][:2] == [
        spot,
        {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"},
    ]
    assert (pod["runtimeClassName"], variables[GPUS_VARIABLE], variables["DISPLAY"]) == ("nvidia", "2", ":99")
    assert "graphics" in variables["NVIDIA_DRIVER_CAPABILITIES"].split(",")


def test_mode_egl_has_no_display_and_a_gpu_for_the_policy_alone_reaches_ray():
    job = make_job(rendering={"mode": "egl"}, resources={"limits": {"nvidia.com/gpu": 1}})
    pod = worker_pod(job, PINNED)["spec"]
    variables = by_name(pod["containers"][0]["env"])
    assert ("initContainers" in pod, "DISPLAY" in variables, variables[GPUS_VARIABLE]["value"]) == (
        False,
        False,
        "1",
    )


def test_the_latest_reports_that_fit_a_config_map_are_kept():
    reports = {f"{number:02}.json": "é" * 150_000 for number in range(20)}
    assert list(fault_reports(make_job(), reports)["data"]) == ["19.json", "18.json", "17.json"]


def test_a_buckets_secret_reaches_the_driver_and_the_workers_beside_a_templates_own():
    template = {"spec": {"containers": [{"name": "worker", "envFrom": [{"configMapRef": {"name": "own"}}]}]}}
    output = {"url": "s3://a/b", "secretName": "keys", "endpoint": "http://minio:9000"}
    job = make_job(collect={"episodes": 1}, output=output, podTemplate=template)
    [driver], [worker] = (
        driver_job(job, PINNED)["spec"]["template"]["spec"]["containers"],
        worker_pod(job, PINNED)["spec"]["containers"],
    )
    variables = {it["name"]: it.get("value") for it in driver["env"]}
    assert (variables["GYMFLEET_OUTPUT"], variables["AWS_ENDPOINT_URL"]) == ("s3://a/b", "http://minio:9000")
    assert worker["envFrom"] == [*driver["envFrom"], {"configMapRef": {"name": "own"}}]
    assert driver["envFrom"] == [{"secretRef": {"name": "keys"}}]


def test_only_the_driver_gets_the_key_of_wandb_and_can_start_without_it():
    log = {"wandb": {"project": "robots", "keySecret": "mine"}}
    job = make_job(evaluate={"episodes": 1, "policies": [{"name": "a"}], "log": log})
    [driver] = driver_job(job, PINNED)["spec"]["template"]["spec"]["containers"]
    secret = {"name": "mine", "key": "api_key", "optional": True}
    assert {"name": "WANDB_API_KEY", "valueFrom": {"secretKeyRef": secret}} in driver["env"]
    assert "WANDB" not in str(worker_pod(job, PINNED))


def test_the_limit_that_the_api_server_once_filled_in_replaces_no_worker():
    def revision_with(**health):
        return revision(make_job(health=health), "worker", "image")

    assert revision_with() == revision_with(maxFailedEpisodes="1%") != revision_with(maxFailedEpisodes="2%")
