"""What an evaluation has scored so far, the `scores` folder that keeps it, and who may add to it."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

from pydantic import BaseModel, Field

from gymfleet.episodes.score import Score
from gymfleet.errors import FleetError, UsageError
from gymfleet.runs.evaluate.looks import Extent, Look, alphas_of, alphas_on_new_episodes
from gymfleet.runs.evaluate.paths import trajectories_of
from gymfleet.runs.evaluate.statistics import ALPHA
from gymfleet.runs.folder import Folder, require_unchanged, without_files, without_group
from gymfleet.sampling.orders import EvaluationNumbering
from gymfleet.spec.env import Env
from gymfleet.spec.names import SCORES_FOLDER
from gymfleet.storage.log import Log
from gymfleet.storage.store import Store, explained
from gymfleet.wire.variation import Variation

FORMAT_VERSION = 1
_RECORD, _LINES = "evaluation.json", "episodes"
WEIGHTS = "weights"
"""The field of a checkpoint's definition that has its digest. A score counts only if it has the same."""
_RENAME = "give it another name, or choose a new folder"


class CheckpointRecord(BaseModel):
    """What makes a policy a checkpoint."""

    # The name of the entry of `policies` whose pattern has matched it.
    of: str
    step: int
    # Its path below the pattern's folder.
    name: str
    # By file. The stamp is a digest of their sizes and times, which spares a resumed run the reading.
    digests: dict[str, str]
    stamp: str
    # Whether this is the best checkpoint once more, on new episodes.
    is_replay: bool = False


class VariationRecord(BaseModel):
    """What makes a policy of the ledger a variation of another."""

    policy: str
    # The policy of the ledger that has played the same episodes in the job as written.
    against: str
    setting: str
    value: Any


class PolicyRecord(BaseModel):
    """What is known of a policy besides its scores."""

    label: str
    # What decides its actions, by field.
    definition: dict[str, Any]
    seconds: float = 0
    # The start and the stop of its episodes' numbers, if those are not the job's.
    numbers: tuple[int, int] | None = None
    variation: VariationRecord | None = None
    checkpoint: CheckpointRecord | None = None
    # The episodes of each task after which it has stopped early, and the alpha of the look at its end.
    stopped_at: int | None = None
    alpha: float = ALPHA
    # The folder's earlier evaluations that have had a verdict, also those from before it has joined.
    looked_at: list[Extent] = Field(default_factory=list)

    @property
    def env_variation(self) -> Variation | None:
        """What simulators change about its episodes, if anything."""
        variation = self.variation and Variation(self.variation.setting, self.variation.value)
        return variation if variation and variation.is_of_env else None


class Record(BaseModel):
    """All that is stored besides the scores."""

    format: int = FORMAT_VERSION
    # The next five are of the latest run. The job is as `RolloutJob.for_workers` gives it.
    job: dict[str, Any] = Field(default_factory=dict)
    episodes: int = 0
    stops_when_sure: bool = False
    metrics: list[str] = Field(default_factory=list)
    # From the folder to the manifest of a local run.
    manifest: str | None = None
    # Also those of earlier runs, by name.
    tasks: dict[str, dict[str, Any]] = Field(default_factory=dict)
    policies: dict[str, PolicyRecord] = Field(default_factory=dict)
    versions: dict[str, str] = Field(default_factory=dict)
    # Each one that a run has had.
    renderers: list[str] = Field(default_factory=list)
    # The training wrappers that the scores were measured below. None in a record from before that was done.
    measured_below: str | None = None
    # With `seats`, each one's agents. The policies are then the seatings.
    seats: dict[str, list[str]] = Field(default_factory=dict)
    faults: dict[str, int] = Field(default_factory=dict)
    warnings: dict[str, str] = Field(default_factory=dict)


