"""Steps a simulator's envs through a queue of episodes, refilling each env as it finishes."""

from collections import deque
from typing import Any

from gymfleet.client.lease import LeasedSimulator
from gymfleet.client.policy import Choices, Chooser
from gymfleet.client.recording import Recording, add_steps
from gymfleet.client.seeds import episode_seed
from gymfleet.client.tasks import for_task, task_at
from gymfleet.client.video import Video
from gymfleet.wire.messages import Description, Film, Reset, Step
from gymfleet.wire.spaces import restore_space


class Rollout:
    def __init__(self, description: Description, videos: int = 0) -> None:
        """The episodes before the index `videos` are filmed."""
        self._description, self._videos, self._tasks = description, videos, list(description.tasks)
        self._job_seed = description.seed
        self._slots = frozenset(range(description.envs_per_simulator))
        self.spaces = restore_space(description.observation_space), restore_space(description.action_space)
        self._choosers: dict[int, Chooser] = {}
        self.policy_version: int | None = None
        self.queue: deque[int] = deque()
        self.running: dict[int, Recording] = {}

    @property
    def busy(self) -> bool:
        return bool(self.queue or self.running)

    def adopt(self, version: int, chooser: Chooser) -> None:
        """For the episodes that begin from now on."""
        in_use = {episode.policy_version for episode in self.running.values()}
        self._choosers = {old: self._choosers[old] for old in in_use} | {version: chooser}
        self.policy_version = version

    def abandon(self) -> list[int]:
        """Drops all its episodes, begun or not, and returns their indices."""
        indices = [episode.index for episode in self.running.values()] + list(self.queue)
        self.running.clear()
        self.queue.clear()
        return indices

    def step(self, simulator: LeasedSimulator) -> list[Recording]:
        """One step of every env that has an episode. Returns those that ended."""
        if self.queue and len(self.running) < len(self._slots) and simulator.takes_episodes:
            self._begin_episodes(simulator)
        episodes, choices = self._choose(list(self.running.values()))
        rows = simulator.run(Step([episode.slot for episode in episodes], list(choices.actions)))
        ended = add_steps(episodes, *choices, rows)
        if self._videos:
            self._film(simulator, episodes)
        return [self.running.pop(episode.slot) for episode in ended]

    def _choose(self, asking: list[Recording]) -> tuple[list[Recording], Choices]:
        """Each on its own version of the policy."""
        versions = {episode.policy_version for episode in asking}
        if len(versions) == 1:
            return asking, self._choosers[versions.pop()](asking)
        episodes: list[Recording] = []
        choices: tuple[list[Any], list[Any], list[Any]] = [], [], []
        for version in sorted(versions):
            episodes += (group := [episode for episode in asking if episode.policy_version == version])
            for joined, part in zip(choices, self._choosers[version](group), strict=True):
                joined += part
        return episodes, Choices(*choices)

    def _take_next(self, slot: int) -> Recording:
        index = self.queue.popleft()
        seed, task = episode_seed(self._job_seed, index), task_at(self._tasks, index)
        self.running[slot] = Recording(index, seed, slot, policy_version=self.policy_version or 0, task=task)
        return self.running[slot]

    def _begin_episodes(self, simulator: LeasedSimulator) -> None:
        slots = sorted(self._slots - self.running.keys())[: len(self.queue)]
        begun = list(map(self._take_next, slots))
        seeds: list[int | None] = [episode.seed for episode in begun]
        indices = [episode.index for episode in begun]
        tasks = [episode.task for episode in begun if episode.task] or None
        rows = simulator.run(Reset(slots, seeds, indices, tasks=tasks))
        for episode, (observation, info) in zip(begun, rows, strict=True):
            episode.observations.append(observation)
            episode.infos.append(info)
            if episode.index < self._videos:
                episode.video = Video(for_task(self._description, episode.task).metadata.get("render_fps"))
        if self._videos:
            self._film(simulator, begun)

    @staticmethod
    def _film(simulator: LeasedSimulator, episodes: list[Recording]) -> None:
        if not (filmed := [episode for episode in episodes if episode.video]):
            return
        for episode, [frame] in zip(filmed, simulator.run(Film([e.slot for e in filmed])), strict=True):
            if frame is None:
                episode.video = None
            elif episode.video:
                episode.video.add(frame)
