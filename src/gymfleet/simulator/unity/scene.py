"""A scene's agents, each in a slot. They begin, end and ask for decisions when they will."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from gymfleet.simulator.problems import RecipeError
from gymfleet.simulator.unity.layout import Layout
from gymfleet.wire.agents import GROUP_ID, GROUP_REWARD
from gymfleet.wire.progress import BUILD, EPISODES, STEPS, Progress

if TYPE_CHECKING:
    from gymfleet.simulator.unity.player import Player

_COUNT_FIELD = "spec.envsPerSimulator"


class Event(NamedTuple):
    """What has happened to the agent in one slot."""

    slot: int
    first: bool
    observation: Any
    reward: float
    terminated: bool
    truncated: bool
    info: dict[str, Any]
    behavior: str

    @property
    def ends(self) -> bool:
        return self.terminated or self.truncated


@dataclass
class _Seat:
    behavior: str
    # Unity's id of its latest agent. None after a restart.
    agent: int | None = None
    live: bool = False
    # Rewards that came with an episode's first observation belong to its first step.
    carried: tuple[float, float] = 0, 0


class Scene:
    """Turns the player's messages into events, and actions into its requests."""

    def __init__(self, player: Player, progress: Progress) -> None:
        self.player, self._progress = player, progress
        self.layouts: dict[str, Layout] = {}
        self.seats: list[_Seat] = []
        self.phase = BUILD
        self._is_counted = False
        self._in_groups: set[str] = set()
        self._asking: list[Event] = []

    def end_counting(self) -> None:
        """From now on each slot keeps its behaviour, and their order is the same in every player."""
        self.seats.sort(key=lambda seat: seat.behavior)
        self.layouts = dict(sorted(self.layouts.items()))
        self._is_counted = True

    def restart(self) -> list[Event]:
        self._progress.enter(self.phase)
        self.player.advance(restart=True)
        self.seats = [_Seat(seat.behavior) for seat in self.seats]
        self._progress.forget_episodes()
        return self._read()

    def advance(self, actions: Mapping[int, Any]) -> list[Event]:
        """Sends the actions, and returns the next events. An agent without an action gets a neutral one."""
        self._progress.enter(self.phase)
        for behavior, layout in self.layouts.items():
            if asking := [event for event in self._asking if event.behavior == behavior]:
                chosen = [actions.get(event.slot) for event in asking]
                self.player.act(behavior, *layout.batch(chosen, [event.info for event in asking]))
        self.player.advance()
        return self._read()

    def _read(self) -> list[Event]:
        """The events in the player's last message, where an agent can end an episode and begin the next."""
        ends: list[Event] = []
        self._asking = []
        for behavior, spec in self.player.behaviors.items():
            if behavior not in self.layouts:
                self._add_behavior(behavior, spec)
            decisions, endings = self.player.steps(behavior)
            if any(decisions.group_id) or any(endings.group_id):
                self._in_groups.add(behavior)
            live = {
                it.agent: slot for slot, it in enumerate(self.seats) if it.live and it.behavior == behavior
            }
            for row, agent in enumerate(endings.agent_id.tolist()):
                if agent in live:
                    ends.append(self._event(live.pop(agent), endings, row, ended=True))
            for row, agent in enumerate(decisions.agent_id.tolist()):
                slot = live[agent] if agent in live else self._seat(behavior, agent)
                self._asking.append(self._event(slot, decisions, row, ended=False))
        return ends + self._asking

    def _add_behavior(self, behavior: str, spec: Any) -> None:
        if self._is_counted:
            raise RecipeError(
                _COUNT_FIELD,
                f"leaves out the agents of {behavior}, which no policy would then play; count them too, and "
                "have them ask for a decision at the scene's start",
            )
        self.layouts[behavior] = Layout(behavior, spec, self.player.compressed_sensors(behavior))

    def _seat(self, behavior: str, agent: int) -> int:
        """Picks an agent's slot, its earlier one if free. A scene may replace an agent under a new id."""
        free = [slot for slot, seat in enumerate(self.seats) if seat.behavior == behavior and not seat.live]
        if not free and self._is_counted:
            raise mismatch(f"with one more of {behavior}", f"at least {len(self.seats) + 1}", len(self.seats))
        if not free:
            self.seats.append(_Seat(behavior, agent))
            return len(self.seats) - 1
        slot = max(free, key=lambda slot: (self.seats[slot].agent == agent, self.seats[slot].agent is None))
        self.seats[slot].agent = agent
        return slot

    def _event(self, slot: int, steps: Any, row: int, ended: bool) -> Event:
        seat = self.seats[slot]
        first = not seat.live
        seat.live = not ended
        own, of_group = float(steps.reward[row]), float(steps.group_reward[row])
        reward, group_reward = (0.0, 0.0) if first else (own + seat.carried[0], of_group + seat.carried[1])
        seat.carried = (own, of_group) if first else (0, 0)
        if self._is_counted:
            # At their end, or a restart alone would use up health.recycle.afterEpisodes.
            self._progress.header[EPISODES] += ended
            self._progress.header[STEPS] += not first
            if first:
                self._progress.begin_episode(slot, None, None)
            elif ended:
                self._progress.end_episode(slot)
        cut = ended and bool(steps.interrupted[row])
        layout = self.layouts[seat.behavior]
        observation, info = layout.observation(steps, row), layout.info(steps, row)
        if seat.behavior in self._in_groups:
            info |= {GROUP_ID: int(steps.group_id[row]), GROUP_REWARD: group_reward}
        return Event(slot, first, observation, reward, ended and not cut, cut, info, seat.behavior)


def mismatch(behaviors: str, agents: object, slots: int) -> RecipeError:
    """The error for a scene that has another number of agents than the job says."""
    return RecipeError(
        _COUNT_FIELD, f"is {slots}, and the scene has {agents} agents ({behaviors}); make them equal"
    )
