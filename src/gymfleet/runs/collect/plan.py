"""The plan of a `collect`: runners make the files, and their entries come back in any order."""

from collections import deque
from dataclasses import replace
from typing import NamedTuple

from gymfleet.episodes.recording import Recording
from gymfleet.episodes.score import ScoreKeeper
from gymfleet.episodes.seeds import EPISODE_LIMIT
from gymfleet.leasing.tasks import rebuilds_for_each_task
from gymfleet.runs.datasets.dataset import SHARE_OF_RUN
from gymfleet.runs.datasets.entries import Entry
from gymfleet.runs.datasets.file_sink import FileSink
from gymfleet.runs.datasets.selection import Lane, Selection
from gymfleet.sampling.episode_plan import WholeEpisodePlan
from gymfleet.sampling.orders import EpisodeNumbering, Order
from gymfleet.sampling.plan import RunnerState
from gymfleet.sampling.schedule import Schedule
from gymfleet.sampling.sinks import SLICE_SECONDS
from gymfleet.spec.faults import Fault
from gymfleet.wire.messages import Description
from gymfleet.worker.file_digests import Inputs

# A part holds the episodes of one order. That lasts a twentieth of the run so far, or as long as two
# episodes, within these limits. So a run makes few files and few calls, and a kill loses little of it.
_SHORTEST_SECONDS, _LONGEST_SECONDS, _LEAST_EPISODES = 1.0, 30.0, 2


class Made(NamedTuple):
    """What comes of one attempt. `fault` ended its last try."""

    entry: Entry
    fault: Fault | None
    inputs: Inputs | None


class Attempts(Schedule):
    """Hands out the attempts that a selection may still need. `by_task` lets a runner stay with one task."""

    def __init__(self, selection: Selection, tasks: int, by_task: bool) -> None:
        super().__init__(selection.lacking - sum(attempt < selection.limit for attempt in selection.waiting))
        self._selection, self._lost = selection, deque(sorted(selection.lost))
        self._stride = tasks if by_task or selection.only_successes else 1
        self.tasks = tasks if by_task else 1
        # For each task, or for all together, the first attempt that has not been handed out.
        self._next = [self._first(task) for task in range(self._stride)]
        if selection.only_successes:
            self._queue_gaps()

    @property
    def unassigned(self) -> int:
        """The attempts left to hand out, or if only successes are kept, the fewest that could be enough."""
        if not self._selection.only_successes:
            return super().unassigned
        lanes = self._selection.lanes
        return len(self._again) + sum(_unmet(lanes[task]) for task in self._open_tasks())

    def _queue_gaps(self) -> None:
        """An earlier run may have left a task enough successes, behind attempts that never finished."""
        for attempt in sorted(it for it in self._selection.waiting if it < self._selection.limit):
            task = attempt % self._stride
            self.hand_back(range(self._next[task], attempt, self._stride))
            self._next[task] = attempt + self._stride

    def _first(self, task: int) -> int:
        undecided = self._selection.lane_of(task).next_attempt
        return undecided + (task - undecided) % self._stride

    def _open_tasks(self) -> list[int]:
        selection = self._selection
        tasks = [task for task, attempt in enumerate(self._next) if attempt < selection.limit]
        return (
            [task for task in tasks if _unmet(selection.lanes[task])] if selection.only_successes else tasks
        )

    def _take_new(self, most: int, task: int | None) -> list[int]:
        indices = [self._lost.popleft() for _ in range(min(most, len(self._lost)))]
        tasks, stays = self._open_tasks(), self.tasks > 1
        while tasks and len(indices) < most:
            if not (stays and task in tasks):
                task = min(tasks, key=self._next.__getitem__)
            assert task is not None
            if self._selection.needs(self._next[task]):
                indices.append(self._next[task])
            self._next[task] += self._stride
            if self._next[task] >= self._selection.limit:
                tasks.remove(task)
        return indices


def _unmet(lane: Lane) -> int:
    return max(0, lane.quota - lane.filled - lane.promised)


class FilePlan(WholeEpisodePlan[Made]):
    """Runs the attempts that a selection needs. The caller passes each delivery on to that selection."""

    def __init__(self, selection: Selection, description: Description, sink: FileSink, videos: int) -> None:
        tasks = list(description.tasks)
        attempts = Attempts(selection, len(tasks) or 1, rebuilds_for_each_task(description))
        super().__init__(attempts, sink, None)
        self._selection, self._file_sink, self._videos = selection, sink, videos
        # Which attempts will be the first successes is not known beforehand.
        filmed = range(EPISODE_LIMIT if selection.only_successes else videos)
        self._numbering = EpisodeNumbering(description.seed, tasks, filmed)
        self.order_seconds, self._runners = _SHORTEST_SECONDS, 1

    @property
    def finished(self) -> bool:
        return self._selection.finished

    @property
    def episodes_left(self) -> int:
        selection = self._selection
        return max(
            1, selection.limit if selection.only_successes else selection.lacking - len(selection.waiting)
        )

    def take(self) -> Made:
        done = self._take_finished()
        entry = Entry.from_bytes(done.episode).as_tried(done.retries, done.fault)
        return Made(entry, done.fault, done.inputs)

    def _seconds(self, runners: int) -> float:
        """Orders get shorter towards the end, so that idle runners need not wait long for others' queues."""
        self._runners = runners = max(1, runners)
        # Before any has ended, this is how long the running ones have lasted.
        episode = self._runner_seconds / (self._episodes or runners)
        run, left = self._runner_seconds / runners, self._schedule.unassigned * episode / runners
        seconds = min(
            max(run * SHARE_OF_RUN, episode * _LEAST_EPISODES), max(left / 3, episode / 4), _LONGEST_SECONDS
        )
        self.order_seconds = max(seconds, _SHORTEST_SECONDS, super()._seconds(runners))
        return self.order_seconds

    def _ahead(self, runner: RunnerState, seconds: float, fair_share: int) -> int:
        """A runner reports when its queue is empty, so the first parts are small even of quick episodes."""
        return min(super()._ahead(runner, seconds, fair_share), 2 + self._episodes // (4 * self._runners))

    def _order(self, indices: list[int], held: set[int], seconds: float) -> Order:
        tries, selection, numbering = self._schedule.tries, self._selection, self._numbering
        # If its runner is lost again, the plan must know which episode that was in.
        seconds = seconds if held.isdisjoint(tries.rerun) else SLICE_SECONDS
        left_out = 0 if selection.only_successes else selection.left_out
        sink = replace(
            self._file_sink, seconds=seconds, last_tries=tries.on_last_try(held), left_out=left_out
        )
        if selection.only_successes and selection.count >= self._videos:
            numbering = replace(numbering, filmed=range(0))
        return Order(sink, numbering, indices)

    def _encoded(self, episode: Recording) -> bytes:
        return Entry(episode.index, ScoreKeeper.of(episode).score(episode, faulted=True)).to_bytes()
