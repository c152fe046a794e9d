"""Which pods to create and delete, of the roles that have a fixed number of them."""

from collections.abc import Callable, Iterable

from gymfleet.spec import names
from gymfleet_operator.manifests.metadata import revision
from gymfleet_operator.objects import Pod, label_of
from gymfleet_operator.observing.state import Observed
from gymfleet_operator.planning.actions import Action, Create, delete_pod
from gymfleet_operator.planning.workers import SPEC_CHANGED, why_it_ended


def keep(
    wanted: int, pods: Iterable[Pod], seen: Observed, is_outdated: Callable[[Pod], bool]
) -> tuple[list[Action], int]:
    """Keeps `wanted` pods, ready and old ones first. Returns the rest's deletions, and the number missing."""
    deletions: list[Action] = []
    missing = wanted
    for pod in sorted(pods, key=lambda pod: (not pod.ready, pod.created)):
        if why := why_it_ended(pod, seen):
            deletions.append(delete_pod(pod, why))
        elif is_outdated(pod):
            deletions.append(delete_pod(pod, SPEC_CHANGED))
        elif not missing:
            deletions.append(delete_pod(pod, "fewer are wanted"))
        else:
            missing -= 1
    return deletions, missing


def plan_policy_pods(seen: Observed) -> list[Action]:
    """Plans shared policies and servers. A pod goes before its successor is ready, which may need its GPU."""
    actions: list[Action] = []
    others = seen.with_role("policy", "server")
    for position, role, settings in seen.wanted_policy_pods:
        if role == "server" and not seen.server_services.get(position):
            actions.append(Create("server service", policy=position))
        label = None if position is None else str(position)
        pods = [pod for pod in others if label_of(pod.body, names.POLICY_LABEL) == label]
        others = [pod for pod in others if pod not in pods]
        current = role, revision(seen.job.for_policy(position), role, seen.image)
        deletions, missing = keep(settings.replicas, pods, seen, lambda it: (it.role, it.revision) != current)  # noqa: B023
        actions += deletions + [Create(role, policy=position)] * missing
    why = "its policy is not being scored now" if seen.job.spec.evaluate else SPEC_CHANGED
    return [*(delete_pod(pod, why) for pod in others), *actions]
