"""The pods of an evaluation that has checkpoints."""

import json

import pytest
from pydantic import ValidationError

from gymfleet.spec import names as constants
from gymfleet.spec.reports import DriverReport
from gymfleet.spec.status import EvaluationStatus, PolicyStatus
from gymfleet_operator.manifests.driver import driver_job
from gymfleet_operator.manifests.policy import policy_pod
from gymfleet_operator.manifests.worker import worker_pod
from gymfleet_operator.objects import Pod
from gymfleet_operator.status.compute import status_of
from tests.support.jobs import make_job
from tests.unit.operator.observations import add_worker, holding, names, observed, settled, steps

SHARED = {"name": "a", "policy": "a:b", "checkpoints": "runs/model_*", "shared": {}}
WATCH = {"episodes": 1, "policies": [SHARED], "watchSeconds": 60}
BUCKET = {"path": "runs", "url": "s3://models/ppo/", "secretName": "keys", "endpoint": "http://minio"}


def report(*states, waiting=None):
    policies = [PolicyStatus(name=name, state=state) for name, state in zip("abc", states, strict=False)]
    return DriverReport(evaluation=EvaluationStatus(policies=policies, waiting=waiting))


def add_policy_pod(seen, position):
    pod = policy_pod(seen.job, seen.pinned, position)
    pod["metadata"] |= {"name": f"of-{position}", "uid": "a", "creationTimestamp": seen.now.isoformat()}
    seen.pods.append(Pod(pod | {"status": {}}))


def pods(**spec):
    """The specs of the driver's, a worker's and the first policy's pod."""
    seen = observed(**spec)
    driver = driver_job(seen.job, seen.pinned)["spec"]["template"]
    return (
        driver["spec"],
        worker_pod(seen.job, seen.pinned)["spec"],
        policy_pod(seen.job, seen.pinned, 0)["spec"],
    )


def mounts(pod):
    claims = {
        it["name"]: it["persistentVolumeClaim"] for it in pod["volumes"] if "persistentVolumeClaim" in it
    }
    return {
        it["mountPath"]: (claims[it["name"]]["claimName"], it.get("readOnly", False))
        for it in pod["containers"][0]["volumeMounts"]
        if it["name"] in claims
    }


def test_a_watch_starts_with_no_worker_and_gets_its_pods_for_a_checkpoint():
    seen = settled(evaluate=WATCH, replicas=2)
    seen.pods = seen.with_role("head", "driver")
    assert steps(seen) == []
    seen.driver_report = report("Waiting", waiting=True)
    status = status_of(seen, [])
    assert steps(seen) == []
    assert (status.phase, status.ready, holding(status)) == ("Running", "0/0", {"Ready"})
    assert status.condition("Ready").reason == "WaitingForCheckpoint"
    seen.driver_report = report("Running")
    assert steps(seen) == ["+policy", "+worker", "+worker"]


def test_the_pods_go_between_checkpoints_and_a_silent_driver_changes_nothing():
    seen = settled(evaluate=WATCH, replicas=2)
    add_policy_pod(seen, 0)
    for waiting, expected in (None, []), (True, names(seen, "policy", "worker")):
        seen.driver_report = report("Waiting", waiting=waiting)
        assert sorted(steps(seen)) == sorted(expected)
        seen.previous, seen.driver_report = status_of(seen, []), None
        assert sorted(steps(seen)) == sorted(expected)


def test_with_autoscaling_a_waiting_job_keeps_its_workers_for_idle_seconds():
    seen = settled(evaluate=WATCH, autoscaling={"maxReplicas": 4, "idleSeconds": 100})
    seen.pods = seen.with_role("head", "driver")
    add_worker(seen, "idle", 99)
    seen.driver_report = report("Running")
    seen.previous, seen.driver_report = status_of(seen, []), report("Waiting", waiting=True)
    seen.ray_report = seen.ray_report.model_copy(update={"calm_seconds": 1000})
    assert steps(seen) == []
    seen.ray_report.idle_seconds["idle"] = 100
    assert steps(seen) == ["-idle"]


