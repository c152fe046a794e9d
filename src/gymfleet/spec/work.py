"""`collect` and `driver`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from gymfleet.spec.base import MAX_INT32, Rule, at_most_bytes, require_small
from gymfleet.spec.health import Memory
from gymfleet.spec.pods import Argument, Image, PodSettings
from gymfleet.spec.policy import PolicyFields

# The command reaches the driver in an environment variable, as the env does.
MAX_COMMAND_BYTES = 48 * 1024
MAX_VIDEOS, MAX_PATTERNS = 1000, 16
_ATTEMPTS_FOR_EACH, _LEAST_ATTEMPTS_A_TASK = 10, 100


class BuiltInWork(PodSettings):
    """The settings of any work that gymfleet's own program does in the driver's pod."""

    claim_size: Memory | None = None
    """The size of the claim that a job without `output` gets, such as `200Gi`. By default 10Gi. On a cluster
    only."""


Agents = Annotated[dict[str, PolicyFields], Field(min_length=1, max_length=MAX_PATTERNS)]


class Collect(PolicyFields, BuiltInWork):
    """Episodes to collect into a dataset."""

    episodes: int = Field(ge=1, le=MAX_INT32)
    """How many episodes to collect."""
    agents: Agents | None = None
    """Instead of `policy`, in an env of several agents: a policy for each pattern of their names, such as
    `"red_*"`. Each has the fields from `policy` to `policyGpus`."""
    keep: Literal["all", "successes"] = "all"
    """`successes` keeps only episodes that succeeded, and goes on until each task has its share of them."""
    max_attempts: Annotated[int, Field(ge=1, le=MAX_INT32)] | None = None
    """With `keep: successes`, the most episodes to try, shared evenly among the tasks. By default ten times
    `episodes`, and at least 100 for each task, but no more than a benchmark has starts."""
    videos: int = Field(0, ge=0, le=MAX_VIDEOS)
    """Write the first this many episodes as MP4 files too."""

    rules = (
        *PolicyFields.rules,
        Rule(
            "maxAttempts needs keep: successes, and must be at least episodes",
            "!has(self.maxAttempts) || (self.keep == 'successes' && self.maxAttempts >= self.episodes)",
            lambda it: not it.max_attempts or (it.keep == "successes" and it.max_attempts >= it.episodes),
        ),
        Rule(
            "with agents, each pattern has its own policy, shared, server and chunk; leave those out here",
            "!has(self.agents) || "
            "(self.policy == 'random' && !has(self.shared) && !has(self.server) && !has(self.chunk))",
            lambda it: not it.agents or (it.policy == "random" and not (it.shared or it.server or it.chunk)),
        ),
    )

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        require_small("agents", self.plain().get("agents"), MAX_COMMAND_BYTES)
        return self

    @property
    def by_pattern(self) -> dict[str, PolicyFields]:
        """`agents` in the order in which the API server stores a map."""
        return dict(sorted((self.agents or {}).items()))

    @property
    def policy_label(self) -> str:
        labels = (f"{it.policy_label} for {pattern}" for pattern, it in self.by_pattern.items())
        return ", ".join(labels) or super().policy_label

    def what_decides_actions(self) -> dict[str, Any]:
        agents = {pattern: it.what_decides_actions() for pattern, it in self.by_pattern.items()}
        return {"agents": agents} if agents else super().what_decides_actions()

    def attempts_allowed(self, tasks: int, starts: int | None = None) -> int:
        """`starts` is how many different episodes a task has, if there is a limit."""
        if self.keep == "all":
            return self.episodes
        usual = max(_ATTEMPTS_FOR_EACH * self.episodes, _LEAST_ATTEMPTS_A_TASK * tasks)
        return self.max_attempts or min(usual, starts * tasks if starts else MAX_INT32)


class Driver(PodSettings):
    """The user's own program, run beside the fleet."""

    command: Annotated[list[Argument], Field(min_length=1, max_length=256), at_most_bytes(MAX_COMMAND_BYTES)]
    """The program and its arguments. No shell reads them."""
    image: Image | None = None
    """Instead of `spec.image`. It must be built on the worker image. On a cluster only."""
