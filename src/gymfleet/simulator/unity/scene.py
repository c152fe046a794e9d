"""The agents of one behaviour, each in a slot. They begin, end and ask for decisions when they will."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from gymfleet.simulator.problems import RecipeError
from gymfleet.simulator.unity.layout import Layout
from gymfleet.simulator.unity.process import FIELD
from gymfleet.wire.progress import BUILD, EPISODES, STEPS, Progress

if TYPE_CHECKING:
    from gymfleet.simulator.unity.player import Player


class Event(NamedTuple):
    """What has happened to the agent in one slot."""

    slot: int
    first: bool
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]

    @property
    def ends(self) -> bool:
        return self.terminated or self.truncated


@dataclass
class _AgentSlot:
    agent: int
    live: bool = False
    # A reward that came with an episode's first observation belongs to its first step.
    carried: float = 0


class Scene:
    """Turns the player's messages into events, and actions into its requests."""

    def __init__(self, player: Player, behavior: str, progress: Progress) -> None:
        """The player's last message must hold an agent of that behaviour."""
        self.player, self._behavior, self._progress = player, behavior, progress
        self.layout = Layout(behavior, player.behaviors[behavior], player.compressed_sensors(behavior))
        self.seats: list[_AgentSlot] = []
        # None while the agents are still being counted.
        self.capacity: int | None = None
        self.phase = BUILD
        self._asking: list[Event] = []

    def restart(self) -> list[Event]:
        self._progress.enter(self.phase)
        self.player.advance(restart=True)
        self.seats = []
        self._progress.forget_episodes()
        return self.read()

    def advance(self, actions: Mapping[int, Any]) -> list[Event]:
        """Sends the actions, and returns the next events. An agent without an action gets a neutral one."""
        self._progress.enter(self.phase)
        if self._asking:
            chosen = [actions.get(event.slot) for event in self._asking]
            infos = [event.info for event in self._asking]
            self.player.act(self._behavior, *self.layout.batch(chosen, infos))
        self.player.advance()
        return self.read()

    def read(self) -> list[Event]:
        """The events in the player's last message, where an agent can end an episode and begin the next."""
        decisions, endings = self.player.steps(self._behavior)
        if decisions.group_id is not None and any(decisions.group_id):
            raise RecipeError(
                FIELD, f"{self._behavior} uses a multi-agent group, whose shared reward is not supported"
            )
        live = {seat.agent: slot for slot, seat in enumerate(self.seats) if seat.live}
        events = [
            self._event(live.pop(agent), endings, row, ended=True)
            for row, agent in enumerate(endings.agent_id.tolist())
            if agent in live
        ]
        self._asking = [
            self._event(live[agent] if agent in live else self._seat(agent), decisions, row, ended=False)
            for row, agent in enumerate(decisions.agent_id.tolist())
        ]
        return events + self._asking

    def _seat(self, agent: int) -> int:
        """Picks an agent's slot, its earlier one if free. A scene may replace an agent under a new id."""
        free = [slot for slot, seat in enumerate(self.seats) if not seat.live]
        own = [slot for slot in free if self.seats[slot].agent == agent]
        if own or (free and len(self.seats) >= (self.capacity or 0)):
            slot = (own or free)[0]
            self.seats[slot].agent = agent
            return slot
        if len(self.seats) == self.capacity:
            raise mismatch(self._behavior, f"at least {self.capacity + 1}", self.capacity)
        self.seats.append(_AgentSlot(agent))
        return len(self.seats) - 1

    def _event(self, slot: int, steps: Any, row: int, ended: bool) -> Event:
        seat = self.seats[slot]
        first = not seat.live
        seat.live = not ended
        given = float(steps.reward[row])
        reward = 0.0 if first else given + seat.carried
        seat.carried = given if first else 0.0
        if self.capacity:
            # At their end, or a restart alone would use up health.recycle.afterEpisodes.
            self._progress.header[EPISODES] += ended
            self._progress.header[STEPS] += not first
            if first:
                self._progress.begin_episode(slot, None, None)
            elif ended:
                self._progress.end_episode(slot)
        cut = ended and bool(steps.interrupted[row])
        observation, info = self.layout.observation(steps, row), self.layout.info(steps, row)
        return Event(slot, first, observation, reward, ended and not cut, cut, info)


def mismatch(behavior: str, agents: object, slots: int) -> RecipeError:
    """The error for a scene that has another number of agents than the job says."""
    return RecipeError(
        "spec.envsPerSimulator",
        f"is {slots}, and the scene has {agents} of {behavior}'s agents; make them equal",
    )
