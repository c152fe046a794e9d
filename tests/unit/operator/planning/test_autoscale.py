import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gymfleet.spec.reports import Demand, RayReport
from gymfleet.spec.status import Status
from gymfleet_operator.planning.autoscale import desired_size
from gymfleet_operator.status.compute import status_of
from gymfleet_operator.status.not_ready import NotReady
from tests.support.jobs import make_job
from tests.unit.operator.observations import add_pod, add_worker, holding, replace_pod, settled, steps

UNIT = "gymfleet/team/job"
NO_SURGE = {"maxSurge": 0, "maxUnavailable": 1}
PENDING = {"ready": False, "state": {"waiting": {"reason": "ContainerCreating"}}}


def fleet(idle=(), *, desired=None, floor=0, most=10, unmet=(), calm=999, wish=0, **spec):
    """With a worker for each of `idle`. `unmet` has pairs of a count and resources."""
    seen = settled(replicas=0)
    seen.job = make_job(replicas=floor, autoscaling={"maxReplicas": most}, **spec)
    seen.previous = Status(desired_replicas=len(idle) if desired is None else desired)
    demands = [Demand(count=count, resources=resources) for count, resources in unmet]
    seen.ray_report = RayReport(fresh=True, workers=len(idle), unmet=demands, calm_seconds=calm, wish=wish)
    for number, seconds in enumerate(idle):
        add_worker(seen, f"w{number}", seconds)
    return seen


@pytest.mark.parametrize(
    ("unmet", "workers"),
    [
        ([(1, {UNIT: 1})], 1),
        ([(9, {UNIT: 1})], 3),
        ([(3, {UNIT: 3})], 3),
        ([(3, {UNIT: 3}), (4, {UNIT: 1})], 4),
        ([(8, {UNIT: 0.5})], 1),
        ([(3, {UNIT: 1, "CPU": 3})], 3),
        ([(3, {UNIT: 1, "memory": 2**31})], 3),
    ],
)
def test_requests_are_packed_into_new_workers(unmet, workers):
    assert desired_size(fleet(unmet=unmet, simulatorsPerReplica=4)).workers == workers
    assert desired_size(fleet([0, 0], unmet=unmet, simulatorsPerReplica=4)).workers == 2 + workers


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(st.integers(1, 8), st.integers(1, 12), min_size=1))
def test_packing_equals_a_plain_first_fit(counts):
    free = []
    for units in sorted(
        (units for units, count in counts.items() for _ in range(count)), key=lambda u: 8 // u
    ):
        at = next((at for at, room in enumerate(free) if room >= units), len(free))
        free[at : at + 1] = [[*free, 8][at] - units]
    unmet = [(count, {UNIT: units}) for units, count in counts.items()]
    assert desired_size(fleet(unmet=unmet, most=999, simulatorsPerReplica=8)).workers == len(free)


def test_workers_that_are_starting_count():
    seen = fleet([0], desired=3, unmet=[(2, {UNIT: 1})])
    for _ in range(2):
        add_pod(seen, "worker", age=999, **PENDING)
    assert steps(seen) == []


def test_a_sampler_without_a_size_gets_what_it_can_use_and_is_not_told_of_the_cap():
    assert desired_size(fleet([0], wish=5, simulatorsPerReplica=2)).workers == 3
    size = desired_size(fleet([0], wish=2**31))
    assert (size.workers, size.limit) == (10, None)


@pytest.mark.parametrize(
    ("unmet", "workers", "reason", "words"),
    [
        ((64, {UNIT: 1}), 10, "AtMaxReplicas", "wait for 64 workers; raise autoscaling.maxReplicas from 10"),
        ((1, {UNIT: 2}), 0, "RequestFitsNoWorker", f"a request for {UNIT}: 2 fits no worker"),
        ((1, {UNIT: 1, "GPU": 1}), 0, "RequestFitsNoWorker", "a request for GPU: 1,"),
    ],
)
def test_demand_that_cannot_be_met_is_told(unmet, workers, reason, words):
    status = status_of(fleet(unmet=[unmet]), [])
    limited = status.condition("ScalingLimited")
    assert (status.desired_replicas, limited.status, limited.reason) == (workers, "True", reason)
    assert words in limited.message


def test_idle_workers_go_down_to_the_floor_and_a_fleet_at_zero_is_ready():
    assert steps(fleet([0, 60, 59, 70])) == ["-w3", "-w1"]
    assert steps(fleet([60, 80, 70], floor=2)) == ["-w1"]
    assert holding(status_of(fleet(), [])) == {"Ready"}


def test_nothing_goes_soon_after_demand_or_on_missing_data():
    assert steps(fleet([99, 99], calm=59)) == []
    for report in (None, RayReport()):
        (seen := fleet([99, 99])).ray_report = report
        assert steps(seen) == []
    (seen := fleet([99, 99])).worker_reports.clear()
    assert steps(seen) == []


def test_the_place_of_a_worker_that_went_is_kept():
    assert steps(fleet([0], desired=2)) == ["+worker"]


def test_workers_that_never_came_are_given_up_once_demand_has_gone():
    seen = fleet([0], desired=2)
    add_pod(seen, "worker", name="pending", **PENDING)
    assert steps(seen) == ["-pending"]
    seen = fleet([0], desired=5, calm=0)
    seen.previous = status_of(seen, [NotReady("QuotaExceeded", "")])
    seen.ray_report = seen.ray_report.model_copy(update={"calm_seconds": 60})
    assert desired_size(seen).workers == 1


def test_a_halted_update_costs_no_busy_worker():
    seen = fleet([0, 0])
    seen.job = make_job(replicas=0, autoscaling={"maxReplicas": 10}, image="broken")
    add_pod(seen, "worker", age=999, **PENDING)
    assert steps(seen) == []
    seen.pods.remove(seen.with_role("worker")[0])
    seen.job = make_job(replicas=0, autoscaling={"maxReplicas": 10}, image="broken", update=NO_SURGE)
    assert steps(seen) == []


def test_the_worker_that_goes_is_the_one_that_was_idle():
    seen = fleet([60], desired=3)
    add_worker(seen, "missed a probe", idle=0, leases=1, ready=False)
    add_pod(seen, "worker", age=3, **PENDING)
    assert steps(seen) == ["-w0"]


def test_an_env_that_failed_is_still_told_at_zero_until_the_spec_changes():
    seen = fleet()
    cause = "the update has halted, and 1 of the earlier workers go on: no such env"
    seen.previous = status_of(seen, [NotReady("EnvFailed", cause)])
    for _ in range(2):
        seen.previous = status_of(seen, [])
        assert (holding(seen.previous), seen.previous.condition("Ready").message) == (
            {"Degraded"},
            "no such env",
        )
    seen.metadata["generation"] += 1
    assert holding(status_of(seen, [])) == {"Ready"}


def test_a_head_that_reports_nothing_is_told():
    (seen := fleet()).ray_report = None
    limited = status_of(seen, []).condition("ScalingLimited")
    assert (limited.status, limited.reason, "port 8470" in limited.message) == ("True", "DemandUnknown", True)
    assert holding(status_of(replace_pod(seen, "head", ready=True, age=3), [])) == {"Ready"}