class Ledger:
    """Scores are lines that are only ever added. Of two for one episode, the later one counts."""

    def __init__(self, folder: Store | None) -> None:
        """Reads what that output folder holds. Without one, the scores stay in memory."""
        self._folder = folder
        self._store = folder and folder.inside(SCORES_FOLDER)
        self.record = Record()
        self.scores: defaultdict[str, dict[tuple[str | None, int], Score]] = defaultdict(dict)
        self._unwritten: list[bytes] = []
        self._written, self.is_stored = b"", False
        with explained(folder, UsageError, "read"):
            self._log = self._store and Log(self._store, _LINES)
            if self._store and self._store.entries():
                self.record, self.is_stored = _read_record(self._store, folder), True
                for policy, score, _ in self._lines():
                    self.scores[policy][score.key] = score

    def numbers_of(self, policy: str, count: int | None = None) -> range:
        """The numbers of the episodes of each task that the policy is to play, or of its first `count`."""
        return self._all_numbers(policy)[: count or self.record.policies[policy].stopped_at]

    def _all_numbers(self, policy: str) -> range:
        return range(*self.record.policies[policy].numbers or (0, self.record.episodes))

    @property
    def looks(self) -> dict[str, Look]:
        """The look with which each policy's episodes end."""
        return {
            name: Look(record.alpha, self.numbers_of(name) != self._all_numbers(name))
            for name, record in self.record.policies.items()
        }

    def alphas_of(self, policy: str, tasks: Collection[str | None]) -> dict[int, float]:
        """The counts of episodes of each task at which the policy may end, in order, each with its alpha."""
        record = self.record.policies[policy]
        extents = [*record.looked_at, self._extent(tasks)]
        if record.numbers:
            return alphas_on_new_episodes(extents, len(self._all_numbers(policy)))
        return alphas_of(extents)

    def looks_to_inherit(self, tasks: Collection[str | None]) -> list[Extent]:
        """The `looked_at` of a policy that joins now. A pair keeps its 5% only if both have the same looks.

        Within the present episodes it may stop early although its rivals have played them all.
        """
        now = self._extent(tasks)
        earlier = max((it.looked_at for it in self.record.policies.values()), key=len, default=[])
        return [now if it.end == now.end else it for it in earlier]

    def _extent(self, tasks: Collection[str | None]) -> Extent:
        return Extent.of(self.record.episodes, tasks, self.record.stops_when_sure)

    def end_at(self, policy: str, episodes: int | None, tasks: Collection[str | None]) -> None:
        """Let the policy end after that many episodes of each task. None, or no look of its, means all."""
        record, alphas = self.record.policies[policy], self.alphas_of(policy, tasks)
        record.stopped_at = episodes if episodes in list(alphas)[:-1] else None
        record.alpha = alphas[record.stopped_at or max(alphas)]

    def note_look(self, tasks: Collection[str | None]) -> None:
        """Note that the stored results have been seen, if they were open to a choice of when to stop."""
        extent = self._extent(tasks)
        complete = sum(self.is_complete(name, tasks) for name in self.record.policies)
        if extent.can_tell and complete >= (1 if extent.stops_when_sure else 2):
            for record in self.record.policies.values():
                if extent not in record.looked_at:
                    record.looked_at.append(extent)

    def is_complete(self, policy: str, tasks: Collection[str | None]) -> bool:
        return len(self.wanted(policy, tasks)) == len(tasks) * len(self.numbers_of(policy))

    def wanted(self, policy: str, tasks: Collection[str | None], count: int | None = None) -> list[Score]:
        """The policy's scores of the latest run's episodes, or of its first `count`, task by task."""
        own, numbers = self.scores[policy], self.numbers_of(policy, count)
        return [own[task, number] for task in tasks for number in numbers if (task, number) in own]

    def add(self, policy: str, score: Score, actions: str | None) -> None:
        """Add a score, which is stored by the next `commit`."""
        self.scores[policy][score.key] = score
        if self._store:
            fields = {"policy": policy, **score._asdict(), "actions": actions}
            if weights := self._weights_of(policy):
                fields[WEIGHTS] = weights
            line = json.dumps(fields, separators=(",", ":"))
            self._unwritten.append(f"{line}\n".encode())

    def commit(self, folder: Folder, save_code: Callable[[], None]) -> None:
        """Writes the record, the code's versions, and then the new scores. A kill loses no earlier one."""
        assert self._store
        assert self._log
        record, lines = json.dumps(self.record.model_dump(), indent=1).encode(), b"".join(self._unwritten)
        if record == self._written and not lines:
            return
        folder.claim()
        with explained(folder, FleetError):
            self._store.require_room(len(lines))
            if record != self._written:
                self._store.write(_RECORD, record)
            save_code()
            self._log.add(lines)
        self._unwritten, self._written, self.is_stored = [], record, True

    def actions_of(self, plays: Sequence[tuple[str, Score]]) -> list[str | None]:
        """The packed actions of each policy's committed episode, or None where they were too many."""
        keys = [(policy, score.key) for policy, score in plays]
        wanted = set(keys)
        found = {(name, it.key): packed for name, it, packed in self._lines() if (name, it.key) in wanted}
        return list(map(found.get, keys))

    def require_same_test(self, env: Env, numbering: EvaluationNumbering, episodes: int) -> None:
        """Raise UsageError if a task or a seed with scores has changed. `Folder` checks what tasks share."""
        scored = {key: score for own in self.scores.values() for key, score in own.items()}
        played = {task for task, _ in scored}
        for task in env.tasks:
            if task.name in played:
                then, now = map(without_group, (self.record.tasks[task.name], task.plain()))
                self._require_equal(f"the task {task.name}", then, now)
        for (task_name, number), score in scored.items():
            if number < episodes and (seed := numbering.seed(0, task_name, number)) != score.seed:
                cure = "add seeds only at the end, or choose a new folder"
                self._require_equal(f"episode {number}", {"the seed": score.seed}, {"the seed": seed}, cure)

    def require_same_policy(self, name: str, definition: dict[str, Any]) -> None:
        """Raise UsageError if the policy, which has scores, had another definition then."""
        then = without_files(self.record.policies[name].definition)
        if then != definition and then | {"digest": definition.get("digest")} == definition:
            raise UsageError(
                f"cannot resume {self._folder}: the policy {name} was scored with other weights or "
                'arguments, or is an object that pickles differently each time, unlike a "module:attribute". '
                f"Leave it out to keep its scores, or {_RENAME}"
            )
        self._require_equal(f"the policy {name}", then, definition)

    def require_no_stale_trajectories(self, name: str, metrics: Sequence[str]) -> None:
        """A new metric has episodes played again, and those may go otherwise than the ones that were kept."""
        assert self._folder
        kept = self._folder.inside(trajectories_of(name, None))
        new = [key for key in metrics if any(key not in it.metrics for it in self.scores[name].values())]
        if new and kept.entries():
            raise UsageError(
                f"cannot resume {self._folder}: the new metric {new[0]} has {name} play again, so its "
                f"trajectories would no longer be the scored ones; move {kept} away, or choose a new folder"
            )

    def require_same_measure(self, wrappers: str) -> None:
        """Raise UsageError if stored returns came through training wrappers, which new ones would not."""
        if wrappers and self.record.measured_below is None and any(self.scores.values()):
            raise UsageError(
                f"cannot resume: an earlier gymfleet took these returns through {wrappers}, so they are not "
                "the game's score; evaluate again into a new folder"
            )

    def _require_equal(self, what: str, then: Mapping[str, Any], now: object, cure: str = _RENAME) -> None:
        as_stored = json.loads(json.dumps(now))
        require_unchanged(then, as_stored, f"cannot resume {self._folder}: {what} was scored", cure)

    def _lines(self) -> Iterator[tuple[str, Score, str | None]]:
        """A damaged line is passed over, so its episode runs again."""
        assert self._log
        for line in self._log.lines():
            with contextlib.suppress(ValueError, TypeError, KeyError):
                fields = json.loads(line)
                score = Score(**{name: fields[name] for name in Score._fields if name in fields})
                if fields.get(WEIGHTS) == self._weights_of(fields["policy"]):
                    yield fields["policy"], score, fields["actions"]

    def _weights_of(self, policy: str) -> str | None:
        record = self.record.policies.get(policy)
        return record.definition.get(WEIGHTS) if record else None


def _read_record(scores: Store, folder: object) -> Record:
    try:
        fields = json.loads(scores.read(_RECORD))
        if fields["format"] > FORMAT_VERSION:
            raise UsageError(f"a newer gymfleet wrote {folder}")
        return Record.model_validate(fields)
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{scores}/{_RECORD} cannot be read ({error!s:.200})") from None
