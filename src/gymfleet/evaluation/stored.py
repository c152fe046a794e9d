"""Reads the scores of a finished run, of `evaluate` or of `collect`, and compares several runs."""

import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gymfleet.datasets.folder import video_path, what_decides_episodes
from gymfleet.datasets.minari_reader import read_stored
from gymfleet.datasets.minari_scores import stored_actions, stored_scores
from gymfleet.episodes.score import Score
from gymfleet.errors import UsageError
from gymfleet.evaluation import wording
from gymfleet.evaluation.analysis import analyse, with_failures
from gymfleet.evaluation.ledger import Ledger, PolicyRecord
from gymfleet.evaluation.paths import video_of
from gymfleet.evaluation.report import Subject, report_page
from gymfleet.evaluation.results import Results
from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet.wire.actions import unpack_actions


@dataclass
class StoredRun:
    """A `collect` has one policy, which is named after its folder."""

    path: Path
    job: RolloutJob
    policies: dict[str, PolicyRecord]
    scores: dict[str, list[Score]]
    # As it was when the run was local.
    manifest: Path | None
    # Each takes a policy and one of its scores.
    actions_of: Callable[[str, Score], list[Any] | None]
    video_path: Callable[[str, Score], Path]
    metrics: list[str] = field(default_factory=list)
    unfinished: set[str] = field(default_factory=set)

    @property
    def tasks(self) -> list[str | None]:
        return [task.name for task in self.job.spec.env.tasks] or [None]


def read_run(path: Path) -> StoredRun:
    """Raises UsageError for a folder that holds no results."""
    try:
        if (path / names.SCORES_FOLDER).is_dir():
            return _read_evaluation(path)
        if (path / names.DATA_FOLDER).is_dir():
            return _read_collect(path)
    except (OSError, ValueError, KeyError) as error:
        raise UsageError(f"{path} cannot be read ({error!s:.200})") from None
    if (path / names.JOB_FILE).exists():
        raise UsageError(f"{path} has no episodes; if it came from a cluster, fetch it without --no-dataset")
    what = "is not the output folder of a collect or an evaluation" if path.exists() else "does not exist"
    raise UsageError(f"{path} {what}")


def compare_runs(runs: Sequence[StoredRun]) -> tuple[Results, Callable[[], str]]:
    """The results of all their policies together, and a function that makes the report's text."""
    if twice := [path for path, count in Counter(run.path.resolve() for run in runs).items() if count > 1]:
        raise UsageError(f"{twice[0]} is given twice")
    differences = [warning for pair in itertools.combinations(runs, 2) for warning in _differences(*pair)]
    named = list(dict.fromkeys(task for run in runs for task in run.tasks))
    tasks = [task for task in named if all(task in run.tasks for run in runs)]
    if not tasks:
        raise UsageError("no task is in all of these runs; compare fewer at a time")
    if left_out := [task for task in named if task not in tasks]:
        differences.append(f"the results leave out {wording.listed(left_out)}, which not every run has")
    taken = Counter(name for run in runs for name in run.scores)
    scores, policies, unfinished = {}, {}, dict[str, str | None]()
    for run in runs:
        for name, own in run.scores.items():
            unique = (
                name
                if taken[name] == 1
                else f"{run.path}/{name}"
                if name != _name_of(run.path)
                else str(run.path)
            )
            scores[unique], policies[unique] = [it for it in own if it.task in tasks], run.policies[name]
            unfinished |= {unique: None} if name in run.unfinished else {}
    metrics = [key for key in runs[0].metrics if all(key in run.metrics for run in runs)]
    judged, warnings = with_failures(scores, runs[0].job.spec.env.success_keys)
    results = analyse(judged, metrics, unfinished)
    results.warnings += differences + warnings
    if len({policy.episodes for policy in results.policies.values() if policy.complete}) > 1:
        results.warnings.append(
            "the runs differ in their episodes, so a comparison may use only some of them"
        )
    subject = Subject(
        ", ".join(_name_of(run.path) for run in runs), runs[0].job, policies, tasks, is_one_run=False
    )
    return results, lambda: report_page(subject, results, judged, [], runs[0].path)


def _name_of(path: Path) -> str:
    return Path(os.path.abspath(path)).name


def _differences(one: StoredRun, other: StoredRun) -> Iterator[str]:
    """Raises if they are of different envs."""
    mine, theirs = ({task: _settings(run.job, task) for task in run.tasks} for run in (one, other))
    if mine.keys().isdisjoint(theirs):
        raise UsageError(f"{one.path} and {other.path} have no task in common, so they cannot be compared")
    differing: set[str] = set()
    for task in mine.keys() & theirs.keys():
        if (a := mine[task]["env"]) != (b := theirs[task]["env"]):
            raise UsageError(
                f"{one.path} is of {a} and {other.path} of {b}, so their scores cannot be compared"
            )
        differing |= {
            key for key in mine[task] | theirs[task] if mine[task].get(key) != theirs[task].get(key)
        }
    if differing:
        fields = ", ".join(sorted(differing))
        yield f"{one.path} and {other.path} differ in {fields}, so they are not the same test"


def _settings(job: RolloutJob, task: str | None) -> dict[str, Any]:
    env = job.spec.env.of_task(task)
    own = env.tasks[0].plain() if env.tasks else {}
    fields = what_decides_episodes(job.with_spec(collect=None))
    common = {f"spec.env.{key}": value for key, value in fields.pop("spec.env").items()}
    del fields["spec.seed"]  # each comparison checks the seeds
    return fields | common | {f"a task's {key}": value for key, value in own.items()} | {"env": env.label}


def _read_evaluation(path: Path) -> StoredRun:
    ledger = Ledger(path)
    record = ledger.record

    def actions_of(policy: str, score: Score) -> list[Any] | None:
        key = policy, (score.task, score.number)
        packed = ledger.actions_of({key}).get(key)
        return unpack_actions(packed) if packed else None

    run = StoredRun(
        path,
        RolloutJob.model_validate(record.job),
        record.policies,
        {},
        path / record.manifest if record.manifest else None,
        actions_of,
        lambda policy, score: path / video_of(policy, score),
        record.metrics,
    )
    run.scores = {name: own for name in record.policies if (own := ledger.wanted(name, run.tasks))}
    run.unfinished = {name for name, own in run.scores.items() if len(own) < len(run.tasks) * record.episodes}
    return run


def _read_collect(path: Path) -> StoredRun:
    metadata, name = read_stored(path).metadata, _name_of(path)
    job, manifest = (
        RolloutJob.model_validate(metadata["gymfleet"]["job"]),
        metadata["gymfleet"].get("manifest"),
    )
    tasks = [task.name for task in job.spec.env.tasks]
    definition = job.spec.collect.what_decides_actions() if job.spec.collect else {}

    def index_of(score: Score) -> int:
        return score.number * len(tasks) + tasks.index(score.task) if score.task else score.number

    return StoredRun(
        path,
        job,
        {name: PolicyRecord(label=metadata["algorithm_name"], definition=definition)},
        {name: list(stored_scores(path, job.spec.env))},
        path / manifest if manifest else None,
        lambda _, score: stored_actions(path, index_of(score)),
        lambda _, score: video_path(path, index_of(score)),
    )
