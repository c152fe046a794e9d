import pytest

from gymfleet.spec.reports import WorkerReport
from gymfleet.spec.status import Status
from gymfleet_operator.manifests.access import Peers
from gymfleet_operator.planning.actions import SaveFaultReports, SetNetworkPolicy
from gymfleet_operator.planning.plan import budget_minimum, plan
from gymfleet_operator.status.compute import status_of
from tests.support.jobs import make_job
from tests.unit.operator.observations import (
    add_fault,
    add_pod,
    add_worker,
    holding,
    names,
    observed,
    replace_pod,
    settled,
    steps,
)

COLLECT = {"episodes": 5}
PEERS = Peers(monitors=[{"podSelector": {}}])
PENDING = {"ready": False, "state": {"waiting": {"reason": "ContainerCreating"}}}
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


@pytest.mark.parametrize(("present", "created"), [(0, 100), (300, 300), (1500, 1000)])
def test_one_pass_doubles_the_workers_within_bounds(present, created):
    seen = settled(replicas=present)
    seen.job = make_job(replicas=10_000)
    assert steps(seen).count("+worker") == created


def test_a_failed_pod_is_replaced_but_not_in_a_tight_loop():
    assert steps(replace_pod(settled(), "worker", phase="Failed")) == ["-odd", "+worker"]
    assert steps(replace_pod(settled(), "head", phase="Failed")) == ["+secret", "-odd", "+head"]
    assert steps(replace_pod(settled(), "worker", phase="Failed", age=1)) == []


def test_scaling_down_takes_the_unready_then_the_idle_and_then_the_least_busy():
    seen = settled(replicas=0)
    add_worker(seen, "two leases", idle=0, leases=2, age=1)
    add_worker(seen, "one lease", idle=0, leases=1)
    add_worker(seen, "a plain actor", idle=0)
    add_worker(seen, "just idle", idle=1)
    add_worker(seen, "long idle", idle=99)
    add_pod(seen, "worker", name="unready", ready=False, age=999)
    seen.job = make_job(replicas=1)
    assert steps(seen) == ["-unready", "-long idle", "-just idle", "-a plain actor", "-one lease"]


@pytest.mark.parametrize(
    "change", [{"env": {"id": "Pendulum-v1"}}, {"image": "new"}, {"rendering": {"mode": "xvfb"}}]
)
def test_a_change_surges_first_and_leaves_the_head_alone(change):
    seen = settled()
    old = names(seen, "worker")
    seen.job = make_job(**change)
    assert steps(seen) == ["+worker"]
    add_pod(seen, "worker", name="new", ready=False)
    assert steps(seen) == []
    seen.pods.pop()
    add_pod(seen, "worker", name="new")
    assert steps(seen) == old


def test_an_update_that_halts_says_why_and_fails_no_job():
    seen = settled(collect=COLLECT, replicas=2)
    seen.job = make_job(collect=COLLECT, replicas=2, image="new")
    assert status_of(seen, []).condition("Progressing").message == "0 of 2 workers have been replaced"
    add_pod(seen, "worker", name="new", ready=False)
    seen.worker_reports["new"] = WorkerReport(
        ready=False, reason="EnvFailed", message="no such env", mistake=True
    )
    status = status_of(seen, [])
    assert (steps(seen), status.phase, holding(status)) == ([], "Running", {"Degraded"})
    assert "halted, and 2 of the earlier workers go on: no such env" in status.condition("Degraded").message


def test_workers_that_are_of_no_use_are_all_replaced_at_once():
    seen = settled(replicas=0)
    for _ in range(8):
        add_pod(seen, "worker", ready=False, state=PULLING)
    seen.job = make_job(replicas=8, image="new")
    assert sorted(steps(seen)) == sorted(names(seen, "worker") + ["+worker"] * 8)


def test_a_head_takes_a_new_image_only_if_it_does_not_work():
    seen = replace_pod(settled(replicas=0), "head", state=PULLING)
    seen.job = make_job(replicas=0, image="new")
    assert steps(seen) == ["+secret", "-odd", "+head"]


