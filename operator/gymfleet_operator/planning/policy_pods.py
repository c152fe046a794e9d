"""Which pods of a shared policy or a server to create and delete."""

from gymfleet_operator.manifests.metadata import revision
from gymfleet_operator.observing.state import Observed
from gymfleet_operator.planning.actions import Action, Create, delete_pod
from gymfleet_operator.planning.workers import SPEC_CHANGED, why_it_ended


def plan_policy_pods(seen: Observed) -> list[Action]:
    """A pod goes before its successor is ready, since that may need its GPU."""
    actions: list[Action] = []
    others = seen.with_role("policy") + seen.with_role("server")
    for position, role, settings in seen.wanted_policy_pods:
        if role == "server" and position not in seen.server_services:
            actions.append(Create("server service", policy=position))
        current, kept = revision(seen.job.for_policy(position), role, seen.image), 0
        for pod in sorted(seen.of_policy(position), key=lambda pod: (not pod.ready, pod.created)):
            others.remove(pod)
            why = (
                why_it_ended(pod, seen)
                or ((pod.role, pod.revision) != (role, current) and SPEC_CHANGED)
                or (kept == settings.replicas and "fewer are wanted")
            )
            if why:
                actions.append(delete_pod(pod, why))
            else:
                kept += 1
        actions += [Create(role, policy=position)] * (settings.replicas - kept)
    why = "its policy is not being scored now" if seen.job.spec.evaluate else SPEC_CHANGED
    return [*(delete_pod(pod, why) for pod in others), *actions]
