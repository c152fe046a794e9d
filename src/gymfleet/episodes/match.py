"""An episode of several agents while it runs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gymfleet.episodes.episode import Episode
from gymfleet.episodes.recording import Recording
from gymfleet.episodes.seeds import agent_seed
from gymfleet.wire.agents import AGENTS
from gymfleet.wire.spaces import Space


@dataclass
class AgentRecording(Recording):
    """One agent's part of a match. Its first planned action stays until the agent hears what came of it."""

    # The match's step at which each observation came.
    times: list[int] = field(default_factory=list)
    # A reward that came before its first action.
    early_reward: float = 0

    def drop_steps(self) -> None:
        super().drop_steps()
        self.times = self.times[-1:]


@dataclass(kw_only=True)
class Match(Recording):
    """Its own steps are the env's, with dicts by agent, and the sum of the agents' rewards."""

    # The slot by which policies know each agent that may appear.
    agent_slots: Mapping[str, int]
    # For each, the number of its policy's call among those that a step can have.
    call_of: Mapping[str, int] = field(default_factory=dict)
    # The agents that have appeared, and those that must act now.
    agents: dict[str, AgentRecording] = field(default_factory=dict)
    acting: list[Recording] = field(default_factory=list)
    # Each agent's return so far, with the steps that have been dropped.
    returns: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._calls = 1 + max(self.call_of.values(), default=0)

    @property
    def actors(self) -> Iterable[Recording]:
        return self.agents.values()

    def note_reset(self, observations: dict[str, Any], info: dict[str, Any]) -> None:
        self.observations, self.infos = [observations], [self._hand_out(observations, info[AGENTS], 0)]

    def plan_step(self) -> None:
        """Plans the env's next step from what the acting agents have planned."""
        self.planned = [({agent.agent: agent.planned[0][0] for agent in self.acting}, {}, None)]

    def add_step(self, row: Sequence[Any]) -> bool:
        observations, reward, terminated, truncated, info = row
        if self.is_new:
            reward += sum(self.returns.values())
        infos = self._hand_out(observations, info[AGENTS], self.start + len(self.rewards) + 1)
        return super().add_step((observations, reward, terminated, truncated, infos))

    def drop_steps(self) -> None:
        super().drop_steps()
        for agent in self.agents.values():
            agent.drop_steps()

    def as_episode(self, observation_space: Any, action_space: Any) -> Episode:
        by_agent = {
            name: self._episode_of(self.agents[name], observation_space[name], action_space[name])
            for name in self.agent_slots
            if name in self.agents
        }
        return Episode.of_agents(
            by_agent,
            index=self.index,
            seed=self.seed,
            rewards=np.array(self.rewards, np.float64),
            terminated=self.terminated,
            truncated=self.truncated,
            policy_version=self.policy_version,
            task=self.task,
            instruction=self.instruction,
            video=self.video.finish() if self.video else None,
        )

    def _episode_of(self, agent: AgentRecording, observation_space: Space, action_space: Space) -> Episode:
        steps = agent._steps(observation_space, action_space)
        # A fault ends the match, and not its agents.
        steps |= {
            "seed": self.seed,
            "truncated": agent.truncated or (self.truncated and not agent.terminated),
        }
        times = np.array(agent.times, np.int64)
        return Episode(
            **steps, success_rule=agent.success_rule, times=times, unplayed_reward=agent.early_reward
        )

    def _hand_out(self, observations: dict[str, Any], events: dict[str, Any], time: int) -> dict[str, Any]:
        """Records each agent's part of a row, and returns their infos."""
        self.acting, infos = [], {}
        for name, (reward, terminated, truncated, info) in events.items():
            if agent := self.agents.get(name):
                self.returns[name] += reward
                agent.add_step((observations[name], reward + agent.early_reward, terminated, truncated, info))
                agent.early_reward = 0
            else:
                self.returns[name] = reward
                agent = self.agents[name] = self._new_agent(name)
                agent.observations, agent.infos, agent.early_reward = [observations[name]], [info], reward
                agent.terminated, agent.truncated = terminated, truncated
            agent.times.append(time)
            infos[name] = info
            if not (terminated or truncated):
                agent.turn = self.seed, time * self._calls + self.call_of.get(name, 0)
                self.acting.append(agent)
        return infos

    def _new_agent(self, name: str) -> AgentRecording:
        return AgentRecording(
            self.index,
            agent_seed(self.seed, name),
            self.agent_slots[name],
            policy_version=self.policy_version,
            task=self.task,
            agent=name,
            number=self.number,
            instruction=self.instruction,
            success_rule=self.success_rule,
        )
