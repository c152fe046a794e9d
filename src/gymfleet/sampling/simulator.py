"""A leased simulator as the runner's loop sees it, and the usual kind: Gymnasium envs."""

import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from gymfleet.episodes.recording import Recording, add_steps
from gymfleet.episodes.timing import Timing
from gymfleet.episodes.video import Video
from gymfleet.leasing.lease import LeasedSimulator
from gymfleet.leasing.tasks import (
    for_task,
    rebuilds_for_each_task,
    spaces_by_task,
    success_rule_of,
    video_rate,
)
from gymfleet.policies.routing import PolicyVersions
from gymfleet.sampling.instructions import instruction_of
from gymfleet.sampling.orders import EpisodeNumbering, Order, Report
from gymfleet.sampling.task_turns import TaskTurns
from gymfleet.wire.lease_messages import AskTimes, Chunk, Render, Reset, Step, Times
from gymfleet.wire.messages import Description

# After this long the runner's loop looks at its order's time and its episodes' memory again.
STRETCH_SECONDS = 0.005


class Simulator:
    """Keeps a runner's queue and its running episodes, through one lease after another."""

    def __init__(self, description: Description, policy: PolicyVersions) -> None:
        self._description, self._policy = description, policy
        self.spaces = spaces_by_task(description)
        self.running: dict[int, Recording] = {}
        """The running episodes, by slot."""
        self.one_at_a_time = False
        """Set while the policy's server must not see two episodes at once."""
        self._queue: deque[int] = deque()
        self._numbering = EpisodeNumbering()
        self._begun = 0
        self._for_training = self._scored = False
        self._keeps_observations = True

    @property
    def width(self) -> int:
        """How many episodes run at once."""
        return self._description.envs_per_simulator

    @property
    def has_work(self) -> bool:
        return bool(self.running or (self._queue and self._lease.takes_episodes))

    def attach(self, lease: LeasedSimulator) -> None:
        """Goes on with a new lease."""
        self._lease = lease

    def accept(self, order: Order) -> None:
        self._numbering = order.numbering
        self._begun = 0
        if order.sink:
            self._for_training, self._scored = order.sink.for_training, order.sink.is_scored
            self._keeps_observations = order.sink.keeps_observations
        if order.replace_queue:
            self._queue.clear()
        self._queue += order.indices
        # A policy with `reset()` would lack its memory of the episode so far.
        if order.switch_policy and not self._policy.copies:
            for episode in self.running.values():
                self._switch_policy(episode)

    def needing_actions(self) -> list[Recording]:
        """The episodes that wait for an action, after beginning those that there is room for."""
        raise NotImplementedError

    def step(self, episodes: list[Recording], most: int) -> tuple[list[Recording], int]:
        """Carries out what is planned for these episodes, up to `most` actions each, and records it.

        Returns those that ended, and how many steps it took.
        """
        raise NotImplementedError

    def play(self, episodes: list[Recording], most: int, timing: Timing) -> tuple[list[Recording], int]:
        """Asks the policy for those episodes that have nothing planned, and then does what `step` does."""
        if asking := [episode for episode in episodes if not episode.planned]:
            asked = time.monotonic()
            calls, queued = self._policy.choose(asking)
            timing.note_answer(len(asking), calls, time.monotonic() - asked, queued)
        return self.step(episodes, most)

    def note_times(self, timing: Timing) -> None:
        """Asks the simulator how much of an order's time its envs took."""
        times = self._lease.ask(AskTimes())
        assert isinstance(times, Times)
        timing.env, timing.drawing = times.env, times.drawing

    def add_to(self, report: Report) -> None:
        """Fills in the simulator's part of the report on the present order."""
        report.episodes_begun = self._begun

    def drop_episodes(self, keep_queue: bool = False) -> list[int]:
        """Gives up the running episodes, and the queue unless `keep_queue`. Returns their indices."""
        indices = [episode.index for episode in self.running.values()]
        self.running.clear()
        return indices if keep_queue else indices + self.drop_queue()

    def drop_queue(self) -> list[int]:
        """Empties the queue, and returns the indices that were in it."""
        indices = list(self._queue)
        self._queue.clear()
        return indices

    def drop(self, episodes: Sequence[Recording]) -> list[Recording]:
        """Gives these up, and returns them with any others that cannot go on without them."""
        return [self.running.pop(episode.slot) for episode in episodes]

    def _switch_policy(self, episode: Recording) -> None:
        if episode.policy_version != self._policy.latest:
            episode.policy_version, episode.planned = self._policy.latest, []

    def _note_reset(self, episode: Recording, observation: Any, info: dict[Any, Any]) -> None:
        episode.observations, episode.infos = [observation], [info]
        if self._description.instructions:
            episode.instruction = instruction_of(episode, self._description.instructions, self._lease)

    def _begin(self, slot: int, index: int) -> Recording:
        self._queue.remove(index)
        self._begun += 1
        episode = self.running[slot] = self._numbering.episode(index, slot)
        episode.policy_version = self._policy.latest
        episode.success_rule = success_rule_of(self._description, episode.task)
        episode.for_training = self._for_training
        return episode


