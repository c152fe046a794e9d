"""A rollout in a scene, whose agents begin, end and ask for actions when they will."""

import secrets
from typing import Any

from gymfleet.episodes.recording import Recording, add_steps
from gymfleet.leasing.lease import LeasedSimulator
from gymfleet.sampling.simulator import Rollout
from gymfleet.wire.messages import Description, StepScene

_NO_INDEX = -1


class SceneRollout(Rollout):
    """An agent that begins an episode when none is wanted must still play. Such an extra is not kept."""

    def __init__(self, description: Description) -> None:
        super().__init__(description)
        self._simulator: LeasedSimulator | None = None
        self._extras: dict[int, Recording] = {}
        self._asking: list[Recording] = []
        # The action, extras and state of each choice whose outcome is still to come.
        self._given: dict[int, tuple[Any, Any, Any]] = {}

    @property
    def width(self) -> int:
        return len(self._slots)

    def abandon(self) -> list[int]:
        self._simulator = None
        return super().abandon()

    def step(self, simulator: LeasedSimulator) -> list[Recording]:
        """Until the scene's next news, which is at most one step of each agent."""
        if simulator is not self._simulator or (self._extras and not self.running):
            self._simulator, self._extras, self._given = simulator, {}, {}
            request = StepScene([], [], restart=True)
        else:
            for extra in self._extras.values():
                extra.policy_version = self.policy_version or 0
            episodes, choices = self._choose(self._asking)
            request = StepScene([e.slot for e in episodes], list(choices.actions))
            self._given.update(zip(request.slots, zip(*choices, strict=True), strict=True))
        self._asking, ended = [], []
        for slot, first, observation, reward, terminated, truncated, info in simulator.run(request):
            if first:
                episode = self._begin(slot, simulator)
                episode.observations.append(observation)
                episode.infos.append(info)
            elif slot in self.running:
                episode, (action, extras, state) = self.running[slot], self._given.pop(slot)
                add_steps(
                    [episode],
                    [action],
                    [extras],
                    [state],
                    [(observation, reward, terminated, truncated, info)],
                )
            else:
                episode = self._extras[slot]
                episode.observations, episode.infos = [observation], [info]
                episode.state, episode.start = self._given.pop(slot)[2], 1
            if not (terminated or truncated):
                self._asking.append(episode)
            elif not self._extras.pop(slot, None):
                ended.append(self.running.pop(slot))
        return ended

    def _begin(self, slot: int, simulator: LeasedSimulator) -> Recording:
        if self.queue and simulator.takes_episodes:
            return self._take_next(slot)
        self._extras[slot] = Recording(_NO_INDEX, secrets.randbits(31), slot)
        return self._extras[slot]
