"""Envs of several agents. A step is one request for all agents that must act."""

import time
from collections.abc import Sequence
from typing import Any, cast

from gymfleet.episodes.match import Match
from gymfleet.episodes.recording import Recording
from gymfleet.episodes.timing import Timing
from gymfleet.leasing.tasks import for_task
from gymfleet.policies.interface import LoadedPolicy
from gymfleet.policies.routing import PolicyVersions
from gymfleet.sampling.simulator import STRETCH_SECONDS, EnvSimulator
from gymfleet.wire.agents import AGENTS
from gymfleet.wire.messages import Description


class MatchSimulator(EnvSimulator):
    """The simulator and the sinks see matches, and policies see their agents."""

    def __init__(self, description: Description, policy: PolicyVersions) -> None:
        super().__init__(description, policy)
        self._agents = {
            task: list(for_task(description, task).agents) for task in description.tasks or [None]
        }
        # By slot, the policy of each agent of its latest match.
        self._policies: dict[int, dict[str | None, LoadedPolicy]] = {}

    def play(self, episodes: list[Recording], most: int, timing: Timing) -> tuple[list[Recording], int]:
        matches = cast(list[Match], episodes)
        ended: list[Recording] = []
        taken, until = 0, time.monotonic() + STRETCH_SECONDS
        while not ended and taken < most and time.monotonic() < until:
            self._ask(matches, timing)
            for match in matches:
                match.plan_step()
            taken += 1
            if len(matches) > 1 or match.video:
                ended, _ = self.step(episodes, 1)
            elif match.add_step(self._lease.step(match.slot, match.planned[0][0])):
                ended = [self.running.pop(match.slot)]
        if ended:
            self._policy.finish([agent for episode in ended for agent in episode.actors])
        return ended, taken

    def drop(self, episodes: Sequence[Recording]) -> list[Recording]:
        """Gives up the matches of these agents."""
        slots = {agent.slot % len(self._slots) for agent in episodes}
        return [self.running.pop(slot) for slot in sorted(slots)]

    def _ask(self, matches: list[Match], timing: Timing) -> None:
        """Calls each policy once, for those of its agents that must act and have nothing planned."""
        rows: dict[LoadedPolicy, list[Recording]] = {}
        for match in matches:
            policies = self._policies[match.slot]
            for agent in match.acting:
                if not agent.planned:
                    rows.setdefault(policies[agent.agent], []).append(agent)
        for policy, agents in rows.items():
            asked = time.monotonic()
            calls, queued = policy.choose(agents)
            timing.note_answer(len(agents), calls, time.monotonic() - asked, queued)

    def _begin(self, slot: int, index: int) -> Recording:
        episode = super()._begin(slot, index)
        slots = {name: slot + at * len(self._slots) for at, name in enumerate(self._agents[episode.task])}
        policies, call_of = self._routes(episode.task, episode.policy_version)
        self._policies[slot] = policies
        match = self.running[slot] = Match(**vars(episode), agent_slots=slots, call_of=call_of)
        return match

    def _routes(
        self, task: str | None, version: int
    ) -> tuple[dict[str | None, LoadedPolicy], dict[str, int]]:
        """Each agent's policy, and the number of its call. One policy has a call for each pair of spaces."""
        agent = Recording(0, 0, 0, policy_version=version, task=task)
        policies: dict[str | None, LoadedPolicy] = {}
        calls: dict[object, int] = {}
        call_of = {}
        for name in self._agents[task]:
            agent.agent = name
            policies[name] = self._policy.answering(agent)
            call_of[name] = calls.setdefault((policies[name], id(self.spaces[agent.role])), len(calls))
        return policies, call_of

    def _note_reset(self, episode: Recording, observation: Any, info: dict[Any, Any]) -> None:
        # An instruction that comes from an info is in that of the first agent.
        super()._note_reset(episode, observation, next(iter(info[AGENTS].values()))[-1])
        cast(Match, episode).note_reset(observation, info)