class EnvSimulator(Simulator):
    """Envs that are reset one by one, each as soon as its episode has ended."""

    def __init__(self, description: Description, policy: PolicyVersions) -> None:
        super().__init__(description, policy)
        self._slots = frozenset(range(description.envs_per_simulator))
        self._turns = TaskTurns() if rebuilds_for_each_task(description) else None

    @property
    def width(self) -> int:
        """A simulator steps its envs in turn, so for a policy that remembers, one is nearly as quick."""
        return 1 if self._policy.copies or self.one_at_a_time else len(self._slots)

    def needing_actions(self) -> list[Recording]:
        if self._queue and len(self.running) < self.width and self._lease.takes_episodes:
            count = min(len(self._queue), self.width - len(self.running))
            self._reset(sorted(self._slots - self.running.keys())[:count])
        return list(self.running.values())

    def play(self, episodes: list[Recording], most: int, timing: Timing) -> tuple[list[Recording], int]:
        """An episode that is alone, as by default, goes on for a stretch with as few calls as can be."""
        if len(episodes) != 1 or episodes[0].planned or episodes[0].video:
            return super().play(episodes, most, timing)
        [episode] = episodes
        choose, step, clock = self._policy.answering(episode).choose_one, self._lease.step, time.monotonic
        until = clock() + STRETCH_SECONDS
        for taken in range(1, most + 1):
            asked = clock()
            choose(episode, timing)
            answered = clock()
            timing.policy += answered - asked
            timing.rows += 1
            if len(episode.planned) > 1:
                ended, steps = self.step(episodes, most - taken + 1)
                return ended, taken - 1 + steps
            if episode.add_step(step(episode.slot, episode.planned[0][0])):
                return [self.running.pop(episode.slot)], taken
            if answered > until:
                break
        return [], taken

    def step(self, episodes: list[Recording], most: int) -> tuple[list[Recording], int]:
        slots, planned = [episode.slot for episode in episodes], [episode.planned for episode in episodes]
        if most > 1 and max(map(len, planned), default=0) > 1:
            actions = [[action for action, _, _ in chunk[:most]] for chunk in planned]
            # The policy reads only the step after its last planned action, even if `most` cuts the chunk.
            unread = {
                e.slot: len(e.planned) - 1 for e in episodes if not (self._keeps_observations or e.video)
            }
            return self._run_chunk(Chunk(slots, actions, [e.slot for e in episodes if e.video], unread))
        ended = add_steps(episodes, self._lease.run(Step(slots, [chunk[0][0] for chunk in planned])))
        if self._numbering.filmed:
            self._film(episodes)
        return [self.running.pop(episode.slot) for episode in ended], 1

    def add_to(self, report: Report) -> None:
        super().add_to(report)
        report.rebuild_seconds = self._turns.rebuild_seconds if self._turns else 0

    def _next_index(self) -> int:
        """The first in the queue, or the first of the task that the env is to stay with."""
        wanted = self._turns.wanted if self._turns else None
        if wanted is None:
            return self._queue[0]
        tasks = len(self._numbering.tasks)
        return next((index for index in self._queue if index % tasks == wanted), self._queue[0])

    def _reset(self, slots: list[int]) -> None:
        episodes = [self._begin(slot, self._next_index()) for slot in slots]
        reset = Reset(
            slots,
            [episode.seed for episode in episodes],
            [episode.index for episode in episodes],
            tasks=[episode.task for episode in episodes if episode.task] or None,
            independent=True,
            numbers=[episode.number for episode in episodes],
            scored=self._scored,
            variation=list(self._numbering.variation or ()) or None,
        )
        started = time.monotonic()
        rows = self._lease.run(reset)
        if self._turns:
            task = episodes[0].index % len(self._numbering.tasks)
            if task != (self._turns.task or 0):
                self._turns.rebuild_seconds = time.monotonic() - started
            self._turns.note(task)
        for episode, (observation, info) in zip(episodes, rows, strict=True):
            self._note_reset(episode, observation, info)
            if episode.index in self._numbering.filmed:
                episode.video = Video(video_rate(for_task(self._description, episode.task)))
        self._film(episodes)

    def _run_chunk(self, chunk: Chunk) -> tuple[list[Recording], int]:
        ended: list[int] = []
        steps = 0
        self._lease.send(chunk.to_bytes())
        try:
            for step, render in chunk.steps(ended):
                episodes = [self.running[slot] for slot in step.slots]
                ended += (episode.slot for episode in add_steps(episodes, self._lease.results()))
                if render.slots:
                    self._add_frames(render.slots, self._lease.results())
                steps += 1
        except BaseException:
            self._lease.hang_up()  # the answers that are left would be taken for those of later requests
            raise
        return [self.running.pop(slot) for slot in ended], steps

    def _film(self, episodes: list[Recording]) -> None:
        if slots := [episode.slot for episode in episodes if episode.video]:
            self._add_frames(slots, self._lease.run(Render(slots)))

    def _add_frames(self, slots: list[int], rows: list[list[Any]]) -> None:
        for slot, [frame] in zip(slots, rows, strict=True):
            episode = self.running[slot]
            if frame is None:
                episode.video = None
            elif episode.video:
                episode.video.add(frame)
