"""Suspending, deadlines, the time to live, and queues."""

from datetime import timedelta

import pytest

from gymfleet.spec.status import Replacements, Status, timestamp
from gymfleet_operator.planning.failing_workers import reset_after_change
from gymfleet_operator.planning.lifetime import seconds_left
from gymfleet_operator.planning.plan import plan
from gymfleet_operator.status.compute import status_of
from tests.support.jobs import make_job
from tests.unit.operator.observations import NOW, holding, names, replace_pod, settled, steps

DRIVER = {"command": ["train"]}
DONE = {"terminated": {"exitCode": 0}}


def later(seen, seconds):
    """Stores the status, as a pass does, and lets time go by."""
    seen.previous = status_of(seen, [])
    seen.now += timedelta(seconds=seconds)
    return status_of(seen, [])


def being_deleted(seen, grace):
    seen.driver_job["metadata"]["deletionTimestamp"] = timestamp(NOW)
    seen.with_role("driver")[0].body["metadata"]["deletionTimestamp"] = timestamp(
        NOW + timedelta(seconds=grace)
    )


def test_a_suspended_fleet_has_no_pods_and_gets_them_back():
    seen = settled(replicas=2, suspend=True)
    assert steps(seen) == names(seen, "head", "worker")
    seen.pods = []
    status = later(seen, 1)
    assert (status.phase, status.ready, holding(status), steps(seen)) == (
        "Suspended",
        "0/0",
        {"Suspended"},
        [],
    )
    seen.job = make_job(replicas=2)
    assert steps(seen) == ["+secret", "+head", "+worker", "+worker"]
    assert (later(seen, 1).phase, holding(later(seen, 1))) == ("Pending", {"Progressing"})


def test_the_fleet_outlasts_a_stopping_driver_but_not_its_grace_period():
    seen = settled(driver=DRIVER, suspend=True)
    assert steps(seen) == ["-job-driver"]
    being_deleted(seen, grace=30)
    assert steps(seen) == []
    later(seen, 31)
    assert steps(seen) == names(seen, "head", "worker")


def test_a_driver_that_is_killed_by_suspending_is_no_failure_and_gets_no_twin():
    seen = replace_pod(settled(driver=DRIVER), "driver", state={"terminated": {"exitCode": 137}})
    seen.driver_job["status"] = {"conditions": [{"type": "Failed", "status": "True"}]}
    assert status_of(seen, []).phase == "Failed"
    being_deleted(seen, grace=0)
    assert (status_of(seen, []).phase, steps(seen)) == ("Running", [])


@pytest.mark.parametrize("late", [{"suspend": True}, {"activeDeadlineSeconds": 1}])
def test_a_result_that_is_already_there_counts(late):
    seen = settled(driver=DRIVER)
    later(seen, 5)
    seen.job = make_job(driver=DRIVER, **late)
    replace_pod(seen, "driver", state=DONE)
    assert (status_of(seen, []).phase, steps(seen)) == ("Succeeded", [])


def test_a_deadline_fails_the_job_once_its_driver_has_stopped():
    seen = settled(driver=DRIVER, activeDeadlineSeconds=10)
    assert later(seen, 9).phase == "Running"
    assert seconds_left(seen.job.spec, seen.previous, seen.now) == 1
    stopping = later(seen, 1)
    assert (stopping.phase, holding(stopping), steps(seen)) == ("Running", {"Progressing"}, ["-job-driver"])
    being_deleted(seen, grace=30)
    seen.pods.remove(*seen.with_role("driver"))
    failed = later(seen, 1).condition("Failed")
    assert (failed.reason, "10 s (spec.activeDeadlineSeconds)" in failed.message) == (
        "DeadlineExceeded",
        True,
    )
    assert steps(seen) == names(seen, "head", "worker")


def test_a_driver_that_cannot_be_stopped_is_named_as_what_holds_the_next_one_up():
    seen = settled(driver=DRIVER)
    being_deleted(seen, grace=30)
    degraded = later(seen, 31).condition("Degraded")
    assert (degraded.status, degraded.reason, "node is lost" in degraded.message) == (
        "True",
        "PodStuck",
        True,
    )


def test_a_deadline_begins_anew_after_a_suspension():
    seen = settled(activeDeadlineSeconds=10)
    later(seen, 9)
    seen.job = make_job(activeDeadlineSeconds=10, suspend=True)
    assert later(seen, 100).phase == "Suspended"
    seen.job = make_job(activeDeadlineSeconds=10)
    assert [later(seen, seconds).phase for seconds in (9, 1)] == ["Running", "Failed"]


def test_a_new_env_does_not_revive_a_fleet_that_is_past_its_deadline():
    seen = settled(activeDeadlineSeconds=1)
    note = Replacements(revision="old", rounds=1, last_time=timestamp(NOW))
    assert (
        reset_after_change(seen.job, later(seen, 1).model_copy(update={"replacements": note})).phase
        == "Failed"
    )


def test_the_time_to_live_runs_from_the_end():
    seen = settled(driver=DRIVER, ttlSecondsAfterFinished=60)
    assert seconds_left(seen.job.spec, later(seen, 1000), seen.now) is None
    replace_pod(seen, "driver", state=DONE)
    assert [seconds_left(seen.job.spec, later(seen, seconds), seen.now) for seconds in (20, 50)] == [40, 0]


def test_an_expired_job_is_deleted_as_it_was_read_once_its_driver_has_stopped():
    seen = settled(driver=DRIVER, ttlSecondsAfterFinished=60)
    seen.previous = Status(phase="Failed", completion_time=timestamp(NOW))
    seen.now += timedelta(seconds=60)
    assert "-job" not in steps(seen)
    [action] = plan(replace_pod(seen, "driver", state=DONE))
    identity = {"namespace": "team", "name": "job", "uid": "0123456789", "resourceVersion": "7"}
    assert (action.kind, action.metadata) == ("RolloutJob", identity | {"generation": 1})
    seen.now -= timedelta(seconds=1)
    assert "-job" not in steps(seen)


def test_a_gated_pod_is_left_alone_however_old_and_the_status_names_the_gate():
    gated = [{"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}]
    seen = replace_pod(
        settled(), "worker", age=10**6, conditions=gated, containerStatuses=[], phase="Pending"
    )
    seen.with_role("worker")[0].body["spec"] = {"schedulingGates": [{"name": "example.com/quota"}]}
    status = status_of(seen, [])
    assert (steps(seen), holding(status)) == ([], {"Progressing"})
    assert status.condition("Ready").message == "pod odd is held by the scheduling gate example.com/quota"


def test_a_drivers_job_that_a_queue_holds_is_left_alone_until_its_settings_change():
    seen = settled(driver=DRIVER)
    seen.pods.remove(*seen.with_role("driver"))
    seen.driver_job["spec"]["suspend"] = True
    seen.driver_job["status"] = {"conditions": [{"type": "Suspended", "status": "True"}]}
    assert (steps(seen), status_of(seen, []).condition("Ready").reason) == ([], "Queued")
    seen.job = make_job(driver=DRIVER | {"image": "smaller"})
    assert steps(seen) == ["-job-driver"]
