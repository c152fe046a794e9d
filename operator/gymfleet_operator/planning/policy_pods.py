"""Which pods of a shared policy or a server to create and delete."""

from functools import partial

from gymfleet_operator.manifests.metadata import revision
from gymfleet_operator.objects import Pod
from gymfleet_operator.observing.state import Observed
from gymfleet_operator.planning.actions import Action, Create, delete_pod
from gymfleet_operator.planning.keeping import keep
from gymfleet_operator.planning.workers import SPEC_CHANGED


def plan_policy_pods(seen: Observed) -> list[Action]:
    """A pod goes before its successor is ready, since that may need its GPU."""
    actions: list[Action] = []
    others = seen.with_role("policy") + seen.with_role("server")
    for position, role, settings in seen.wanted_policy_pods:
        if role == "server" and position not in seen.server_services:
            actions.append(Create("server service", policy=position))
        current, pods = revision(seen.job.for_policy(position), role, seen.image), seen.of_policy(position)
        others = [pod for pod in others if pod not in pods]
        deletions, missing = keep(settings.replicas, pods, seen, partial(_differs, role, current))
        actions += deletions + [Create(role, policy=position)] * missing
    why = "its policy is not being scored now" if seen.job.spec.evaluate else SPEC_CHANGED
    return [*(delete_pod(pod, why) for pod in others), *actions]


def _differs(role: str, current: str, pod: Pod) -> bool:
    return (pod.role, pod.revision) != (role, current)
