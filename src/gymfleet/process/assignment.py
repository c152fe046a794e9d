"""What a head, worker or driver is told through its environment, by the operator or by a local run."""

import os
from dataclasses import dataclass
from typing import Self

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob


@dataclass(frozen=True)
class NodeResources:
    """The part of a machine that one Ray node has."""

    ip: str
    cpus: int
    memory: int

    @classmethod
    def from_environment(cls) -> Self:
        return cls(
            os.environ[names.POD_IP_VARIABLE],
            int(os.environ[names.CPUS_VARIABLE]),
            int(os.environ[names.MEMORY_VARIABLE]),
        )

    def as_environment(self) -> dict[str, str]:
        return {
            names.POD_IP_VARIABLE: self.ip,
            names.CPUS_VARIABLE: str(self.cpus),
            names.MEMORY_VARIABLE: str(self.memory),
        }


def assigned_job() -> RolloutJob:
    """The part of the job that this process needs."""
    return RolloutJob.model_validate_json(os.environ[names.JOB_VARIABLE])


def assigned_head() -> str:
    """The Ray head, as `host:port`."""
    return os.environ[names.HEAD_VARIABLE]
