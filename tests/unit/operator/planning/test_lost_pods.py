from datetime import timedelta

import pytest

from gymfleet.spec.reports import RayReport, SimulatorReport, WorkerReport
from gymfleet_operator.planning.failing_workers import decide_replacements
from gymfleet_operator.planning.plan import plan
from tests.unit.operator.observations import NOW, replace_pod, settled, steps


def ago(seconds):
    return (NOW - timedelta(seconds=seconds)).isoformat()


def with_odd_worker(running=100, ready=True, replicas=2):
    state = {"running": {"startedAt": ago(running)}}
    seen = replace_pod(settled(replicas=replicas), "worker", ready=ready, state=state, podIP="10.0.0.9")
    seen.pods[-1].body["spec"] = {"nodeName": "far"}
    return seen


def report(failed=0, finished=False, rate=5, simulators=1):
    simulator = SimulatorReport(
        state="leased", failed_in_a_row=failed, has_finished=finished, steps_per_second=rate
    )
    return WorkerReport(ready=True, simulators=[simulator] * simulators)


def test_a_worker_that_ray_has_lost_and_that_is_silent_is_replaced_on_another_node():
    seen = with_odd_worker()
    assert steps(seen) == []
    seen.ray_report = RayReport(lost_seconds={"10.0.0.9": 3})
    assert steps(seen) == []
    seen.ray_report = RayReport(lost_seconds={"10.0.0.9": 10})
    assert (steps(seen), plan(seen)[1].away_from) == (["-odd", "+worker"], ("far",))
    seen.worker_reports["odd"] = WorkerReport(ready=False, reason="Starting")
    assert steps(seen) == []


def test_a_container_that_has_restarted_or_a_pod_with_a_used_address_is_not_taken_for_lost():
    seen = with_odd_worker(running=12)
    seen.ray_report = RayReport(lost_seconds={"10.0.0.9": 13})
    assert steps(seen) == []


@pytest.mark.parametrize(
    ("peer", "replaced"), [(report(), True), (WorkerReport(ready=False, reason="RayUnreachable"), False)]
)
def test_a_worker_that_cannot_reach_the_head_is_replaced_only_if_others_can(peer, replaced):
    seen = with_odd_worker(ready=False)
    seen.worker_reports = {seen.pods[1].name: peer, "odd": WorkerReport(ready=False, reason="RayUnreachable")}
    assert steps(seen) == ["-odd", "+worker"] * replaced


@pytest.mark.parametrize(
    ("own", "peer", "replaced"),
    [
        (report(failed=8), report(finished=True), True),
        (report(failed=8, finished=True), report(finished=True), True),
        (report(failed=1, simulators=16), report(finished=True), False),
        (report(failed=8), report(finished=True, rate=0), False),
        (report(failed=3), report(finished=True), False),
        (report(failed=50), report(), False),
        (report(failed=50), report(failed=50, finished=True), False),
    ],
)
def test_a_worker_that_fails_every_episode_is_replaced_only_if_others_succeed(own, peer, replaced):
    seen = with_odd_worker()
    seen.worker_reports = {seen.pods[1].name: peer, "odd": own}
    assert (steps(seen), decide_replacements(seen).fatal_error) == (["-odd", "+worker"] * replaced, None)


@pytest.mark.parametrize(
    ("overdue", "ready", "expected"), [(20, False, ["-odd", "-job-driver"]), (5, False, []), (20, True, [])]
)
def test_a_driver_on_a_lost_node_makes_room_for_the_next(overdue, ready, expected):
    seen = replace_pod(settled(collect={"episodes": 1}), "driver", ready=ready)
    seen.pods[-1].body["metadata"]["deletionTimestamp"] = ago(overdue)
    assert steps(seen) == expected
    assert all(action.at_once for action in plan(seen))
