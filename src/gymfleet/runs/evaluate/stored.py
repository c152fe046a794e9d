"""Reads the scores of a finished run, of `evaluate` or of `collect`, and compares several runs."""

import functools
import itertools
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gymfleet.episodes.score import Score
from gymfleet.errors import UsageError
from gymfleet.runs.code_versions import (
    SCORING,
    THIS_SCORING,
    Version,
    changes_of_env,
    other_scoring,
    read_versions,
)
from gymfleet.runs.datasets.stored import StoredDataset
from gymfleet.runs.evaluate.analysis import Scores, analyse, groups_of, with_failures
from gymfleet.runs.evaluate.checkpoints.curves import analyse_curves
from gymfleet.runs.evaluate.ledger import Ledger, PolicyRecord
from gymfleet.runs.evaluate.looks import Look
from gymfleet.runs.evaluate.paths import video_of
from gymfleet.runs.evaluate.protocol import add_looks, chunks_of, combined, each_of, protocol_of, settings_of
from gymfleet.runs.evaluate.report import Subject
from gymfleet.runs.evaluate.results import Protocol, Results
from gymfleet.runs.folder import video_name
from gymfleet.spec import names
from gymfleet.spec.benchmarks import BENCHMARKS, task_names
from gymfleet.spec.figures import listed
from gymfleet.spec.model import RolloutJob
from gymfleet.storage.disk import Disk
from gymfleet.storage.store import Store, explained
from gymfleet.wire.actions import unpack_actions


@dataclass
class StoredRun:
    """A `collect` has one policy, which is named after its folder."""

    path: Store
    job: RolloutJob
    policies: dict[str, PolicyRecord]
    scores: dict[str, list[Score]]
    # Where the manifest was, if the run was local.
    manifest: Path | None
    # Each takes a policy and one of its scores.
    actions_of: Callable[[str, Score], list[Any] | None]
    video_name: Callable[[str, Score], str]
    # A score's index in episodes.csv, or None for an attempt that was not kept.
    index_of: Callable[[Score], int | None]
    metrics: list[str] = field(default_factory=list)
    unfinished: set[str] = field(default_factory=set)
    looks: dict[str, Look] = field(default_factory=dict)
    # The training wrappers that scores were measured below. A collect keeps what they give.
    measured_below: str | None = None
    # The versions of the record that made its scores.
    versions: list[Version] = field(default_factory=list)
    # The simulators' packages and renderer.
    packages: dict[str, str] = field(default_factory=dict)
    renderer: str | None = None
    # The scores of policies under variations, which can be filmed, and are never compared.
    varied: dict[str, list[Score]] = field(default_factory=dict)
    has_matches: bool = False

    @property
    def tasks(self) -> list[str | None]:
        return self.job.spec.env.task_keys

    def protocol(self, tasks: Collection[str | None], benchmark: str | None) -> Protocol:
        """How its scores of these tasks were measured, by the rules of that benchmark."""
        env = self.job.spec.env
        shared = {"benchmark": benchmark, "tasks": [task for task in env.tasks if task.name in tasks]}
        job = self.job.with_spec(env=env.model_copy(update=shared))
        # A policy with numbers of its own has played other episodes than the job's.
        left_out = self.unfinished | {name for name, it in self.policies.items() if it.numbers}
        finished = (own for name, own in self.scores.items() if name not in left_out)
        counted = ([score for score in own if score.task in tasks] for own in finished)
        return protocol_of(job, counted, self.packages, self.renderer)


def read_run(path: Store) -> StoredRun:
    """Raises UsageError for a folder that holds no results."""
    with explained(path, UsageError, "read"):
        entries = path.impatient().entries()
        try:
            if names.SCORES_FOLDER in entries:
                return _read_evaluation(path)
            if names.DATA_FOLDER in entries:
                return _read_collect(path)
        except (ValueError, KeyError) as error:
            raise UsageError(f"{path} cannot be read ({error!s:.200})") from None
    if names.JOB_FILE in entries:
        hint = "; if it came from a cluster, fetch it without --no-dataset" if isinstance(path, Disk) else ""
        raise UsageError(f"{path} has no episodes{hint}")
    what = (
        "is not the output folder of a collect or an evaluation" if entries else "does not exist, or is empty"
    )
    raise UsageError(f"{path} {what}")


