from gymfleet.spec.status import Status
from gymfleet_operator.plan import MAX_CREATES
from tests.support.jobs import make_job
from tests.unit.observations import add_pod, names, observed, replace_pod, settled, steps

COLLECT = {"episodes": 5}
PULLING = {"waiting": {"reason": "ErrImagePull"}}


def test_a_new_job_gets_all_its_parts():
    assert steps(observed(replicas=2, collect=COLLECT)) == [
        "+service",
        "+secret",
        "+head",
        "+driver",
        "+worker",
        "+worker",
    ]
    assert steps(observed(replicas=0)) == ["+service", "+secret", "+head"]


def test_a_settled_job_needs_nothing():
    assert steps(settled(replicas=3, collect=COLLECT)) == []


def test_creation_is_bounded_in_one_pass():
    assert steps(observed(replicas=10_000)).count("+worker") == MAX_CREATES


def test_a_failed_pod_is_replaced_but_not_in_a_tight_loop():
    assert steps(replace_pod(settled(), "worker", phase="Failed")) == ["-odd", "+worker"]
    assert steps(replace_pod(settled(), "head", phase="Failed")) == ["+secret", "-odd", "+head"]
    assert steps(replace_pod(settled(), "worker", phase="Failed", age=1)) == []


def test_scaling_down_takes_unready_and_then_young_pods():
    seen = settled(replicas=1)
    add_pod(seen, "worker", name="young", age=1)
    add_pod(seen, "worker", name="unready", ready=False, age=999)
    assert steps(seen) == ["-young", "-unready"]
    seen.job = make_job(replicas=2)
    assert steps(seen) == ["-unready"]


def test_a_new_env_replaces_the_workers_alone():
    seen = settled()
    seen.job = make_job(env={"id": "Pendulum-v1"})
    assert steps(seen) == [*names(seen, "worker"), "+worker"]


def test_a_new_image_spares_the_head_and_driver_of_a_running_collect():
    seen = settled(collect=COLLECT)
    seen.job = make_job(collect=COLLECT, image="new")
    assert steps(seen) == [*names(seen, "worker"), "+worker"]


def test_a_new_image_replaces_a_driver_that_never_started():
    seen = replace_pod(settled(collect=COLLECT), "driver", state=PULLING)
    seen.job = make_job(collect=COLLECT, image="new")
    assert {"-job-driver", "+head", "+worker"} <= set(steps(seen))


def test_a_finished_job_releases_its_pods_and_never_runs_again():
    seen = settled(replicas=2, collect=COLLECT)
    seen.previous = Status(phase="Succeeded")
    assert steps(seen) == names(seen, "head", "worker")
    seen.pods, seen.driver_job, seen.service = [], None, None
    assert steps(seen) == []


def test_an_extra_container_does_not_keep_a_finished_driver_running():
    statuses = [
        {"name": "driver", "state": {"terminated": {"exitCode": 0}}},
        {"name": "extra", "state": {"running": {}}},
    ]
    seen = replace_pod(settled(collect=COLLECT), "driver", containerStatuses=statuses)
    seen.previous = Status(phase="Succeeded")
    assert steps(seen)[-1] == "-job-driver"


def test_without_its_secret_a_fleet_starts_over():
    missing = {
        "waiting": {"reason": "CreateContainerConfigError", "message": 'secret "job-ray-token" not found'}
    }
    seen = replace_pod(settled(replicas=2), "worker", state=missing)
    assert steps(seen) == names(seen, "head", "worker")
