"""The Ray actor that holds one simulator's lease and runs the policy beside it."""

import sys
import time
from dataclasses import dataclass, field

from gymfleet.client.batches import Misfit
from gymfleet.client.episode import Episode
from gymfleet.client.lease import LeasedSimulator, SimulatorGone, Unavailable, describe
from gymfleet.client.rollout import Rollout
from gymfleet.errors import EnvError, FleetError, PolicyError, RecipeChanged
from gymfleet.spec.faults import Fault
from gymfleet.wire.lookup import source_path
from gymfleet.wire.values import WireError, encode

# A call works at least this long when it can, so that Ray's millisecond a call does not show.
SLICE_SECONDS = 0.05
# And no longer than about this, so that a long episode does not keep the runner from hearing news.
_LONGEST_SLICE_SECONDS = 0.5
_SUSPICIOUS_STEPS = 100_000


@dataclass
class Report:
    # Encoded, so that the sampler gets arrays of its own rather than read-only views of Ray's store.
    episodes: dict[int, bytes] = field(default_factory=dict)
    seconds: float = 0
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
    warnings: dict[str, str] = field(default_factory=dict)
    # Returned rather than raised, which Ray would wrap in a class and a traceback of its own.
    error: FleetError | None = None


class Runner:
    def __init__(self, policy: str | bytes, recipe_hash: str, client_paths: list[str]) -> None:
        # A name means what it means to the simulators; a pickle, what it meant to the process that made it.
        source = source_path()
        sys.path[:0] = source + client_paths if isinstance(policy, str) else client_paths + source
        self._policy = policy
        self._recipe_hash = recipe_hash
        self._rollout: Rollout | None = None
        self._simulator: LeasedSimulator | None = None
        self._round = 0

    def advance(self, round_: int, indices: list[int]) -> Report:
        """Adds episodes to its queue and works for a slice of time. A new round drops the old one's."""
        report = Report()
        try:
            rollout = self._rollout = self._rollout or self._new_rollout()
            if round_ != self._round:
                self._round = round_
                rollout.abandon()
            if not self._simulator:
                self._simulator = LeasedSimulator.from_agent()
                report.news += self._simulator.news
            rollout.queue += indices
            self._work(rollout, self._simulator, report)
        except Unavailable as reason:
            report.waiting, report.handed_back = str(reason), indices
            report.unfit, report.news = reason.unfit, list(reason.news)
        except Misfit as error:
            report.error = EnvError(str(error))
        except WireError as error:
            report.error = PolicyError(str(error))
        except FleetError as error:
            report.error = error
        return report

    def _new_rollout(self) -> Rollout:
        description = describe()
        if description.recipe_hash != self._recipe_hash:
            raise RecipeChanged(
                "the job's env, rendering, seed, source, clipping or envsPerSimulator has changed since this "
                "Fleet was made; close it and connect again"
            )
        return Rollout(description, self._policy)

    def _work(self, rollout: Rollout, simulator: LeasedSimulator, report: Report) -> None:
        started = time.monotonic()
        try:
            while (rollout.running if simulator.spent else rollout.busy) and report.seconds < (
                SLICE_SECONDS if report.episodes else _LONGEST_SLICE_SECONDS
            ):
                for episode in rollout.step(simulator):
                    report.episodes[episode.index] = _encoded(episode)
                report.seconds = time.monotonic() - started
            if simulator.spent and not rollout.running:
                self._end_lease(rollout, simulator, report, "its simulator is being recycled")
        except SimulatorGone as gone:
            report.interrupted = [episode.index for episode in rollout.running.values()]
            report.fault = gone.fault or Fault(
                kind="lost", message="the worker's agent has gone", episodes=tuple(report.interrupted)
            )
            culprit = rollout.cut_short(report.fault.episode)
            report.cut_short = None if culprit is None else _encoded(culprit)
            self._end_lease(rollout, simulator, report, report.fault.message)
        report.warnings = dict(simulator.warnings)
        if any(len(episode.rewards) > _SUSPICIOUS_STEPS for episode in rollout.running.values()):
            report.warnings["long episode"] = (
                f"an episode has passed {_SUSPICIOUS_STEPS:,} steps, and is held in memory until it ends; "
                "if this env never ends one, set env.maxEpisodeSteps"
            )

    def _end_lease(self, rollout: Rollout, simulator: LeasedSimulator, report: Report, why: str) -> None:
        simulator.close()
        self._simulator = None
        report.waiting, report.handed_back = why, rollout.abandon()


def _encoded(episode: Episode) -> bytes:
    return encode(vars(episode))
