"""Which workers to create and delete, in scaling or a rolling update."""

from datetime import timedelta

from gymfleet_operator.objects import Pod
from gymfleet_operator.observing.state import Observed
from gymfleet_operator.planning.actions import Action, Create, delete_pod
from gymfleet_operator.planning.autoscale import desired_size, is_spare
from gymfleet_operator.planning.failing_workers import decide_replacements, failure_of, why_failing
from gymfleet_operator.planning.lost_pods import silent_workers

# A pod that a node refuses fails at once. Without this it would be replaced as fast as the API allows.
FAILED_POD_PAUSE = timedelta(seconds=10)
# Status is written between passes, so a large job shows progress. Its pods' events bring the next pass.
# Each pass reads all the pods, so it may double them: a fixed number would cost the square of the size.
FIRST_CREATES, MAX_CREATES = 100, 1000
SPEC_CHANGED = "the job's spec changed"
_SCALED_DOWN = "the job was scaled down"


def plan_workers(seen: Observed) -> list[Action]:
    """The deletions and creations that bring the workers closer to the wanted count and revision."""
    wanted = desired_size(seen).workers
    current = seen.worker_revision
    replaced_for = {pod.name: "it answers neither Ray nor the operator" for pod in silent_workers(seen)}
    replaced_for |= {pod.name: why_failing(pod, seen) for pod in decide_replacements(seen).replace}
    suspects = {pod.node for pod in seen.with_role("worker") if pod.name in replaced_for}
    actions: list[Action] = []
    new, old = [], []
    for pod in sorted(seen.with_role("worker"), key=lambda pod: _removal_order(pod, seen)):
        why = replaced_for.get(pod.name) or why_it_ended(pod, seen)
        if why:
            actions.append(delete_pod(pod, why))
        elif pod.revision == current:
            new.append(pod)
        elif _is_of_no_use(pod, seen):
            actions.append(delete_pod(pod, SPEC_CHANGED))
        else:
            old.append(pod)
    excess = max(0, len(new) - wanted)
    actions += [delete_pod(pod, _SCALED_DOWN) for pod in new[:excess]]
    new = new[excess:]
    surge, unavailable = seen.job.spec.update.pace(wanted)
    # Only a new worker that is ready takes an old one's place, so a bad update halts by itself.
    replaced = max(0, len(old) + sum(pod.ready for pod in new) - max(0, wanted - unavailable))
    for pod in old[:replaced]:
        actions.append(delete_pod(pod, _SCALED_DOWN if is_spare(pod, seen) else SPEC_CHANGED))
    room = wanted + surge - len(new) - len(old[replaced:])
    at_once = min(max(FIRST_CREATES, len(new)), MAX_CREATES)
    create = Create("worker", away_from=tuple(sorted(filter(None, suspects))))
    return actions + [create] * min(wanted - len(new), room, at_once)


def why_it_ended(pod: Pod, seen: Observed) -> str | None:
    """Why the pod has ended, if it has and it is time to replace it."""
    if pod.ended and seen.now - pod.created >= FAILED_POD_PAUSE:
        return f"it ended ({pod.status.get('reason') or pod.status['phase']})"
    return None


def _is_of_no_use(pod: Pod, seen: Observed) -> bool:
    broken = pod.ended or not pod.started or not seen.previous.env_has_started or failure_of(pod, seen)
    return bool(broken) and not pod.ready


def _removal_order(pod: Pod, seen: Observed) -> tuple[object, ...]:
    """The key that sorts workers for removal: spare ones first, then unready, idle and least leased."""
    report, idle = seen.worker_reports.get(pod.name), seen.idle_seconds(pod)
    leases = sum(simulator.state == "leased" for simulator in report.simulators) if report else 0
    return (
        not is_spare(pod, seen),
        leases > 0 or idle == 0,
        pod.ready,
        not pod.ended,
        pod.started,
        leases,
        -(idle or 0),
        -pod.created.timestamp(),
        pod.name,
    )
