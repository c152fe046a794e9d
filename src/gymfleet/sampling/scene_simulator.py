"""A scene, whose agents begin, end and ask for actions when they will."""

import secrets
from collections.abc import Sequence

from gymfleet.episodes.recording import Recording, add_steps
from gymfleet.policies.routing import PolicyVersions
from gymfleet.sampling.simulator import Simulator
from gymfleet.wire.lease_messages import StepScene
from gymfleet.wire.messages import Description

_NO_INDEX = -1


class SceneSimulator(Simulator):
    """An agent that begins an episode when none is wanted must still play. That episode is not kept."""

    def __init__(self, description: Description, policy: PolicyVersions) -> None:
        super().__init__(description, policy)
        self._must_restart = True
        self._unwanted: dict[int, Recording] = {}
        self._asking: list[Recording] = []

    def drop_episodes(self, keep_queue: bool = False) -> list[int]:
        self._must_restart = True
        return super().drop_episodes(keep_queue)

    def drop(self, episodes: Sequence[Recording]) -> list[Recording]:
        self._must_restart = True
        return super().drop(list(self.running.values()))

    def _switch_policy(self, episode: Recording) -> None:
        # An agent that is not asking is carrying out its first planned action.
        under_way = [] if any(episode is asking for asking in self._asking) else episode.planned[:1]
        super()._switch_policy(episode)
        episode.planned = episode.planned or under_way

    def needing_actions(self) -> list[Recording]:
        if self._must_restart or (self._unwanted and not self.running):
            self._must_restart = True
            self._unwanted, self._asking = {}, []
        for episode in self._unwanted.values():
            episode.policy_version = self._policy.latest
        return self._asking

    def step(self, episodes: list[Recording], most: int) -> tuple[list[Recording], int]:
        """Goes on until the scene next has something to say, which is at most one step of each agent."""
        request = StepScene(
            [e.slot for e in episodes], [e.planned[0][0] for e in episodes], self._must_restart
        )
        self._must_restart = False
        self._asking, ended = [], []
        for slot, first, *row, behavior in self._lease.run(request):
            observation, _, terminated, truncated, info = row
            if first:
                episode = self._new_episode(slot)
                episode.agent = behavior
                self._note_reset(episode, observation, info)
            elif slot in self.running:
                episode = self.running[slot]
                add_steps([episode], [row])
            else:
                episode = self._unwanted[slot]
                episode.observations, episode.infos = [observation], [info]
                episode.state, episode.start = episode.planned.pop(0)[2], 1
            if not (terminated or truncated):
                self._asking.append(episode)
            elif not self._unwanted.pop(slot, None):
                ended.append(self.running.pop(slot))
        return ended, 1

    def _new_episode(self, slot: int) -> Recording:
        if self._queue and self._lease.takes_episodes:
            return self._begin(slot, self._queue[0])
        self._unwanted[slot] = Recording(_NO_INDEX, secrets.randbits(31), slot)
        return self._unwanted[slot]
