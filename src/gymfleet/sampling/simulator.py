"""Steps a simulator's envs through a queue of episodes, refilling each env as it finishes."""

import time
from collections import deque

from gymfleet.episodes.recording import Recording, add_steps
from gymfleet.episodes.seeds import episode_seed
from gymfleet.episodes.video import Video
from gymfleet.leasing.lease import LeasedSimulator
from gymfleet.leasing.tasks import for_task, rebuilds_for_each_task, task_at
from gymfleet.policies.calling import Choices, LoadedPolicy
from gymfleet.sampling.task_turns import TaskTurns
from gymfleet.wire.messages import Description, Render, Reset, Step
from gymfleet.wire.spaces import restore_space


class Rollout:
    def __init__(self, description: Description) -> None:
        self._description, self._tasks = description, list(description.tasks)
        self.filmed = range(0)
        self.turns = TaskTurns() if rebuilds_for_each_task(description) else None
        self._job_seed = description.seed
        self._slots = frozenset(range(description.envs_per_simulator))
        self.spaces = restore_space(description.observation_space), restore_space(description.action_space)
        self._choosers: dict[int, LoadedPolicy] = {}
        self.policy_version: int | None = None
        self.queue: deque[int] = deque()
        self.running: dict[int, Recording] = {}

    @property
    def busy(self) -> bool:
        return bool(self.queue or self.running)

    @property
    def width(self) -> int:
        """How many episodes run at once. A simulator steps its envs in turn, so one is nearly as quick."""
        return 1 if self._choosers[self.policy_version or 0].copies else len(self._slots)

    def adopt(self, version: int, chooser: LoadedPolicy) -> None:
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
        if self.queue and len(self.running) < self.width and simulator.takes_episodes:
            self._begin_episodes(simulator)
        episodes, choices = self._choose(list(self.running.values()))
        rows = simulator.run(Step([episode.slot for episode in episodes], list(choices.actions)))
        ended = add_steps(episodes, *choices, rows)
        if self.filmed:
            self._film(simulator, episodes)
        return [self.running.pop(episode.slot) for episode in ended]

    def _choose(self, asking: list[Recording]) -> tuple[list[Recording], Choices]:
        """Each on its own version of the policy."""
        versions = {episode.policy_version for episode in asking}
        if len(versions) == 1:
            return asking, self._choosers[versions.pop()](asking)
        groups = [[e for e in asking if e.policy_version == version] for version in sorted(versions)]
        choices = Choices.joined(self._choosers[group[0].policy_version](group) for group in groups)
        return [episode for group in groups for episode in group], choices

    def _take_next(self, slot: int) -> Recording:
        wanted = self.turns and self.turns.wanted
        of_that_task = (i for i in self.queue if i % len(self._tasks) == wanted)
        index = self.queue[0] if wanted is None else next(of_that_task, self.queue[0])
        self.queue.remove(index)
        seed, task = episode_seed(self._job_seed, index), task_at(self._tasks, index)
        self.running[slot] = Recording(index, seed, slot, policy_version=self.policy_version or 0, task=task)
        return self.running[slot]

    def _begin_episodes(self, simulator: LeasedSimulator) -> None:
        slots = sorted(self._slots - self.running.keys())[
            : min(len(self.queue), self.width - len(self.running))
        ]
        begun = list(map(self._take_next, slots))
        seeds: list[int | None] = [episode.seed for episode in begun]
        indices = [episode.index for episode in begun]
        tasks = [episode.task for episode in begun if episode.task] or None
        started = time.monotonic()
        rows = simulator.run(Reset(slots, seeds, indices, tasks=tasks, independent=True))
        if self.turns:
            task = indices[0] % len(self._tasks)
            if task != (self.turns.task or 0):
                self.turns.rebuild_seconds = time.monotonic() - started
            self.turns.note(task)
        for episode, (observation, info) in zip(begun, rows, strict=True):
            episode.observations.append(observation)
            episode.infos.append(info)
            if episode.index in self.filmed:
                episode.video = Video(for_task(self._description, episode.task).metadata.get("render_fps"))
        if self.filmed:
            self._film(simulator, begun)

    @staticmethod
    def _film(simulator: LeasedSimulator, episodes: list[Recording]) -> None:
        if not (filmed := [episode for episode in episodes if episode.video]):
            return
        for episode, [frame] in zip(filmed, simulator.run(Render([e.slot for e in filmed])), strict=True):
            if frame is None:
                episode.video = None
            elif episode.video:
                episode.video.add(frame)
