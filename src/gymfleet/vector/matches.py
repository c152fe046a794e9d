"""PettingZoo envs, parallel or in turns, as a row of slots."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium.error import ResetNeeded

from gymfleet.leasing.agents import agent_spaces
from gymfleet.leasing.fault_history import FaultHistory
from gymfleet.leasing.provider import SimulatorProvider
from gymfleet.vector.slots import Row, Slots, Truncation
from gymfleet.vector.turns import Actions, Turn, checked_action
from gymfleet.wire.agents import AGENTS
from gymfleet.wire.messages import Description


class Matches:
    """A `TurnSource` with a match in each slot. A fault truncates every agent that is in the match."""

    def __init__(
        self,
        provider: SimulatorProvider,
        description: Description,
        count: int,
        wait_timeout: float | None,
        history: FaultHistory,
    ) -> None:
        self.slots = Slots(provider, description, count, wait_timeout, history)
        self._spaces = agent_spaces(description)
        # By slot, the agents that must act, and the latest observation of each agent that has not ended.
        self._to_act: list[list[str]] = [[] for _ in range(count)]
        self._latest: list[dict[str, Any]] = [{} for _ in range(count)]

    def reset(self, seeds: Sequence[int | None], options: dict[Any, Any] | None = None) -> list[Turn]:
        rows = self.slots.reset({slot: (seed, options) for slot, seed in enumerate(seeds)})
        return [self._turn(slot, row, first=True) for slot, row in rows.items()]

    def step(self, actions: Mapping[int, Actions], restart: bool = True) -> list[Turn]:
        each = [self._checked(slot, actions[slot]) for slot in range(len(self._to_act))]
        stepped, begun = self.slots.step(each, [], restart)
        turns = [self._turn(slot, row, first=False) for slot, row in stepped.items()]
        return turns + [self._turn(slot, row, first=True) for slot, row in begun.items()]

    def close(self) -> None:
        self.slots.close()

    def _checked(self, slot: int, actions: Actions) -> Actions:
        """The actions of the agents that must act. As in PettingZoo, the others' are ignored."""
        if not (to_act := self._to_act[slot]):
            raise ResetNeeded("no agent is left to act; call reset() before step()")
        if not isinstance(actions, Mapping):
            raise TypeError(f"the actions must be a dict by agent, not {actions!r:.60}")
        if unknown := [agent for agent in actions if agent not in self._spaces]:
            raise ValueError(f"the env has no agent {unknown[0]!r:.60}; the first to act is {to_act[0]!r}")
        if missing := [agent for agent in to_act if agent not in actions]:
            raise ValueError(f"{missing[0]} must act, and has no action")
        return {agent: checked_action(self._spaces[agent][1], actions[agent], agent) for agent in to_act}

    def _turn(self, slot: int, row: Row, first: bool) -> Turn:
        if isinstance(row, Truncation):
            turn = Turn.cut_off(slot, self._latest[slot], row[-1])
        else:
            last = not first and bool(row[2] or row[3])
            # The originals stay as they are, to be given again after a fault.
            turn = Turn.of(slot, first, last, copy.deepcopy(row[0]), row[-1][AGENTS])
        self._to_act[slot] = turn.to_act
        waiting = {} if first else {k: v for k, v in self._latest[slot].items() if k not in turn.observations}
        self._latest[slot] = waiting | {agent: row[0][agent] for agent in self._to_act[slot]}
        return turn