def compare_runs(runs: Sequence[StoredRun], changed: bool = False) -> tuple[Results, Subject, Scores]:
    """The results of all their policies together, and what else a report needs.

    Runs whose envs had different files are refused, unless `changed` allows that.
    """
    if twice := [path for path, count in Counter(_identity(run.path) for run in runs).items() if count > 1]:
        raise UsageError(f"{twice[0]} is given twice")
    if played := next((run for run in runs if run.has_matches), None):
        raise UsageError(
            f"{played.path} has matches, and no scores to compare; resume it with a further policy"
        )
    differences = [warning for pair in itertools.combinations(runs, 2) for warning in _differences(*pair)]
    differences += _changes(runs, changed)
    named = list(dict.fromkeys(task for run in runs for task in run.tasks))
    tasks = [task for task in named if all(task in run.tasks for run in runs)]
    if not tasks:
        raise UsageError("no task is in all of these runs; compare fewer at a time")
    if left_out := [task for task in named if task not in tasks]:
        differences.append(f"the results leave out {listed(left_out)}, which not every run has")
    taken = Counter(name for run in runs for name in {*run.scores, *_curves_of(run)})
    scores, policies, looks, unfinished = {}, {}, {}, dict[str, str | None]()
    for run in runs:
        for name, own in run.scores.items():
            unique, record = _renamed(run, name, taken)
            scores[unique], policies[unique] = [it for it in own if it.task in tasks], record
            looks[unique] = run.looks.get(name, Look())
            unfinished |= {unique: None} if name in run.unfinished else {}
    metrics = [key for key in runs[0].metrics if all(key in run.metrics for run in runs)]
    judged, warnings = with_failures(scores, runs[0].job.spec.env.success_keys)
    # A task has the group that the first run to group it has given it.
    in_common = [task for run in reversed(runs) for task in run.job.spec.env.tasks if task.name in tasks]
    groups = groups_of(sorted(in_common, key=lambda it: bool(it.group)))
    analysed = functools.partial(analyse, metrics=metrics, unfinished=unfinished, groups=groups, looks=looks)
    judged, results = analyse_curves(judged, policies, analysed, "its run has none")
    # Of a suite and a benchmark that includes it, the runs can share only the suite.
    benchmarks = filter(None, (run.job.spec.env.benchmark for run in runs))
    benchmark = min(benchmarks, key=lambda name: len(task_names(name)), default=None)
    results.protocol = combined({str(run.path): run.protocol(tasks, benchmark) for run in runs})
    results.protocol.chunks = chunks_of({name: policies[name] for name in results.contenders})
    add_looks(results)
    results.warnings += differences + warnings
    results.warnings += (
        f"{run.path} has kept only successes, so its figures are of all its attempts"
        for run in runs
        if run.job.spec.collect and run.job.spec.collect.keep == "successes"
    )
    if len({policy.episodes for policy in results.policies.values() if policy.complete}) > 1:
        results.warnings.append(
            "the runs differ in their episodes, so a comparison may use only some of them"
        )
    subject = Subject(
        ", ".join(_name_of(run.path) for run in runs), runs[0].job, policies, tasks, is_one_run=False
    )
    return results, subject, judged


def _curves_of(run: StoredRun) -> set[str]:
    return {it.of for name in run.scores if (it := run.policies[name].checkpoint)}


def _renamed(run: StoredRun, name: str, taken: Counter[str]) -> tuple[str, PolicyRecord]:
    """A policy's name and record, with its folder in front if several runs have that name or its curve's."""
    record = run.policies[name]
    if record.checkpoint and taken[record.checkpoint.of] > 1:
        checkpoint = record.checkpoint.model_copy(update={"of": f"{run.path}/{record.checkpoint.of}"})
        return f"{run.path}/{name}", record.model_copy(update={"checkpoint": checkpoint})
    if taken[name] == 1:
        return name, record
    return str(run.path) if name == _name_of(run.path) else f"{run.path}/{name}", record


def _name_of(path: Store) -> str:
    return Path(os.path.abspath(str(path))).name


def _identity(path: Store) -> str:
    return str(path.path.resolve() if isinstance(path, Disk) else path)


def _differences(one: StoredRun, other: StoredRun) -> Iterator[str]:
    """Yield warnings. Raise UsageError if the runs' scores do not measure the same thing."""
    mine, theirs = ({task: _settings(run.job, task) for task in run.tasks} for run in (one, other))
    if mine.keys().isdisjoint(theirs):
        raise UsageError(f"{one.path} and {other.path} have no task in common, so they cannot be compared")
    for scored, kept in (one, other), (other, one):
        if scored.measured_below and kept.measured_below is None:
            raise UsageError(
                f"{scored.path} has the game's scores, and the returns of {kept.path} may have come through "
                f"{scored.measured_below}; evaluate its policy to compare them"
            )
    differing: set[str] = set()
    for task in mine.keys() & theirs.keys():
        if mine[task]["env"] != theirs[task]["env"]:
            a, b = (run.job.spec.env.of_task(task).label for run in (one, other))
            raise UsageError(
                f"{one.path} is of {a} and {other.path} of {b}, so their scores cannot be compared"
            )
        differing |= {
            key for key in mine[task] | theirs[task] if mine[task].get(key) != theirs[task].get(key)
        }
    if differing:
        fields = ", ".join(sorted(differing))
        yield f"{one.path} and {other.path} differ in {fields}, so they are not the same test"


