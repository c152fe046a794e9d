"""The Ray actor that holds one simulator's lease and runs the policy beside it."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from gymfleet.episodes.batches import SpaceMismatch
from gymfleet.episodes.memory_limit import EpisodeMemory
from gymfleet.episodes.recording import Recording
from gymfleet.errors import EnvError, FleetError, PolicyError
from gymfleet.leasing.lease import (
    LeasedSimulator,
    Leaving,
    SimulatorGone,
    Unavailable,
    describe,
    require_recipe,
)
from gymfleet.leasing.tasks import for_task
from gymfleet.policies.calling import PackedPolicy
from gymfleet.policies.deadline import TimedActor
from gymfleet.runtime.file_digests import Inputs
from gymfleet.sampling.fragment_plan import Piece
from gymfleet.sampling.input_watch import InputWatch, Watched
from gymfleet.sampling.scene import SceneRollout
from gymfleet.sampling.simulator import Rollout
from gymfleet.spec.faults import Fault
from gymfleet.wire.values import WireError

# A call works at least this long when it can, so that Ray's millisecond a call does not show.
SLICE_SECONDS = 0.05
# And no longer than about this, so that a long episode does not keep the runner from hearing news.
_LONGEST_SLICE_SECONDS = 0.5
_SUSPICIOUS_STEPS = 100_000


@dataclass(frozen=True)
class Order:
    # A new round drops the episodes of the old one.
    round: int
    indices: list[int]
    policy_version: int
    # For fragments, the steps that each env is to take. None asks for whole episodes.
    window: int | None = None
    filmed: range = range(0)


@dataclass
class Report:
    # Encoded, so that the sampler gets arrays of its own rather than read-only views of Ray's store.
    episodes: dict[int, bytes] = field(default_factory=dict)
    seconds: float = 0
    fragments: list[Piece] = field(default_factory=list)
    # The last that had come of each episode that `fault` ended between two fragments.
    cut_after: list[bytes] = field(default_factory=list)
    # How many episodes it runs at once, and how long its latest change of task took.
    width: int | None = None
    rebuild_seconds: float = 0
    # What its episodes are made from, if that is watched. A runner sends it only when it has changed.
    inputs: Inputs | None = None
    indices_used: int = 0
    handed_back: list[int] = field(default_factory=list)
    # Those of `handed_back` that had begun when `fault` ended them, and what there is of the one to blame.
    fault: Fault | None = None
    interrupted: list[int] = field(default_factory=list)
    cut_short: bytes | None = None
    # Faults from before its lease.
    news: list[Fault] = field(default_factory=list)
    # Why it has no simulator, if it has none, and whether that is because they keep failing.
    waiting: str | None = None
    unfit: bool = False
    # Its worker is draining, so it is to be replaced by one elsewhere.
    leaving: bool = False
    warnings: dict[str, str] = field(default_factory=dict)
    # Returned rather than raised, which Ray would wrap in a class and a traceback of its own.
    error: FleetError | None = None


class Runner(TimedActor):
    def __init__(
        self, recipe_hash: str, client_paths: list[str], task: str | None, watched: Watched | None
    ) -> None:
        super().__init__(client_paths)
        self._recipe_hash, self._task = recipe_hash, task
        self._inputs = InputWatch(watched) if watched else None
        self._policy: PackedPolicy | None = None
        self._rollout: Rollout | None = None
        self._simulator: LeasedSimulator | None = None
        self._round = 0

    def advance(self, order: Order, policy: PackedPolicy | None) -> Report:
        """Adds episodes to its queue and works for a while. A policy comes only when its version is new."""
        report = Report()
        self._policy = policy or self._policy
        try:
            rollout = self._prepared(order)
            report.width = rollout.width
            if order.window is not None:
                rollout.queue += order.indices
            if not self._simulator:
                self._simulator = LeasedSimulator.from_agent()
                report.news += self._simulator.news
            simulator = self._simulator
            if order.window is None:
                rollout.queue += order.indices
                self._run_episodes(rollout, simulator, report)
            else:
                self._run_window(rollout, simulator, report, order.window)
            report.warnings |= simulator.warnings
            report.rebuild_seconds = rollout.turns.rebuild_seconds if rollout.turns else 0
        except Unavailable as reason:
            report.waiting, report.handed_back = str(reason), order.indices
            report.unfit, report.news = reason.unfit, list(reason.news)
            report.leaving = isinstance(reason, Leaving)
        except SpaceMismatch as error:
            report.error = EnvError(str(error))
        except WireError as error:
            report.error = PolicyError(f"the policy's actions, extras and state must be plain data: {error}")
        except FleetError as error:
            report.error = error
        return report

    def _prepared(self, order: Order) -> Rollout:
        if not self._rollout:
            description = describe()
            require_recipe(description, self._recipe_hash)
            kind = SceneRollout if description.env_type == "unity" else Rollout
            self._rollout = kind(for_task(description, self._task))
            self._memory, self._policy_seconds = EpisodeMemory(description), description.policy_seconds
        rollout = self._rollout
        rollout.filmed = order.filmed
        if order.round != self._round:
            self._round = order.round
            rollout.abandon()
        if order.policy_version != rollout.policy_version:
            assert self._policy
            masked = isinstance(rollout, SceneRollout)
            chooser = self.load(self._policy, rollout.spaces, self._policy_seconds, masked)
            rollout.adopt(order.policy_version, chooser)
        return rollout

    def _run_episodes(self, rollout: Rollout, simulator: LeasedSimulator, report: Report) -> None:
        started = time.monotonic()
        try:
            while _has_work(rollout, simulator) and report.seconds < (
                SLICE_SECONDS if report.episodes else _LONGEST_SLICE_SECONDS
            ):
                for episode in rollout.step(simulator):
                    report.episodes[episode.index] = episode.as_episode(*rollout.spaces).to_bytes()
                self._memory.check(rollout.running.values())
                report.seconds = time.monotonic() - started
            if self._inputs:
                report.inputs = self._inputs.look(simulator)
        except SimulatorGone as gone:
            fault = _note_fault(gone, rollout, report)
            for episode in rollout.running.values():
                if episode.index == fault.episode:
                    report.cut_short = episode.as_episode(*rollout.spaces).to_bytes()
        if self._end_lease_if_over(rollout, simulator, report):
            report.handed_back = rollout.abandon()
        if any(len(episode.rewards) > _SUSPICIOUS_STEPS for episode in rollout.running.values()):
            report.warnings["long episode"] = (
                f"an episode has passed {_SUSPICIOUS_STEPS:,} steps, and is held in memory until it ends; "
                "if this env never ends one, set env.maxEpisodeSteps"
            )

    def _run_window(self, rollout: Rollout, simulator: LeasedSimulator, report: Report, steps: int) -> None:
        def add(episodes: Iterable[Recording]) -> None:
            for episode in episodes:
                if count := len(episode.rewards):
                    data, ends = episode.take_fragment(*rollout.spaces).to_bytes(), episode.has_ended
                    report.fragments.append(Piece(data, count, report.fault, episode.index, ends))

        queued = len(rollout.queue)
        for episode in rollout.running.values():
            episode.policy_version = rollout.policy_version or 0
        try:
            for _ in range(steps):
                if _has_work(rollout, simulator):
                    add(rollout.step(simulator))
        except SimulatorGone as gone:
            _note_fault(gone, rollout, report)
        add(rollout.running.values())
        report.indices_used = queued - len(rollout.queue)
        if self._end_lease_if_over(rollout, simulator, report):
            rollout.running.clear()

    def _end_lease_if_over(self, rollout: Rollout, simulator: LeasedSimulator, report: Report) -> bool:
        if not (report.fault or not (simulator.takes_episodes or rollout.running)):
            return False
        simulator.close()
        self._simulator = None
        report.waiting = report.fault.message if report.fault else "its simulator is being replaced"
        report.leaving = simulator.leaving
        return True


def _has_work(rollout: Rollout, simulator: LeasedSimulator) -> bool:
    return rollout.busy if simulator.takes_episodes else bool(rollout.running)


def _note_fault(gone: SimulatorGone, rollout: Rollout, report: Report) -> Fault:
    for episode in rollout.running.values():
        episode.truncated = not episode.terminated  # it may have ended, and failed while being filmed
        report.interrupted.append(episode.index)
    report.fault = gone.fault or Fault(
        kind="lost", message="the worker's agent has gone", episodes=tuple(report.interrupted)
    )
    return report.fault
