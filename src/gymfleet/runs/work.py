"""What a kind of finite job supplies to the Run: plans, a place for their deliveries, and a report."""

import importlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic

from gymfleet.errors import PolicyError
from gymfleet.leasing.fault_history import FaultHistory
from gymfleet.leasing.workers import Workers
from gymfleet.runs.folder import Folder
from gymfleet.runs.policy import RunPolicy
from gymfleet.runs.provenance import Provenance
from gymfleet.sampling.plan import Delivery, Plan
from gymfleet.sampling.player import Player, StoreFile
from gymfleet.spec.faults import Fault
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.reports import DriverReport
from gymfleet.wire.messages import Description


@dataclass
class Progress:
    """How far one policy has come. The work counts its episodes, and the Run says the rest."""

    policy: str
    done: int = 0
    wanted: int = 0
    is_playing: bool = False
    error: PolicyError | None = None


@dataclass(eq=False)
class Turn:
    """One policy while it plays one plan."""

    progress: Progress
    player: Player
    history: FaultHistory
    # The number, in the record of what was played, of the version that made the latest delivery.
    code: int = 0

    @property
    def policy(self) -> str:
        return self.progress.policy

    @property
    def seconds(self) -> float:
        """The time since the policy first had a simulator and was ready."""
        since = self.player.working_since
        return time.monotonic() - since if since else 0


@dataclass
class Outcome:
    """What a run has come to."""

    # What `--json` prints, and a Fleet returns.
    result: dict[str, Any] = field(default_factory=dict)
    # The same for the terminal. Empty if there is no episode to show.
    table: str = ""
    # Whether the folder has a report.html.
    has_report: bool = False
    # Why the run has failed although it came to its end, and whether that is only an unmet requirement.
    failure: str | None = None
    is_unmet: bool = False
    # Where the Run has saved the report of a fault that ended it early.
    fault_report: str | None = None


@dataclass(eq=False)
class Work(ABC, Generic[Delivery]):
    """A kind of finite job. The Run calls its methods in the order in which they stand here."""

    CONTENTS: ClassVar[str]
    """The folder, inside the output, that holds what a resumed run builds on."""
    MAY_MIX_CODE: ClassVar[bool] = False
    """Whether code that changes during the run is only noted with each episode, instead of ending it."""
    NO_RESULT: ClassVar[Mapping[str, Any]] = {}
    """What `--json` prints for a run that is refused."""
    policies_at_once = 1
    is_waiting = False
    """Whether there is nothing to play for now. The Run then needs no worker. Any thread may read it."""

    job: RolloutJob
    policies: Mapping[str, RunPolicy]
    # Both are None for a run that keeps nothing.
    folder: Folder | None
    provenance: Provenance | None
    store_file: StoreFile | None = None
    """Takes each file that a runner could not store by itself."""

    def __post_init__(self) -> None:
        """A subclass reads what the folder has, fills `progress` in, and raises UsageError to refuse."""
        self.progress = {name: Progress(name) for name, it in self.policies.items() if not it.checkpoints}

    def add_policy(self, name: str, policy: RunPolicy, origin: str) -> Progress:
        """Adds a policy between rounds. It derives from `origin`, and counts as that one's code."""
        # Another thread may be going through the present dicts.
        self.policies = {**self.policies, name: policy}
        self.progress = {**self.progress, name: Progress(name)}
        if self.provenance:
            self.provenance.derive(name, origin)
        return self.progress[name]

    @property
    def is_complete(self) -> bool:
        """Whether earlier runs have left nothing to do, so that no fleet need be started."""
        return False

    def wait(self) -> None:
        """Waits a moment for something to play. Called while `is_waiting`, before `begin` and each round."""

    @abstractmethod
    def begin(self, description: Description) -> None:
        """Learns what the workers run. Raises UsageError if that does not suit the work or the folder."""

    def try_out(self, workers: Workers) -> None:
        """Asks simulators what their description does not say. Raises UsageError as `begin` does."""

    def rounds(self) -> Iterator[Sequence[str]]:
        """Yields the policies of each round. The next is asked for once all of those have played."""
        yield list(self.policies)

    @abstractmethod
    def plan_for(self, policy: str) -> Plan[Delivery]:
        """The episodes that the policy plays in this round, with the sink that runners put them in."""

    def wants_more(self, turn: Turn) -> bool:
        """False ends the turn before its plan has finished."""
        return True

    @abstractmethod
    def enter(self, turn: Turn, delivery: Delivery) -> None:
        """Takes what came of one episode, and counts it in `turn.progress`."""

    def count_fault(self, fault: Fault) -> None:
        """Notes a fault for the results. The Run has saved its report."""

    def tend(self, turn: Turn) -> None:
        """Stores what is due. It is called after each delivery, and several times a second between them."""

    def end(self, progress: Progress, turn: Turn | None) -> None:
        """Follows every turn, however it has ended. `turn` is None if the policy could not begin."""

    def after_round(self, workers: Workers, free_simulators: Callable[[], None]) -> None:
        """Follows each round. Runners keep their simulators for the next, unless it frees those."""

    def conclude(self, workers: Workers) -> None:
        """Follows the last round, while the fleet is there. Raises FleetError if results are lacking."""

    def take_back(self) -> None:
        """Deletes what a run has written before it was refused. `finish` is not called then."""

    @abstractmethod
    def finish(self) -> Outcome:
        """Writes the report of what there is, however the run has ended."""

    def status(self) -> DriverReport:
        """What the RolloutJob's status shows of the work. Another thread asks, at any time."""
        return DriverReport()


def work_class(job: RolloutJob) -> type[Work[Any]]:
    """The job's kind of work, which `work_for` in `runs/FIELD/work.py` names."""
    module = importlib.import_module(f"gymfleet.runs.{job.spec.work_field}.work")
    kind: type[Work[Any]] = module.work_for(job)
    return kind
