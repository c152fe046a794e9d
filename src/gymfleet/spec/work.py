"""`collect` and `driver`, and where the results of a job that ends go."""

from typing import Self

from pydantic import Field, model_validator

from gymfleet.spec.base import MAX_INT32, Model, ObjectName, RelativePath, require_small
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
    videos: int = Field(0, ge=0, le=MAX_VIDEOS)
    """Write the first this many episodes as MP4 files too."""
    claim_size: Memory | None = None
    """Of the claim that a job without `output` gets, such as `200Gi`. By default 10Gi. On a cluster only."""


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
    """A folder on that volume, which for `collect` and `evaluate` must be new or empty. By default, the
    job's name and the start of its UID."""
