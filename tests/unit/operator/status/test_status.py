from datetime import timedelta

import pytest

from gymfleet.spec.model import Spec
from gymfleet.spec.reports import DriverReport, WorkerReport
from gymfleet.spec.status import Summary
from gymfleet_operator.status.compute import status_of
from gymfleet_operator.status.events import status_events
from gymfleet_operator.status.not_ready import refusal
from tests.unit.operator.observations import holding, observed, replace_pod, settled

COLLECT = {"episodes": 5}
OOM = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}


def ended_with(report):
    state = {"terminated": {"exitCode": 42 if report.error else 0, "message": report.fitted()}}
    return replace_pod(settled(collect=COLLECT), "driver", state=state)


def test_from_pending_to_running():
    new, ready = (
        status_of(observed(replicas=2), []),
        status_of(settled(replicas=2, simulatorsPerReplica=3), []),
    )
    assert (new.phase, new.ready, holding(new)) == ("Pending", "0/2", {"Progressing"})
    assert (ready.phase, ready.ready, holding(ready), ready.simulators.ready) == (
        "Running",
        "2/2",
        {"Ready"},
        6,
    )
    assert (ready.ray.address, ready.ray.resource) == ("job-head.team.svc:6379", "gymfleet/team/job")


def test_a_fleet_at_zero_is_ready():
    assert holding(status_of(settled(replicas=0), [])) == {"Ready"}


@pytest.mark.parametrize(("written", "mode"), [({}, "egl"), ({"mode": "none"}, "none")])
def test_the_columns_show_a_benchmark_and_the_mode_that_it_runs_in(written, mode):
    status = status_of(observed(env={"benchmark": "aloha/insertion"}, rendering=written), [])
    assert (status.env, status.rendering) == ("aloha/insertion", mode)


def test_time_alone_changes_nothing():
    seen = settled()
    seen.previous = status_of(seen, [])
    seen.now += timedelta(hours=1)
    assert status_of(seen, []) == seen.previous


@pytest.mark.parametrize(
    ("details", "reason", "expected"),
    [
        (
            {"state": {"waiting": {"reason": "ImagePullBackOff", "message": "denied"}}},
            "ImagePullFailed",
            "worker:1: denied",
        ),
        ({"state": OOM}, "ContainerFailed", "raise spec.resources.limits.memory"),
        ({"phase": "Failed", "message": "low on disk"}, "PodFailed", "low on disk"),
        (
            {
                "conditions": [
                    {"type": "PodScheduled", "status": "False", "message": "Insufficient cpu. preemption: no"}
                ]
            },
            "Unschedulable",
            "fits no node: Insufficient cpu;",
        ),
        (
            {
                "containerStatuses": [
                    {"name": "worker", "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": OOM}
                ]
            },
            "ContainerFailed",
            "ran out of memory",
        ),
    ],
)
def test_a_stuck_pod_is_named_with_its_cause_ahead_of_one_that_is_starting(details, reason, expected):
    seen = replace_pod(settled(), "worker", **details)
    seen.pods = seen.with_role("worker")
    status = status_of(seen, [])
    assert (status.condition("Ready").reason, holding(status)) == (reason, {"Degraded"})
    assert expected in status.condition("Ready").message


def test_an_envs_error_reaches_the_condition_and_one_event():
    seen = replace_pod(settled(), "worker")
    seen.worker_reports["odd"] = WorkerReport(ready=False, reason="EnvFailed", message="no such env")
    status = status_of(seen, [])
    [event] = status_events(seen.previous, status)
    assert (event.reason, event.warning) == ("EnvFailed", True)
    assert event.message.startswith("no such env")
    assert status_events(status, status) == []


def test_a_refusal_reads_the_same_whatever_name_was_generated():
    one, other = (
        refusal("worker", f'pods "job-worker-{name}" is forbidden: exceeded quota: q', observed().job.spec)
        for name in "ab"
    )
    assert one == other
    assert one.reason == "QuotaExceeded"


def test_a_result_stays_when_the_driver_is_gone_and_the_spec_changes():
    seen = ended_with(DriverReport(summary=Summary(episodes=5, steps=50)))
    seen.previous = status_of(seen, [])
    seen.pods, seen.driver_job, seen.metadata["generation"] = [], None, 2
    status = status_of(seen, [])
    assert (status.phase, status.collect.steps, status.ready, holding(status)) == (
        "Succeeded",
        50,
        "0/0",
        {"Complete"},
    )
    assert status.condition("Complete").observed_generation == 2


def test_a_new_kind_of_built_in_work_is_reported_under_its_own_name(monkeypatch):
    seen = ended_with(DriverReport())
    work = seen.job.spec.collect
    seen.job = seen.job.with_spec(collect=None)
    monkeypatch.setattr(Spec, "work", work)
    monkeypatch.setattr(Spec, "work_field", "survey")
    status = status_of(seen, [])
    assert (status.phase, status.collect) == ("Succeeded", None)
    assert status.condition("Complete").reason == "SurveySucceeded"
    assert "check spec.survey.shared.podTemplate" in refusal("policy", "no", seen.job.spec).message


def test_a_dead_driver_ends_the_job_only_past_the_backoff_limit_and_progress_is_kept():
    seen = settled(collect=COLLECT)
    seen.driver_report = DriverReport(summary=Summary(episodes=3))
    seen.previous = status_of(seen, [])
    seen.driver_report = None
    status = status_of(replace_pod(seen, "driver", state=OOM, phase="Failed"), [])
    assert (status.phase, status.collect.episodes, holding(status)) == ("Running", 3, {"Progressing"})
    seen.driver_job["status"] = {"conditions": [{"type": "Failed", "status": "True"}]}
    status = status_of(seen, [])
    assert (status.phase, status.collect.episodes, holding(status)) == ("Failed", 3, {"Failed"})
    assert "spec.collect.resources.limits.memory" in status.condition("Failed").message


def test_the_drivers_own_error_is_the_message():
    assert (
        status_of(ended_with(DriverReport(error="disk full")), []).condition("Failed").message == "disk full"
    )


@pytest.mark.parametrize(
    ("ended", "job_is", "phase", "reason", "words"),
    [
        ({"exitCode": 0}, None, "Succeeded", "DriverSucceeded", "exited with status 0"),
        ({"exitCode": 1, "message": "a\nKeyError: 2"}, "Failed", "Failed", "DriverFailed", "1: KeyError: 2"),
        (OOM["terminated"], "Failed", "Failed", "DriverFailed", "spec.driver.resources.limits.memory"),
        # What a trainer prints is no report of ours, whatever it looks like.
        ({"exitCode": 1, "message": '{"error": null}'}, "Failed", "Failed", "DriverFailed", "status 1"),
    ],
)
def test_a_trainers_exit_decides_the_phase(ended, job_is, phase, reason, words):
    seen = replace_pod(settled(driver={"command": ["a"]}), "driver", state={"terminated": ended})
    seen.driver_job["status"] = {"conditions": [{"type": job_is, "status": "True"}]}
    status = status_of(seen, [])
    [verdict] = (status.condition(kind) for kind in holding(status))
    assert (status.phase, verdict.reason, status.collect) == (phase, reason, None)
    assert words in verdict.message


def test_an_interrupted_trainer_ends_nothing():
    seen = settled(driver={"command": ["a"]})
    replace_pod(seen, "driver", state={"terminated": {"exitCode": 143}}, phase="Failed")
    assert status_of(seen, []).phase == "Running"
