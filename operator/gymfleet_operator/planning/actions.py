"""What a plan is made of."""

from dataclasses import dataclass
from typing import Literal

from gymfleet_operator.manifests.access import Peers
from gymfleet_operator.objects import Object, Pod

Part = Literal[
    "service",
    "secret",
    "gateway service",
    "gateway secret",
    "head",
    "watcher",
    "claim",
    "driver",
    "worker",
    "policy",
    "server",
    "server service",
    "source",
    "source claim",
    "source service",
]


@dataclass(frozen=True)
class Create:
    """Create a part of the job. The actions in `then` follow only if it did not exist already."""

    part: Part
    then: tuple["Delete", ...] = ()
    # The position in `evaluate.policies` of the policy that the part belongs to.
    policy: int | None = None
    # Nodes that a worker is to keep off, if others have room.
    away_from: tuple[str, ...] = ()


@dataclass(frozen=True)
class Delete:
    """Delete a pod, the driver's Job, or the RolloutJob itself."""

    kind: str
    metadata: Object
    why: str
    # Without waiting for containers to stop, which on a lost node nobody would confirm.
    at_once: bool = False


@dataclass(frozen=True)
class SaveFaultReports:
    """Copy the reports of these faults, by their ids, from their pods into the job's ConfigMap."""

    pods: dict[str, Pod]


@dataclass(frozen=True)
class SetNetworkPolicy:
    """Create or update the job's NetworkPolicy. If that is refused, no `Create` after it is carried out."""

    peers: Peers


Action = Create | Delete | SaveFaultReports | SetNetworkPolicy


def delete_pod(pod: Pod, why: str) -> Delete:
    """The action that deletes this pod. `why` goes into the Event."""
    return Delete("Pod", pod.metadata, why)
