"""Which pods stay, of a role that has a fixed number of them."""

from collections.abc import Callable, Iterable

from gymfleet_operator.objects import Pod
from gymfleet_operator.observing.state import Observed
from gymfleet_operator.planning.actions import Action, delete_pod
from gymfleet_operator.planning.workers import SPEC_CHANGED, why_it_ended


def keep(
    wanted: int, pods: Iterable[Pod], seen: Observed, is_outdated: Callable[[Pod], bool]
) -> tuple[list[Action], int]:
    """Prefers ready pods, and then old ones. Returns the deletions of the rest, and how many are missing."""
    deletions: list[Action] = []
    missing = wanted
    for pod in sorted(pods, key=lambda pod: (not pod.ready, pod.created)):
        why = (
            why_it_ended(pod, seen)
            or (is_outdated(pod) and SPEC_CHANGED)
            or (not missing and "fewer are wanted")
        )
        if why:
            deletions.append(delete_pod(pod, why))
        else:
            missing -= 1
    return deletions, missing
