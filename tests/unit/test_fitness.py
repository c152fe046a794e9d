"""When a worker is unfit, and what the operator does about it and about faults."""

from datetime import timedelta

import pytest
from gymfleet.agent.record import Record
from gymfleet.host.fault_log import FaultLog
from gymfleet.host.memory import find_budget

from gymfleet import Fault
from gymfleet.spec.reports import WorkerReport
from gymfleet_operator.actions import Delete
from gymfleet_operator.events import transitions
from gymfleet_operator.fitness import revived
from gymfleet_operator.manifests.config_map import fault_reports
from gymfleet_operator.plan import plan
from gymfleet_operator.status import status_of
from tests.support.jobs import make_job
from tests.unit.observations import add_pod, observed, settled

COLLECT = {"episodes": 5}
NO_START = Fault(kind="exception", message="no licence", starting=True)


def test_pauses_grow_to_a_limit_and_faults_in_episodes_never_make_a_worker_unfit():
    starts, episodes = Record(), Record()
    assert [starts.failed(NO_START) for _ in range(10)] == [0, 0.25, 0.5, 1, 2, 4, 8, 16, 30, 30]
    assert max(episodes.failed(Fault(kind="crash", message="", running=1)) for _ in range(50)) == 1
    assert (starts.unfit, episodes.unfit) == (NO_START, None)
    assert episodes.failed(NO_START) == 0


def test_a_simulator_that_starts_and_then_keeps_dying_is_unfit():
    record = Record()
    for _ in range(5):
        record.started()
        assert record.unfit is None
        record.failed(Fault(kind="crash", message="idle"))
    record.started()
    assert record.unfit
    record.proved_itself()
    assert record.unfit is None


def test_a_worker_waits_longer_for_its_display_than_the_kubelet_does_to_restart_it():
    record, waited = Record(), 0
    record.started()
    while not record.unfit:
        waited += record.failed(Fault(kind="lost", message="", phase="build", starting=True))
    assert 20 < waited < 60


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
    assert revived(seen.job, seen.previous).finished
    assert revived(make_job(replicas=2, env={"id": "Mended-v0"}), seen.previous).phase == "Pending"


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
        assert revived(make_job(image="new", **spec), seen.previous).finished


def test_an_env_whose_build_takes_its_whole_container_down_fails_the_job():
    seen, killed = observed(), {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    worker = {"name": "worker", "state": {"running": {}}, "lastState": killed, "restartCount": 3}
    for _ in range(2):
        seen.pods = []
        add_pod(seen, "worker", ready=False, containerStatuses=[worker])
        seen.previous = status_of(seen, [])
        seen.now += timedelta(minutes=1)
    assert "raise spec.resources.limits.memory" in seen.previous.condition("Failed").message


def test_faults_are_counted_once_through_silence_restarts_and_the_pods_end():
    seen, log = settled(), FaultLog()
    [pod] = seen.with_role("worker")

    def reconcile(*kinds, answers=True):
        for kind in kinds:
            log.add(Fault(kind=kind, message=kind))
        seen.tallies = {pod.name: log.tally()} if answers else {}
        before, seen.previous = seen.previous, status_of(seen, [])
        return seen.previous.faults.counts, sum(
            e.reason == "Fault" for e in transitions(before, seen.previous)
        )

    assert reconcile("crash", "hang") == ({"crash": 1, "hang": 1}, 2)
    assert reconcile() == reconcile(answers=False) == ({"crash": 1, "hang": 1}, 0)
    assert reconcile("crash") == ({"crash": 2, "hang": 1}, 1)
    log = FaultLog()
    assert reconcile(*["crash"] * 20) == ({"crash": 22, "hang": 1}, 3)
    seen.pods = []
    assert reconcile(answers=False) == ({"crash": 22, "hang": 1}, 0)
    assert (len(seen.previous.faults.latest), seen.previous.faults.counted) == (10, {})


def test_the_latest_reports_that_fit_a_config_map_are_kept():
    reports = {f"{number:02}.json": "é" * 150_000 for number in range(20)}
    assert list(fault_reports(make_job(), reports)["data"]) == ["19.json", "18.json", "17.json"]


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pods/a",
            "sys/fs/cgroup/pods/a/memory.max": "max",
            "sys/fs/cgroup/pods/memory.max": "1000",
            "sys/fs/cgroup/pods/memory.stat": "anon 600\nfile 300\nshmem 50",
        },
        {
            "proc/self/cgroup": "4:memory:/pods/a\n3:cpu,cpuacct:/pods/a",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "1000",
            "sys/fs/cgroup/memory/memory.stat": "total_cache 300\ntotal_rss 600\ntotal_shmem 50",
        },
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_the_memory_budget_is_the_tightest_limit_and_leaves_the_file_cache_out(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    budget = find_budget(tmp_path)
    assert (budget.limit, budget.used()) == (1000, 650)