@pytest.mark.parametrize("ray", [{}, {"cluster": "shared"}])
def test_a_head_or_watcher_gets_no_image_that_has_not_run(ray):
    seen = settled(ray=ray)
    seen.job, seen.previous = make_job(ray=ray, image="new"), Status(env_has_started=True)
    add_pod(seen, "worker", ready=False, state=PULLING)
    assert steps(seen) == []
    seen.pods[0].body["status"]["conditions"] = []
    assert (steps(seen), seen.head_image) == ([], "worker:1")
    add_pod(seen, "worker", ready=False)
    assert (f"+{seen.job.spec.ray.role}" in steps(seen), seen.head_image) == (True, "new")


def test_a_worker_that_cannot_reach_a_head_that_works_is_told():
    seen = replace_pod(settled(), "worker")
    seen.worker_reports["odd"] = WorkerReport(ready=False, reason="RayUnreachable")
    assert status_of(seen, []).condition("Ready").reason == "RayUnreachable"
    assert status_of(replace_pod(seen, "head", name="head"), []).condition("Ready").reason == "Starting"


def test_a_job_that_joins_another_cluster_gets_a_watcher_and_no_head():
    assert steps(observed(ray={"cluster": "shared"})) == ["+watcher", "+worker"]
    seen = settled(replicas=0)
    seen.job = make_job(replicas=0, ray={"cluster": "shared"})
    assert steps(seen) == [*names(seen, "head"), "+watcher"]


def test_a_new_image_replaces_a_driver_that_never_started():
    seen = replace_pod(settled(collect=COLLECT), "driver", state=PULLING)
    seen.job = make_job(collect=COLLECT, image="new")
    assert {"-job-driver", "+worker"} <= set(steps(seen))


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


def test_the_network_policy_comes_before_any_pod_until_the_job_has_ended():
    seen = observed()
    assert plan(seen, PEERS) == [SetNetworkPolicy(PEERS), *plan(seen)]
    seen.previous = Status(phase="Succeeded")
    assert plan(seen, PEERS) == []


def test_a_new_faults_report_is_saved_once_and_before_its_pod_goes():
    seen = replace_pod(settled(suspend=True), "worker", podIP="127.0.0.1")
    [pod] = seen.with_role("worker")
    fault = add_fault(seen, pod)
    first, *rest = plan(seen)
    assert (first, rest[-1].metadata["name"]) == (SaveFaultReports({fault: pod}), "odd")
    seen.previous = status_of(seen, [])
    assert plan(seen) == rest


def test_a_pod_that_has_stopped_is_not_asked_for_a_report():
    seen = replace_pod(settled(), "worker", podIP="127.0.0.1", state={"terminated": {}})
    add_fault(seen, *seen.with_role("worker"))
    assert plan(seen) == []


def test_the_budget_is_lifted_while_a_node_turns_replacements_away():
    seen = replace_pod(settled(replicas=4), "worker", phase="Failed", age=1)
    assert budget_minimum(seen, status_of(seen, []), refused=False) == 0


@pytest.mark.parametrize(("replicas", "least"), [(0, 0), (1, 0), (2, 1), (4, 3), (100, 75)])
def test_the_budget_lets_a_quarter_go(replicas, least):
    seen = settled(replicas=replicas)
    assert budget_minimum(seen, status_of(seen, []), refused=False) == least


@pytest.mark.parametrize(("age", "refused", "least"), [(60, False, 3), (61, False, 0), (1, True, 0)])
def test_the_budget_is_lifted_when_a_replacement_does_not_come(age, refused, least):
    seen = settled(replicas=4)
    seen.pods.pop()
    add_pod(seen, "worker", age=age, **PENDING)
    assert budget_minimum(seen, status_of(seen, []), refused) == least


@pytest.mark.parametrize("ready", [True, False])
def test_a_new_folder_replaces_a_head_with_requirements_only_if_that_does_not_work(ready):
    def spec(digit):
        upload = {"digest": digit * 64, "archiveBytes": 1, "folderBytes": 1}
        return {"requirements": ["-r requirements.txt"], "source": {"upload": upload}}

    seen = replace_pod(settled(**spec("1")), "head", ready=ready)
    seen.job = settled(**spec("2")).job
    assert ("-odd" in steps(seen), "+worker" in steps(seen)) == (not ready, True)
