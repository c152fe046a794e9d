"""The two kinds of work with which a job ends, and where their results go."""

import json
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from gymfleet.spec import patterns
from gymfleet.spec.base import MAX_INT32, FreeForm, Model, ObjectName, RelativePath, Rule
from gymfleet.spec.health import Memory
from gymfleet.spec.pods import PodSettings

# They reach the driver in environment variables, as the env does.
MAX_KWARGS_BYTES, MAX_COMMAND_BYTES = 8 * 1024, 48 * 1024
MAX_VIDEOS = 1000

Image = Annotated[str, Field(pattern=patterns.IMAGE, max_length=512)]
Argument = Annotated[str, Field(pattern=patterns.ARGUMENT)]


class Collect(PodSettings):
    """Episodes to collect into a dataset."""

    episodes: int = Field(ge=1, le=MAX_INT32)
    """How many episodes to collect."""
    policy: str = Field("random", pattern=patterns.POLICY, max_length=253)
    """`random`, or `module:attribute` naming a callable that maps a batch of observations to actions."""
    policy_kwargs: FreeForm | None = None
    """If set, even to `{}`, `policy` names a factory. Each runner calls it once with these."""
    policy_gpus: float = Field(0, ge=0, le=1)
    """The fraction of one of its worker's GPUs that each runner asks Ray for. A worker has one runner for
    each simulator."""
    videos: int = Field(0, ge=0, le=MAX_VIDEOS)
    """Write the first this many episodes as MP4 files too."""
    claim_size: Memory | None = None
    """Of the claim that a job without `output` gets, such as `200Gi`. By default 10Gi. On a cluster only."""

    rules = (
        Rule(
            "policyKwargs needs a policy that names a factory",
            "!has(self.policyKwargs) || self.policy.contains(':')",
            lambda collect: collect.policy_kwargs is None or ":" in collect.policy,
        ),
    )

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        _require_small("policyKwargs", self.policy_kwargs, MAX_KWARGS_BYTES)
        return self

    @property
    def sorted_kwargs(self) -> dict[str, Any] | None:
        """The API server sorts the keys of maps, so a local run must as well."""
        ordered: dict[str, Any] | None = json.loads(json.dumps(self.policy_kwargs, sort_keys=True))
        return ordered


class Driver(PodSettings):
    """The user's own program, run beside the fleet."""

    command: list[Argument] = Field(min_length=1, max_length=256)
    """The program and its arguments. No shell reads them."""
    image: Image | None = None
    """Instead of `spec.image`. It must be built on the worker image. On a cluster only."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        _require_small("command", self.command, MAX_COMMAND_BYTES)
        return self


class Output(Model):
    """Where results are kept."""

    claim_name: ObjectName
    """A PersistentVolumeClaim in the job's namespace."""
    path: RelativePath | None = None
    """A folder on that volume, which for `collect` must be new or empty. By default, the job's name and the
    start of its UID."""


def _require_small(name: str, value: object, limit: int) -> None:
    if (size := len(json.dumps(value))) > limit:
        raise ValueError(
            f"{name} is {size:,} bytes as JSON, and the limit is {limit:,}; put the bulk in a file"
        )
