"""`spec.health`"""

import re
from decimal import Decimal
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, WithJsonSchema
from pydantic.alias_generators import to_snake

from gymfleet.spec import patterns
from gymfleet.spec.base import MAX_INT32, Model, Rule
from gymfleet.spec.pods import amount

_LEAST_MEMORY = "1Mi"
USUAL_FAILURE_LIMIT = "1%"


def _count_or_percentage(value: object) -> int | str:
    if type(value) is int and 0 <= value <= MAX_INT32:
        return value
    if isinstance(value, str) and re.fullmatch(patterns.PERCENTAGE, value):
        return value
    raise ValueError(f"must be a whole number from 0, or a percentage such as 1%, not {value!r:.40}")


def _memory(value: object) -> int | str:
    if (type(value) is int and value >= 0) or (
        isinstance(value, str) and re.fullmatch(patterns.QUANTITY, value)
    ):
        return value
    raise ValueError(f"must be an amount of memory such as 500Mi or 2Gi, not {value!r:.40}")


_INT_OR_STRING = {"x-kubernetes-int-or-string": True, "minimum": 0, "maxLength": 32}
CountOrPercentage = Annotated[
    int | str,
    PlainValidator(_count_or_percentage),
    WithJsonSchema(_INT_OR_STRING | {"pattern": patterns.PERCENTAGE, "maximum": MAX_INT32}),
]
Memory = Annotated[
    int | str, PlainValidator(_memory), WithJsonSchema(_INT_OR_STRING | {"pattern": patterns.QUANTITY})
]
# To judge a whole number, the API server cuts a bound's fraction off, which would let 0 through.
_NOT_ZERO: dict[str, Any] = {
    "x-kubernetes-validations": [{"rule": "self > 0.0", "message": "must be at least 0.1"}]
}
Seconds = Annotated[float, Field(ge=0.1, le=86_400, json_schema_extra=_NOT_ZERO)]


def _at_least_a_mebibyte(field: str) -> Rule:
    return Rule(
        f"{field} must be at least {_LEAST_MEMORY}; a plain number is bytes, and m is not M",
        f"!has(self.{field}) || !quantity(string(self.{field})).isLessThan(quantity('{_LEAST_MEMORY}'))",
        lambda it: (
            (given := getattr(it, to_snake(field))) is None or amount(str(given)) >= amount(_LEAST_MEMORY)
        ),
    )


def _as_bytes(memory: int | str | None) -> int | None:
    return None if memory is None else min(int(amount(str(memory))), 2**62)


class Recycle(Model):
    """When a healthy simulator is replaced."""

    after_episodes: Annotated[int, Field(ge=1, le=MAX_INT32)] | None = None
    """Begin no more episodes in a simulator that has begun this many. With 1, each gets a new env."""
    memory: Memory | None = None
    """Begin no more episodes in a simulator whose processes hold more resident memory than this, such as
    `2Gi`."""

    rules = (_at_least_a_mebibyte("memory"),)

    @property
    def memory_bytes(self) -> int | None:
        return _as_bytes(self.memory)


class Health(Model):
    """Deadlines and limits for simulators and policies."""

    start_timeout_seconds: Seconds = 120
    """Time a simulator has to build, reset and step its envs once."""
    reset_timeout_seconds: Seconds = 60
    """Time for one `reset` of one env."""
    step_timeout_seconds: Seconds = 30
    """Time for one `step` of one env, and for a connection check."""
    policy_timeout_seconds: Seconds = 120
    """Time for one call of a sampler's or `collect`'s policy. Loading it may take ten times as long."""
    close_timeout_seconds: Seconds = 5
    """Time a simulator has to close its envs."""
    probe_period_seconds: Seconds = 5
    """How often a simulator's connections to its engine and its display are checked."""
    out_of_space: Literal["warn", "clip", "fault"] = "warn"
    """What to do about a finite observation outside its space. `warn` says so once, and changes nothing."""
    max_failed_episodes: CountOrPercentage | None = None
    """Episodes in which the simulator may fault on every try before the run fails: a count, or a percentage
    of the episodes asked for. A percentage above 0 allows at least one. Without this, `collect` and samplers
    allow 1%, and an evaluation, which scores such episodes as failures, has no limit."""
    max_episode_memory: Memory | None = None
    """A run stops at an episode that holds more than this, such as `4Gi`. By default 1Gi, or less where a
    worker's episodes would together take over half of its memory."""
    recycle: Recycle = Recycle()
    """Replace simulators between episodes. This is not a fault."""

    rules = (_at_least_a_mebibyte("maxEpisodeMemory"),)

    @property
    def failure_limit(self) -> int | str:
        """`maxFailedEpisodes` as `collect` and samplers apply it."""
        return USUAL_FAILURE_LIMIT if self.max_failed_episodes is None else self.max_failed_episodes

    @property
    def max_episode_bytes(self) -> int | None:
        return _as_bytes(self.max_episode_memory)


def failures_allowed(limit: int | str, episodes: int) -> int:
    """How many of that many episodes `health.maxFailedEpisodes` lets fault on every try."""
    if isinstance(limit, int):
        return limit
    share = Decimal(limit.removesuffix("%")) / 100
    return max(int(share * episodes), 1 if share else 0)
