"""What a sampler delivers."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gymfleet.episodes.success import USUAL_RULE, SuccessRule, SuccessWatch
from gymfleet.spec.faults import Fault
from gymfleet.wire.agents import GROUP_REWARD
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
    agent: str | None = None
    """The name of the agent whose steps these are, or in a Unity scene of its behaviour."""

    def __len__(self) -> int:
        return len(self.rewards)

    def to_bytes(self) -> bytes:
        return b"".join(self.to_parts())

    def to_parts(self) -> list[Buffer]:
        """What `to_bytes` joins.

        :meta private:
        """
        return encode_parts(self._packed())

    @classmethod
    def from_bytes(cls, data: bytes, **changes: Any) -> Self:
        return cls._unpacked(decode(data), changes)

    def _packed(self) -> dict[str, Any]:
        # The first info is packed apart, since that of a reset is often unlike those of the steps.
        return vars(self) | {"infos": [self.infos[:1], pack_column(self.infos[1:])]}

    @classmethod
    def _unpacked(cls, fields: dict[str, Any], changes: dict[str, Any]) -> Self:
        first, others = fields["infos"]
        fields["infos"] = first + unpack_column(others)
        return cls(**fields | changes)

    @property
    def total_reward(self) -> float:
        """The sum of `rewards`."""
        return float(self.rewards.sum())

    @property
    def group_rewards(self) -> NDArray[np.float64]:
        """For each step, the reward of the agent's group in a Unity scene, which `rewards` leaves out."""
        return np.array([info.get(GROUP_REWARD, 0) for info in self.infos[1:]], np.float64)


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

    In a PettingZoo env, `agents` has each agent's own episode. The whole episode's `observations`, `actions`
    and each of its `infos` are then dicts by agent, and `rewards` has the agents' sum for each step.
    """

    retries: int = 0
    fault: Fault | None = None
    video: bytes | None = field(default=None, repr=False)
    """An MP4 file with a frame for each observation, if the episode was filmed."""
    success_rule: SuccessRule = field(default=USUAL_RULE, repr=False)
    """:meta private:"""
    by_agent: dict[str, "Episode"] = field(default_factory=dict, repr=False)
    """:meta private:"""
    times: NDArray[np.int64] | None = field(default=None, repr=False)
    """For one of `agents`: the step of the whole episode at which each of its observations came."""
    unplayed_reward: float = 0
    """For one of `agents` that has no step: the reward that it got all the same."""

    @property
    def agents(self) -> dict[str, "Episode"]:
        """By name, the episode of each agent that appeared. A Unity agent's episode has only itself."""
        return {self.agent: self} if self.agent else self.by_agent

    @property
    def total_reward(self) -> float:
        """The sum of `rewards`, and `unplayed_reward`."""
        return super().total_reward + self.unplayed_reward

    @classmethod
    def of_agents(cls, by_agent: dict[str, "Episode"], **fields: Any) -> Self:
        """Joins agents' episodes. `fields` has all of the whole episode that does not follow from them.

        :meta private:
        """
        infos: list[dict[Any, Any]] = [{} for _ in range(len(fields["rewards"]) + bool(by_agent))]
        for name, own in by_agent.items():
            assert own.times is not None
            for time, info in zip(own.times.tolist(), own.infos, strict=True):
                infos[time][name] = info
        observations = {name: own.observations for name, own in by_agent.items()}
        actions = {name: own.actions for name, own in by_agent.items()}
        return cls(**fields, observations=observations, actions=actions, infos=infos, by_agent=by_agent)

    def _packed(self) -> dict[str, Any]:
        if not self.by_agent:
            return super()._packed()
        fields = {
            key: it for key, it in vars(self).items() if key not in ("observations", "actions", "infos")
        }
        return fields | {"by_agent": {name: own._packed() for name, own in self.by_agent.items()}}

    @classmethod
    def _unpacked(cls, fields: dict[str, Any], changes: dict[str, Any]) -> Self:
        if not fields.get("by_agent"):
            return super()._unpacked(fields, changes)
        by_agent = {name: Episode._unpacked(own, changes) for name, own in fields.pop("by_agent").items()}
        return cls.of_agents(by_agent, **fields | changes)

    @property
    def success(self) -> bool | None:
        """`info["is_success"]` at the last step, or else `info["success"]` at any, or else None.

        The job's `env.success` can name another key or moment. An episode with `fault` is no success.
        """
        return SuccessWatch(self.success_rule, self.infos).verdicts(self.fault is not None)[0]
