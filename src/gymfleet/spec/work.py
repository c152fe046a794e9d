"""The two kinds of work with which a job ends, and where their results go."""

from typing import Self

from pydantic import Field, model_validator

from gymfleet.spec.base import MAX_INT32, Model, ObjectName, RelativePath, Rule, require_small
from gymfleet.spec.health import Memory
from gymfleet.spec.pods import Argument, Image, PodSettings
from gymfleet.spec.policy import PolicyFields

# It reaches the driver in an environment variable, as the env does.
MAX_COMMAND_BYTES = 48 * 1024
MAX_VIDEOS = 1000


class Collect(PolicyFields, PodSettings):
    """Episodes to collect into a dataset."""

    episodes: int = Field(ge=1, le=MAX_INT32)
    """How many episodes to collect."""
    policy_gpus: float = Field(0, ge=0, le=1)
    """The fraction of one of its worker's GPUs that each runner asks Ray for. A worker has one runner for
    each simulator."""
    videos: int = Field(0, ge=0, le=MAX_VIDEOS)
    """Write the first this many episodes as MP4 files too."""
    claim_size: Memory | None = None
    """Of the claim that a job without `output` gets, such as `200Gi`. By default 10Gi. On a cluster only."""

    rules = (
        *PolicyFields.rules,
        Rule(
            "policyGpus is for a policy beside each simulator; with shared or server, put the GPU in their "
            "resources",
            "self.policyGpus == 0.0 || !(has(self.shared) || has(self.server))",
            lambda collect: not (collect.policy_gpus and (collect.shared or collect.server)),
        ),
    )


class Driver(PodSettings):
    """The user's own program, run beside the fleet."""

    command: list[Argument] = Field(min_length=1, max_length=256)
    """The program and its arguments. No shell reads them."""
    image: Image | None = None
    """Instead of `spec.image`. It must be built on the worker image. On a cluster only."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        require_small("command", self.command, MAX_COMMAND_BYTES)
        return self


class Output(Model):
    """Where results are kept."""

    claim_name: ObjectName
    """A PersistentVolumeClaim in the job's namespace."""
    path: RelativePath | None = None
    """A folder on that volume, which for `collect` must be new or empty. By default, the job's name and the
    start of its UID."""
