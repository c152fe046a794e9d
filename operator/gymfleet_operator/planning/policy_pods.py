"""Which pods of a shared policy or a server to create and delete."""

from gymfleet_operator.manifests.metadata import revision
from gymfleet_operator.observing.state import Observed
from gymfleet_operator.planning.actions import Action, Create, delete_pod
from gymfleet_operator.planning.workers import SPEC_CHANGED, why_it_ended


def plan_policy_pods(seen: Observed) -> list[Action]:
    """An outdated pod goes before its successor is ready, since that may need its GPU."""
    role, settings = seen.job.spec.policy_pods or (None, None)
    current, wanted = role and revision(seen.job, role, seen.image), settings.replicas if settings else 0
    actions: list[Action] = [Create("server service")] if role == "server" and not seen.server_service else []
    kept = 0
    for pod in sorted(
        seen.with_role("policy") + seen.with_role("server"), key=lambda p: (not p.ready, p.created)
    ):
        is_outdated = (pod.role, pod.revision) != (role, current)
        why = (
            why_it_ended(pod, seen)
            or (is_outdated and SPEC_CHANGED)
            or (kept == wanted and "fewer are wanted")
        )
        if why:
            actions.append(delete_pod(pod, why))
        else:
            kept += 1
    return actions + ([Create(role)] * (wanted - kept) if role else [])
