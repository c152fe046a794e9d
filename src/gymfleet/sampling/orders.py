"""What a plan asks of a runner, and what the runner reports back."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gymfleet.episodes.recording import Recording
from gymfleet.episodes.seeds import episode_seed
from gymfleet.episodes.timing import Timing
from gymfleet.errors import FleetError
from gymfleet.leasing.tasks import task_at
from gymfleet.sampling.outbox import SentFile
from gymfleet.sampling.sinks import Receipt, Sink
from gymfleet.spec.faults import Fault
from gymfleet.wire.variation import Variation
from gymfleet.worker.file_digests import Inputs


@dataclass(frozen=True)
class EpisodeNumbering:
    """Turns indices into episodes. Orders carry indices, since fragments reserve many more than they use."""

    job_seed: int = 0
    tasks: Sequence[str] = ()
    filmed: range = range(0)
    # What simulators are to change about each episode.
    variation: Variation | None = None

    def episode(self, index: int, slot: int = 0) -> Recording:
        """The episode of that index, before its first step."""
        task, number = task_at(self.tasks, index), index // (len(self.tasks) or 1)
        return Recording(index, self.seed(index, task, number), slot, task=task, number=number)

    def seed(self, index: int, task: str | None, number: int) -> int:
        return episode_seed(self.job_seed, index)


@dataclass(frozen=True)
class EvaluationNumbering(EpisodeNumbering):
    """An episode's seed does not depend on which other tasks there are."""

    seeds: Sequence[int] | None = None

    def seed(self, index: int, task: str | None, number: int) -> int:
        return self.seeds[number] if self.seeds else episode_seed(self.job_seed, number, task)


@dataclass(frozen=True)
class Order:
    """Adds episodes to a runner's queue and has it work a while. Without a sink it only gets a simulator."""

    sink: Sink | None = None
    numbering: EpisodeNumbering = EpisodeNumbering()
    indices: Sequence[int] = ()
    # Whether the runner keeps the episodes that it has not begun, when it loses its simulator.
    keep_queue: bool = False
    # Whether `indices` take the place of the episodes that the runner has not begun.
    replace_queue: bool = False
    # Whether the runner only hands back its queue, since other runners have nothing to do.
    recall: bool = False
    # Whether running episodes go on with the latest policy.
    switch_policy: bool = False


@dataclass
class Report:
    """The answer to one order."""

    receipts: list[Receipt] = field(default_factory=list)
    # The files that the receipts name, if the runner could not store them.
    files: list[SentFile] = field(default_factory=list)
    seconds: float = 0
    timing: Timing = field(default_factory=Timing)
    # The versions of the policy that its running episodes have.
    versions: set[int] = field(default_factory=set)
    # Why the policy could not answer, if it could not, and the url of its server if a call timed out.
    policy_obstacle: str = ""
    policy_timed_out: str = ""
    # Why episodes were given up whose policy had lost its memory of them. No simulator is at fault.
    forgotten: Fault | None = None
    # Whether the policy's server must have one episode at a time. None until that is known.
    one_at_a_time: bool | None = None
    episodes_begun: int = 0
    # How many episodes the runner runs at once, and how long its latest change of task took.
    width: int | None = None
    rebuild_seconds: float = 0
    # What its episodes are made from, if that is watched. A runner sends it only when it has changed.
    inputs: Inputs | None = None
    handed_back: list[int] = field(default_factory=list)
    fault: Fault | None = None
    # The episodes that were running when `fault` ended them.
    interrupted: list[int] = field(default_factory=list)
    # The simulator's faults from before this runner leased it.
    earlier_faults: list[Fault] = field(default_factory=list)
    # Why the runner has no simulator, if it has none, and whether that is because simulators keep failing.
    waiting: str | None = None
    unfit: bool = False
    # The runner's worker is draining, so a runner elsewhere is to replace it.
    leaving: bool = False
    warnings: dict[str, str] = field(default_factory=dict)
    # Returned rather than raised, which Ray would wrap in a class and a traceback of its own.
    error: FleetError | None = None

    @property
    def faults(self) -> list[Fault]:
        return [*self.earlier_faults, self.fault] if self.fault else self.earlier_faults