def test_a_policy_that_will_play_again_keeps_its_pods_until_another_needs_their_place():
    policies = [SHARED, {"name": "b"}, SHARED | {"name": "c"}]
    seen = settled(evaluate={"episodes": 1, "policies": policies})
    add_policy_pod(seen, 0)
    for states, expected in [
        (("Waiting", "Waiting", "Waiting"), []),
        (("Waiting", "Running", "Waiting"), []),
        (("Waiting", "Waiting", "Running"), ["-of-0", "+policy"]),
        (("Finished", "Running", "Waiting"), ["-of-0"]),
    ]:
        seen.driver_report = report(*states)
        assert steps(seen) == expected


def test_the_driver_sees_a_claim_of_checkpoints_where_the_others_do():
    large = [{"path": "runs", "claimName": "models", "roles": ["policy"]}, BUCKET | {"path": "maps"}]
    driver, worker, shared = pods(evaluate=WATCH, largeFiles=large)
    assert mounts(driver) == mounts(shared) == {"/app/runs": ("models", True)}
    assert (mounts(worker), driver.get("initContainers")) == ({}, None)
    for pod in pods(evaluate=WATCH, source={"claimName": "work"}):
        assert (mounts(pod), pod["containers"][0]["workingDir"]) == ({"/source": ("work", True)}, "/source")


@pytest.mark.parametrize("shared", [{}, None])
def test_checkpoints_on_the_outputs_claim_can_be_read_where_they_load(shared):
    first = {"name": "a", "policy": "a:b", "shared": {}}
    watched = {"name": "b", "policy": "a:b", "checkpoints": "/output/ppo/*", "shared": shared}
    policies = [first, watched] if shared is None else [watched, first]
    driver, worker, policy = pods(evaluate=WATCH | {"policies": policies}, output={"claimName": "data"})
    loader, other = (worker, policy) if shared is None else (policy, worker)
    assert mounts(driver) == {"/output": ("data", False)}
    assert (mounts(loader), mounts(other)) == ({"/output": ("data", True)}, {})


@pytest.mark.parametrize(
    ("pattern", "place"),
    [
        ("./runs/model_*", {"largeFiles": [BUCKET]}),
        ("s3://models/ppo/model_*", {"largeFiles": [BUCKET]}),
        ("s3://models/ppo/model_*", {"output": {key: BUCKET[key] for key in BUCKET if key != "path"}}),
    ],
)
def test_a_buckets_keys_reach_the_pods_that_read_it_and_nothing_is_downloaded_ahead(pattern, place):
    driver, worker, shared = pods(evaluate=WATCH | {"policies": [SHARED | {"checkpoints": pattern}]}, **place)
    for pod in driver, shared:
        [main] = pod["containers"]
        assert {"secretRef": {"name": "keys"}} in main["envFrom"]
        assert {"name": constants.ENDPOINT_VARIABLE, "value": "http://minio"} in main["env"]
    assert not worker["containers"][0].get("envFrom")
    assert not any(pod.get("initContainers") for pod in (driver, worker, shared))
    job = next(it["value"] for it in driver["containers"][0]["env"] if it["name"] == constants.JOB_VARIABLE)
    assert json.loads(job)["spec"]["evaluate"]["policies"][0]["checkpoints"] == "s3://models/ppo/model_*"


def test_a_bucket_that_also_has_another_policy_is_downloaded():
    policies = [SHARED, {"name": "b", "policy": "runs/baseline.zip"}]
    _, worker, _ = pods(evaluate=WATCH | {"policies": policies}, largeFiles=[BUCKET])
    assert BUCKET["url"] in worker["initContainers"][0]["args"]


def test_two_sets_of_keys_for_the_driver_are_refused():
    make_job(evaluate=WATCH, largeFiles=[BUCKET], output={"url": "gs://scores/a", "secretName": "other"})
    with pytest.raises(ValidationError, match="give both the same secretName and endpoint"):
        make_job(evaluate=WATCH, largeFiles=[BUCKET], output={"url": "s3://scores/a", "secretName": "other"})