def _changes(runs: Sequence[StoredRun], allowed: bool) -> Iterator[str]:
    """Yield warnings of what the runs' records show. Raise UsageError if two runs played different envs."""
    for run in runs:
        if any(version.get(SCORING) != THIS_SCORING for version in run.versions):
            yield other_scoring(f"scores in {run.path}")
    for one, other in itertools.combinations_with_replacement(runs, 2):
        pairs = list(itertools.product(one.versions, other.versions))
        if not (changed := sorted({name for pair in pairs for name in changes_of_env(*pair)})):
            continue
        if one is other:
            yield f"{one.path} mixes scores from before and after a change of {listed(changed)}"
            continue
        what = f"{one.path} and {other.path} differ in {listed(changed)}, so they may not be the same test"
        if not allowed:
            raise UsageError(f"{what}; to compare them all the same, add --changed")
        yield what


def _versions_of(path: Store, inside: str, scores: Iterable[Score]) -> list[Version]:
    """A dataset of format 1 has no record, which reads as one that knows nothing."""
    numbers = {score.code for score in scores}
    return [it for number, it in enumerate(read_versions(path, inside)) if number in numbers] or [{}]


def _settings(job: RolloutJob, task: str | None) -> dict[str, Any]:
    """Each comparison checks the seeds. A benchmark's suites are one env."""
    env = job.spec.env.of_task(task)
    built_by = BENCHMARKS[env.benchmark].factory if env.benchmark and task else env.label
    return settings_of(job, task) | {"env": built_by, "env.group": None}


def _read_evaluation(path: Store) -> StoredRun:
    ledger = Ledger(path)
    record = ledger.record

    def actions_of(policy: str, score: Score) -> list[Any] | None:
        [packed] = ledger.actions_of([(policy, score)])
        return unpack_actions(packed) if packed else None

    run: StoredRun = StoredRun(
        path,
        RolloutJob.model_validate(record.job),
        record.policies,
        {},
        _manifest(path, record.manifest),
        actions_of,
        video_of,
        lambda score: score.index_among(run.tasks),
        record.metrics,
        looks=ledger.looks,
        measured_below=record.measured_below,
        packages=record.versions,
        renderer=each_of(record.renderers),
        has_matches=bool(record.seats),
    )
    run.scores = {name: own for name in record.policies if (own := ledger.wanted(name, run.tasks))}
    run.varied = {name: run.scores.pop(name) for name in list(run.scores) if record.policies[name].variation}
    run.unfinished = {name for name in run.scores if not ledger.is_complete(name, run.tasks)}
    run.versions = _versions_of(path, names.SCORES_FOLDER, itertools.chain(*run.scores.values()))
    return run


def _read_collect(path: Store) -> StoredRun:
    stored, name = StoredDataset.at(path), _name_of(path)
    job, entries = stored.files.job, {it.score.key: it for it in stored.entries()}
    definition = job.spec.collect.what_decides_actions() if job.spec.collect else {}
    # Those that were not kept count too, or the policy would seem never to fail.
    counted = (it for it in entries.values() if it.position is None or not stored.lost_file(it))
    scores = [it.score._replace(instruction=it.instruction) for it in counted]
    if not job.spec.env.can.seeds_episodes:
        # They are never the same as another run's, however they begin.
        scores = [score._replace(start=_identity(path)) for score in scores]
    return StoredRun(
        path,
        job,
        {name: PolicyRecord(label=stored.policy, definition=definition)},
        {name: scores},
        _manifest(path, stored.about.get("manifest")),
        lambda _, score: stored.files.actions_of(entries[score.key]),
        lambda _, score: video_name(entries[score.key].position or 0),
        lambda score: entries[score.key].position,
        versions=_versions_of(path, names.DATA_FOLDER, scores),
        packages=stored.about["simulator_versions"],
    )


def _manifest(folder: Store, relative: str | None) -> Path | None:
    return folder.path / relative if relative and isinstance(folder, Disk) else None
