"""The planner against a model of a cluster, from any fleet and through any changes. Seeded."""

from hypothesis import given, settings
from hypothesis import strategies as st

from gymfleet.spec.reports import RayReport
from gymfleet.spec.status import Status
from gymfleet_operator.manifests.metadata import revision
from gymfleet_operator.planning.actions import Create
from gymfleet_operator.planning.autoscale import desired_size
from gymfleet_operator.planning.plan import plan
from tests.support.jobs import make_job
from tests.unit.operator.observations import add_pod, add_worker, settled

seeded = settings(derandomize=True, deadline=None, max_examples=150)
PACES = st.fixed_dictionaries(
    {
        "maxSurge": st.sampled_from([0, 1, 3, "25%", "100%"]),
        "maxUnavailable": st.sampled_from([0, 1, "10%", "50%"]),
    }
).filter(lambda update: any(update.values()))
CHANGES = st.fixed_dictionaries({"replicas": st.integers(0, 9), "seed": st.integers(0, 2), "update": PACES})


def fleet_of(states):
    seen = settled(replicas=0)
    seen.previous = Status(env_has_started=True)
    for number, state in enumerate(states):
        if state == "unready":
            add_pod(seen, "worker", name=f"{state}-{number}", ready=False)
        else:
            add_worker(seen, f"{state}-{number}", idle=30 * (state == "idle"), leases=int(state == "leased"))
    return seen


def one_pass(seen):
    """Carries a plan out, and checks what must hold of every plan."""
    spec, before = seen.job.spec, seen.with_role("worker")
    surge, unavailable = spec.update.pace(spec.replicas)
    actions = plan(seen)
    gone = {action.metadata["name"] for action in actions if not isinstance(action, Create)}
    seen.pods = [pod for pod in seen.pods if pod.name not in gone]
    for _ in range(created := actions.count(Create("worker"))):
        add_pod(seen, "worker", ready=False)
    after = seen.with_role("worker")
    assert len(after) == len(before) + len(actions) - 2 * len(gone)
    assert not created or len(after) <= spec.replicas + surge
    assert sum(pod.ready for pod in after) >= min(
        sum(pod.ready for pod in before), spec.replicas - unavailable
    )
    current = revision(seen.job, "worker", seen.image)
    for busy in (pod for pod in before if pod.name in gone and seen.idle_seconds(pod) == 0):
        alike = [pod for pod in after if (pod.revision == current) == (busy.revision == current)]
        assert all(seen.idle_seconds(pod) == 0 for pod in alike if pod in before)
    return actions


def start_one(seen, choice):
    """One of the current revision becomes ready, if one is not."""
    current = revision(seen.job, "worker", seen.image)
    if starting := [pod for pod in seen.with_role("worker") if pod.revision == current and not pod.ready]:
        seen.pods.remove(pod := choice.choice(starting))
        add_worker(seen, pod.name, idle=choice.choice([0, 5]))
    return starting


FLEETS = st.lists(st.sampled_from(["idle", "leased", "working", "unready"]), max_size=9)


@seeded
@given(FLEETS, st.lists(st.tuples(CHANGES, st.integers(0, 4)), min_size=1, max_size=4), st.randoms())
def test_it_converges_keeps_its_bounds_and_takes_idle_workers_first(states, changes, choice):
    seen = fleet_of(states)
    for spec, passes in changes:
        seen.job = make_job(**spec)
        for _ in range(passes):
            one_pass(seen)
            start_one(seen, choice)
    assert any(not (one_pass(seen) + start_one(seen, choice)) for _ in range(30))
    wanted = (revision(seen.job, "worker", seen.image), True)
    assert [(pod.revision, pod.ready) for pod in seen.with_role("worker")] == [
        wanted
    ] * seen.job.spec.replicas


@seeded
@given(st.integers(1, 9), PACES)
def test_an_update_whose_workers_never_start_halts(replicas, update):
    seen = fleet_of(["leased"] * replicas)
    seen.job = make_job(replicas=replicas, update=update, image="broken")
    assert one_pass(seen)
    assert not one_pass(seen)


@seeded
@given(FLEETS, st.integers(0, 12))
def test_another_count_restarts_nothing(states, replicas):
    seen = fleet_of(states)
    seen.job = make_job(replicas=replicas)
    assert len(one_pass(seen)) == abs(replicas - len(states))


@seeded
@given(FLEETS, st.integers(0, 3), st.integers(0, 1), PACES)
def test_autoscaling_takes_no_busy_worker_beyond_what_an_update_may(states, floor, seed, update):
    seen = fleet_of(states)
    seen.job = make_job(
        replicas=floor, seed=seed, update=update, autoscaling={"maxReplicas": 9, "idleSeconds": 30}
    )
    idle = seen.ray_report.idle_seconds if seen.ray_report else {}
    seen.ray_report = RayReport(fresh=True, idle_seconds=idle, calm_seconds=99)
    seen.previous = seen.previous.model_copy(update={"desired_replicas": len(states)})
    busy = {name for name, seconds in idle.items() if not seconds}
    for _ in range(12):
        actions, desired = plan(seen), desired_size(seen).workers
        gone = {action.metadata["name"] for action in actions if not isinstance(action, Create)}
        seen.pods = [pod for pod in seen.pods if pod.name not in gone]
        for _ in range(actions.count(Create("worker"))):
            add_pod(seen, "worker", ready=False, state={"waiting": {}})
        seen.previous = seen.previous.model_copy(update={"desired_replicas": desired})
        assert floor <= desired <= max(floor, len(states))
    assert not actions
    allowed = seed and seen.job.spec.update.pace(desired)[1]
    assert len(busy - {pod.name for pod in seen.pods}) <= allowed
