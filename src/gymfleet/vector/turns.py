"""What envs of several agents report: whichever agents must act now, and those that have just ended."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from gymfleet.episodes.batches import stack, unstack
from gymfleet.wire.spaces import Space

Actions = Mapping[str, Any]
"""An action for each agent that must act in one slot."""


class Turn(NamedTuple):
    """The news of one slot, which holds a match or one agent of a scene. Its dicts have the same agents."""

    slot: int
    # Whether an episode begins with this turn, and whether it ends.
    first: bool
    last: bool
    observations: dict[str, Any]
    rewards: dict[str, float]
    terminations: dict[str, bool]
    truncations: dict[str, bool]
    infos: dict[str, dict[Any, Any]]

    @classmethod
    def of(
        cls,
        slot: int,
        first: bool,
        last: bool,
        observations: dict[str, Any],
        events: Mapping[str, Sequence[Any]],
    ) -> "Turn":
        """`events` has each agent's reward, termination, truncation and info."""
        columns = ({agent: event[part] for agent, event in events.items()} for part in range(4))
        return cls(slot, first, last, observations, *columns)

    @classmethod
    def cut_off(cls, slot: int, latest: dict[str, Any], info: dict[str, Any]) -> "Turn":
        """Truncates these agents at their latest observations, since their simulator has gone."""
        events = {agent: (0.0, False, True, dict(info)) for agent in latest}
        return cls.of(slot, False, True, copy.deepcopy(latest), events)

    @property
    def to_act(self) -> list[str]:
        return [agent for agent, ended in self.terminations.items() if not (ended or self.truncations[agent])]


class TurnSource(Protocol):
    """A row of slots on simulators. A slot whose episode has ended begins its next by itself."""

    def reset(self, seeds: Sequence[int | None]) -> list[Turn]:
        """Begins new episodes everywhere."""

    def step(self, actions: Mapping[int, Actions]) -> list[Turn]:
        """Takes the actions of each slot whose last turn has agents to act."""

    def close(self) -> None: ...


def checked_action(space: Space, action: Any, agent: str) -> Any:
    """Validates an action here, so that a caller's mistake restarts no simulator."""
    name = f"the action of {agent}"
    return unstack(space, stack(space, [action], name), 1, name)[0]
