"""What the operator does about workers that cannot keep a simulator alive."""

from datetime import timedelta

import pytest

from gymfleet.spec.reports import WorkerReport
from gymfleet_operator.planning.actions import Delete
from gymfleet_operator.planning.failing_workers import reset_after_change
from gymfleet_operator.planning.plan import plan
from gymfleet_operator.status.compute import status_of
from tests.support.jobs import make_job
from tests.unit.operator.observations import add_pod, observed, settled

COLLECT = {"episodes": 5}


def fail_every_new_worker(seen, passes=10, healthy=0, **report):
    """Passes of the operator, a minute apart. Returns how many workers it replaced."""
    replaced = 0
    for _ in range(passes):
        for _ in range(seen.job.spec.replicas - len(seen.with_role("worker"))):
            add_pod(seen, "worker", ready=False)
        for pod in seen.with_role("worker")[healthy:]:
            pod.body["status"]["conditions"] = []
            seen.worker_reports[pod.name] = WorkerReport(
                ready=False, reason="EnvFailed", message="why", **report
            )
        gone = {a.metadata["name"] for a in plan(seen) if isinstance(a, Delete) and "alive" in a.why}
        seen.previous = status_of(seen, [])
        seen.pods = [pod for pod in seen.pods if pod.name not in gone]
        seen.now += timedelta(minutes=1)
        replaced += len(gone)
    return replaced


@pytest.mark.parametrize(("mistake", "replaced"), [(False, 2), (True, 0)])
def test_an_env_that_never_starts_fails_the_job_with_its_own_error(mistake, replaced):
    seen = observed(replicas=2)
    assert fail_every_new_worker(seen, mistake=mistake) == replaced
    failed = seen.previous.condition("Failed")
    assert (seen.previous.phase, failed.reason, failed.message) == ("Failed", "EnvFailed", "why")
    assert reset_after_change(seen.job, seen.previous).finished
    assert reset_after_change(make_job(replicas=2, env={"id": "Mended-v0"}), seen.previous).phase == "Pending"


@pytest.mark.parametrize(
    ("spec", "healthy", "phase"),
    [({}, 0, "Running"), ({"collect": COLLECT}, 0, "Failed"), ({"collect": COLLECT}, 1, "Running")],
    ids=["a standing fleet", "a collect", "a collect with one good worker"],
)
def test_workers_of_a_job_that_has_worked_are_replaced_three_times(spec, healthy, phase):
    seen = settled(replicas=2, **spec)
    seen.previous = status_of(seen, [])
    assert fail_every_new_worker(seen, passes=10, healthy=healthy) == 3 * (2 - healthy)
    # After that, only where the env works on another pod, and at most once in ten minutes.
    assert fail_every_new_worker(seen, passes=30, healthy=healthy) == 3 * healthy
    assert seen.previous.phase == phase
    if phase == "Failed":
        assert "job-driver" in [action.metadata["name"] for action in plan(seen)]
        assert reset_after_change(make_job(image="new", **spec), seen.previous).finished


def test_an_env_whose_build_takes_its_whole_container_down_fails_the_job():
    seen, killed = observed(), {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    worker = {"name": "worker", "state": {"running": {}}, "lastState": killed, "restartCount": 3}
    for _ in range(2):
        seen.pods = []
        add_pod(seen, "worker", ready=False, containerStatuses=[worker])
        seen.previous = status_of(seen, [])
        seen.now += timedelta(minutes=1)
    assert "raise spec.resources.limits.memory" in seen.previous.condition("Failed").message
