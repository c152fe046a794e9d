"""The plan of one policy in an evaluation: given episodes, task by task, whose scores come in any order."""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gymfleet.episodes.episode import Episode
from gymfleet.episodes.recording import Recording
from gymfleet.episodes.score import Score
from gymfleet.errors import EnvError, UsageError
from gymfleet.leasing.tasks import for_task, spaces_by_task
from gymfleet.sampling.episode_plan import WholeEpisodePlan
from gymfleet.sampling.orders import EvaluationNumbering
from gymfleet.sampling.plan import RunnerState
from gymfleet.sampling.schedule import MAX_BUFFERED_BYTES, Schedule
from gymfleet.sampling.sinks import ScoreSink, unpack_score
from gymfleet.spec.faults import Fault
from gymfleet.wire.messages import Description
from gymfleet.worker.file_digests import Inputs


class Scored(NamedTuple):
    """What comes of one episode."""

    score: Score
    # The actions as `pack_actions` gives them, if the sink keeps them and they are not too many.
    actions: str | None
    episode: Episode | None
    fault: Fault | None
    inputs: Inputs | None


class _ByTask(Schedule):
    """A runner stays with a task until none of it is left, since a change of task builds an env."""

    def __init__(self, numbers: Sequence[Sequence[int]]) -> None:
        super().__init__(sum(map(len, numbers)))
        self.tasks = len(numbers)
        self._new = [deque(n * len(numbers) + task for n in own) for task, own in enumerate(numbers)]
        self._unbegun = deque(task for task, own in enumerate(numbers) if own)

    def _take_new(self, most: int, task: int | None) -> list[int]:
        if self._buffered >= MAX_BUFFERED_BYTES:
            return []
        if task is not None and self._new[task]:
            queue = self._new[task]
        else:
            queue = self._new[self._unbegun.popleft()] if self._unbegun else max(self._new, key=len)
        return [queue.popleft() for _ in range(min(most, len(queue)))]


class ScorePlan(WholeEpisodePlan[Scored]):
    """`numbers` has, for every task in the job's order, the numbers of the episodes to run."""

    def __init__(
        self,
        numbers: Mapping[str | None, Sequence[int]],
        numbering: EvaluationNumbering,
        sink: ScoreSink,
        max_failed: int | None,
    ) -> None:
        """Any number of episodes may fault on every try if `max_failed` is None."""
        super().__init__(_ByTask(list(numbers.values())), sink, max_failed)
        self._numbering, self._score_sink = numbering, sink
        self._tasks = [task for task, own in numbers.items() if own]

    def begin(self, description: Description) -> None:
        for task in self._tasks:
            if reason := for_task(description, task).unscorable:
                raise UsageError(reason if task is None else f"in the task {task}, {reason}", "spec.env")
        super().begin(description)
        self._spaces = spaces_by_task(description)

    def take(self) -> Scored:
        done = self._take_finished()
        if done.fault and done.fault.field:  # the manifest is wrong, which says nothing about the policy
            raise EnvError.of(done.fault)
        score, actions, encoded = unpack_score(done.episode)
        if done.retries or done.fault:
            score = score.as_tried(done.retries, done.fault)
        changes = {"index": score.number, "retries": done.retries, "fault": done.fault}
        episode = Episode.from_bytes(encoded, **changes) if encoded else None
        return Scored(score, actions, episode, done.fault, done.inputs)

    def _task_for(self, runner: RunnerState, covered: bool) -> int | None:
        return runner.turns.task

    def _encoded(self, episode: Recording) -> bytes:
        return self._score_sink.encoded(episode, self._spaces, faulted=True)
