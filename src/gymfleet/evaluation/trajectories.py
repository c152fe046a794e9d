"""Writes a policy's episodes as a Minari dataset for each task, since tasks may differ in their spaces."""

import contextlib
import heapq
from collections.abc import Callable, Sequence
from pathlib import Path

from gymfleet.datasets.folder import Folder
from gymfleet.datasets.minari_dataset import MinariDataset
from gymfleet.episodes.episode import Episode
from gymfleet.evaluation.paths import trajectories_of
from gymfleet.leasing.tasks import for_task
from gymfleet.spec.model import RolloutJob
from gymfleet.wire.messages import Description

# Episodes in order make few files. Past this, those that wait for an earlier one are written anyway.
_MAX_WAITING_BYTES = 128 * 2**20


class TaskTrajectories:
    """One policy's dataset of one task. An episode's index there is its number in the task."""

    def __init__(self, output: Path, job: RolloutJob, policy: str, task: str | None, episodes: int) -> None:
        job = job.with_spec(env=job.spec.env.of_task(task), evaluate=None)
        self._task, self._stack = task, contextlib.ExitStack()
        self._folder = Folder(output / trajectories_of(policy, task), job, "changed")
        self._stack.callback(self._folder.close)
        self._dataset = MinariDataset(self._folder, job, policy)
        self.missing = {
            number for gap in self._dataset.missing(episodes) for number in gap if number < episodes
        }
        self._due = sorted(self.missing, reverse=True)
        self._waiting: list[tuple[int, int, Episode]] = []
        self._add: Callable[[Episode, int], None] | None = None

    def add(self, episode: Episode, size: int, description: Description) -> None:
        """It closes by itself after the last one."""
        if episode.index not in self.missing:
            return
        if not self._add:
            code = self._dataset.code_versions(may_change=True)
            self._add = self._stack.enter_context(
                self._dataset.writing(for_task(description, self._task), code)
            )
        heapq.heappush(self._waiting, (episode.index, size, episode))
        is_full = sum(size for _, size, _ in self._waiting) > _MAX_WAITING_BYTES
        while self._waiting and (is_full or self._waiting[0][0] == self._due[-1]):
            self._write_first()
        if not self.missing:
            self.close()

    def close(self) -> None:
        with self._stack:
            while self._waiting:
                self._write_first()

    def _write_first(self) -> None:
        assert self._add
        index, _, episode = heapq.heappop(self._waiting)
        self._add(episode, 0)
        self.missing.remove(index)
        while self._due and self._due[-1] not in self.missing:
            self._due.pop()


def open_trajectories(
    output: Path, job: RolloutJob, policy: str, tasks: Sequence[str | None], episodes: int
) -> dict[str | None, TaskTrajectories]:
    """By task. The caller closes each."""
    return {task: TaskTrajectories(output, job, policy, task, episodes) for task in tasks}
