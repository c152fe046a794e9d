"""What a plan is made of."""

from dataclasses import dataclass
from typing import Literal

from gymfleet_operator.objects import Object, Pod

Part = Literal[
    "service", "secret", "gateway service", "gateway secret", "head", "watcher", "claim", "driver", "worker"
]


@dataclass(frozen=True)
class Create:
    part: Part
    # Carried out only if it did not exist already.
    then: tuple["Delete", ...] = ()


@dataclass(frozen=True)
class Delete:
    kind: str
    metadata: Object
    why: str


Action = Create | Delete


def delete_pod(pod: Pod, why: str) -> Delete:
    return Delete("Pod", pod.metadata, why)
