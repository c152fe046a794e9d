"""The watcher's arithmetic. What a real Ray tells it is in tests/local/training/test_watcher.py."""

from ray.core.generated.autoscaler_pb2 import ClusterResourceState, NodeStatus

from gymfleet.raycompat.demand import DemandHistory, sample_demand

UNIT = "gymfleet/team/job"


def state(free=(), waiting=0, status=NodeStatus.RUNNING, asked=None):
    nodes = [
        {
            "node_id": bytes([n]) * 28,
            "status": status,
            "total_resources": {UNIT: 1},
            "available_resources": {UNIT: units},
        }
        for n, units in enumerate(free)
    ]
    request = {"count": waiting, "request": {"resources_bundle": asked or {UNIT: 1}}}
    return ClusterResourceState(node_states=nodes, pending_resource_requests=[request] * bool(waiting))


def watched(*states, wishes=None):
    watch = DemandHistory()
    for second, each in enumerate(states):
        watch.add(sample_demand(each, UNIT, wishes[second] if wishes else b"", second))
    return watch


def needed(*states):
    report = watched(*states).report(len(states))
    return report.workers + sum(demand.count for demand in report.unmet) if report.unmet else None


def test_only_lasting_demand_counts_and_none_counts_twice():
    assert needed(state([], 3), state([], 3), state([], 3)) == 3
    assert needed(state([0]), state([0], 3), state([0], 3)) is None
    assert needed(state([1], 3), state([0], 3), state([0], 2)) == 3


def test_a_draining_node_has_no_room_and_other_jobs_requests_are_not_ours():
    assert needed(*[state([1], 1, NodeStatus.DRAINING)] * 3) == 1
    assert needed(*[state([], 1, asked={"gymfleet/team/other": 1})] * 3) is None


def test_old_looks_are_not_fresh_and_calm_begins_anew_after_a_gap():
    watch = watched(*[state()] * 30)
    assert (watch.report(30).calm_seconds, watch.report(41).fresh) == (29, False)
    for second in (50, 51, 52):
        assert not watch.report(second).fresh
        watch.add(sample_demand(state(), UNIT, b"", second))
    assert watch.report(52).calm_seconds == 2


def test_a_request_that_fits_no_worker_keeps_none():
    assert watched(*[state([1], 1, asked={UNIT: 2})] * 9).report(9).calm_seconds == 8
    assert watched(*[state([0], 1)] * 9).report(9).calm_seconds == 0


def test_a_wish_holds_only_while_it_is_repeated():
    assert watched(*[state()] * 3, wishes=[b"4 a", b"4 b", b"4 c"]).report(3).wish == 4
    assert watched(*[state()] * 3, wishes=[b"4 a", b"4 a", b"4 a"]).report(3).wish == 0


def test_a_node_counts_as_lost_from_when_it_went_until_it_is_back():
    there = state(free=[1])
    there.node_states[0].node_ip_address = "10.0.0.9"
    assert watched(there, there, state(), state(), state()).report(4).lost_seconds == {"10.0.0.9": 2}
    assert watched(there, state(), state(), there).report(3).lost_seconds == {}
