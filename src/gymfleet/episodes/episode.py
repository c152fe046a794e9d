"""What a sampler delivers."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gymfleet.episodes.success import USUAL_RULE, SuccessRule, SuccessWatch
from gymfleet.spec.faults import Fault
from gymfleet.wire.columns import pack_column, unpack_column
from gymfleet.wire.values import Buffer, decode, encode_parts


@dataclass(frozen=True, eq=False)
class _Steps:
    """What episodes and fragments have in common. Arrays keep the dtypes that the env and the policy gave."""

    index: int
    seed: int
    observations: Any = field(repr=False)
    actions: Any = field(repr=False)
    rewards: NDArray[np.float64] = field(repr=False)
    terminated: bool
    truncated: bool
    infos: list[dict[Any, Any]] = field(repr=False)
    _: KW_ONLY
    extras: dict[str, Any] = field(default_factory=dict, repr=False)
    policy_version: int = 0
    task: str | None = None
    instruction: str | None = None

    def __len__(self) -> int:
        return len(self.rewards)

    def to_bytes(self) -> bytes:
        return b"".join(self.to_parts())

    def to_parts(self) -> list[Buffer]:
        """What `to_bytes` joins.

        :meta private:
        """
        # The first info is packed apart, since that of a reset is often unlike those of the steps.
        return encode_parts(vars(self) | {"infos": [self.infos[:1], pack_column(self.infos[1:])]})

    @classmethod
    def from_bytes(cls, data: bytes, **changes: Any) -> Self:
        fields = decode(data)
        first, others = fields["infos"]
        fields["infos"] = first + unpack_column(others)
        return cls(**fields | changes)

    @property
    def total_reward(self) -> float:
        """The sum of `rewards`."""
        return float(self.rewards.sum())


@dataclass(frozen=True, eq=False)
class Fragment(_Steps):
    """Consecutive steps of the episode `index`, from its step `start`, laid out as in an `Episode`.

    Unless it has `terminated`, bootstrap from its last observation. One that has `fault` may have no step.
    """

    start: int = 0
    state: Any = field(default=None, repr=False)
    """The policy's state before the first step."""
    next_state: Any = field(default=None, repr=False)
    """The policy's state for the last observation."""
    fault: Fault | None = None


@dataclass(frozen=True, eq=False)
class Episode(_Steps):
    """One whole episode. `len(episode)` is its number of steps.

    `observations` and `infos` have one entry more than `actions` and `rewards`: the last is where the steps
    led. Arrays are stacked along a first axis, inside the dicts and tuples of their space.

    An episode that faulted on every try has `fault` set, and ends truncated at its last good step. If it
    was `reset` that faulted, it has no observation at all.
    """

    retries: int = 0
    fault: Fault | None = None
    video: bytes | None = field(default=None, repr=False)
    """An MP4 file with a frame for each observation, if the episode was filmed."""
    success_rule: SuccessRule = field(default=USUAL_RULE, repr=False)
    """:meta private:"""

    @property
    def success(self) -> bool | None:
        """`info["is_success"]` at the last step, or else `info["success"]` at any, or else None.

        The job's `env.success` can name another key or moment. An episode with `fault` is no success.
        """
        return SuccessWatch(self.success_rule, self.infos).verdicts(self.fault is not None)[0]
