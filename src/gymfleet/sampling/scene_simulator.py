"""A scene, whose agents begin, end and ask for actions when they will."""

import secrets
from typing import Any

from gymfleet.episodes.recording import Recording, add_steps
from gymfleet.policies.interface import Choices
from gymfleet.policies.versions import PolicyVersions
from gymfleet.sampling.simulator import Simulator
from gymfleet.wire.messages import Description, StepScene

_NO_INDEX = -1


class SceneSimulator(Simulator):
    """An agent that begins an episode when none is wanted must still play. That episode is not kept."""

    def __init__(self, description: Description, policy: PolicyVersions) -> None:
        super().__init__(description, policy)
        self._must_restart = True
        self._unwanted: dict[int, Recording] = {}
        self._asking: list[Recording] = []
        # By slot, the action, extras and state of each choice whose outcome is still to come.
        self._given: dict[int, tuple[Any, Any, Any]] = {}

    def drop_episodes(self, keep_queue: bool = False) -> list[int]:
        self._must_restart = True
        return super().drop_episodes(keep_queue)

    def needing_actions(self) -> list[Recording]:
        if self._must_restart or (self._unwanted and not self.running):
            self._must_restart, self._unwanted, self._asking, self._given = True, {}, [], {}
        for episode in self._unwanted.values():
            episode.policy_version = self._policy.latest
        return self._asking

    def step(self, episodes: list[Recording], choices: Choices) -> list[Recording]:
        """Goes on until the scene next has something to say, which is at most one step of each agent."""
        request = StepScene([e.slot for e in episodes], list(choices.actions), self._must_restart)
        self._given.update(zip(request.slots, zip(*choices, strict=True), strict=True))
        self._must_restart, self._asking, ended = False, [], []
        for slot, first, *row in self._lease.run(request):
            observation, _, terminated, truncated, info = row
            if first:
                episode = self._new_episode(slot)
                episode.observations, episode.infos = [observation], [info]
            elif slot in self.running:
                episode, (action, extras, state) = self.running[slot], self._given.pop(slot)
                add_steps([episode], [action], [extras], [state], [row])
            else:
                episode = self._unwanted[slot]
                episode.observations, episode.infos = [observation], [info]
                episode.state, episode.start = self._given.pop(slot)[2], 1
            if not (terminated or truncated):
                self._asking.append(episode)
            elif not self._unwanted.pop(slot, None):
                ended.append(self.running.pop(slot))
        return ended

    def _new_episode(self, slot: int) -> Recording:
        if self._queue and self._lease.takes_episodes:
            self._begin(slot, self._queue[0])
            return self.running[slot]
        self._unwanted[slot] = Recording(_NO_INDEX, secrets.randbits(31), slot)
        return self._unwanted[slot]
