"""Plans the episodes that a policy lacks, and keeps what comes of them."""

import json
import time
from dataclasses import replace
from typing import Any

from gymfleet.errors import FleetError, UsageError
from gymfleet.leasing.agents import plays_matches
from gymfleet.leasing.tasks import for_task
from gymfleet.runs.evaluate.ledger import WEIGHTS, Ledger, PolicyRecord
from gymfleet.runs.evaluate.paths import trajectories_of, video_of, videos_of
from gymfleet.runs.evaluate.trajectories import TaskTrajectories
from gymfleet.runs.folder import Folder
from gymfleet.runs.policy import RunPolicy
from gymfleet.runs.provenance import Provenance
from gymfleet.runs.work import Turn
from gymfleet.sampling.orders import EvaluationNumbering
from gymfleet.sampling.score_plan import Scored, ScorePlan
from gymfleet.sampling.sinks import ScoreSink
from gymfleet.spec.health import failures_allowed
from gymfleet.spec.model import RolloutJob
from gymfleet.storage.store import explained
from gymfleet.wire.messages import Description

_COMMIT_SECONDS, _LONGEST_PAUSE_SECONDS, _TIMES_A_COMMIT = 1, 20, 30
# An episode that passes this, and its env's own limit, is taken to be endless.
_MAX_STEPS = 1_000_000
_MAX_WARNINGS = 20


class Scorekeeper:
    """The one writer of an evaluation's ledger and trajectories."""

    def __init__(self, job: RolloutJob, folder: Folder | None, provenance: Provenance | None) -> None:
        """Raises UsageError if the folder's scores are of another test."""
        assert job.spec.evaluate
        self._job, self._settings = job, job.spec.evaluate
        self._folder, self._provenance = folder, provenance
        self._tasks = job.spec.env.task_keys
        task_names = [task.name for task in job.spec.env.tasks]
        first = self._settings.first_seed
        # The best checkpoint plays further episodes, whose seeds go on from the job's.
        seeds = self._settings.seeds if first is None else range(first, 2**32)
        self._numbering = EvaluationNumbering(job.spec.seed, task_names, seeds=seeds)
        self._trajectories: dict[str, dict[str | None, TaskTrajectories]] = {}
        self._commit_at = 0.0
        # Nothing is written until the workers are known to run what the folder's scores came from.
        self.may_write = False
        self.ledger = Ledger(folder.output.store if folder else None)
        self._take_over_record()

    def admit(self, name: str, policy: RunPolicy, **fields: Any) -> None:
        """Record a policy, with these `fields`. Raise UsageError if its stored scores are of another."""
        ledger, records = self.ledger, self.ledger.record.policies
        if ledger.scores[name]:
            ledger.require_same_policy(name, policy.definition)
            ledger.require_no_stale_trajectories(name, self._settings.metric_names)
        else:
            looked_at = ledger.looks_to_inherit(self._tasks)
            records[name] = PolicyRecord(
                label=policy.label, definition=policy.definition, looked_at=looked_at
            )
        records[name] = records[name].model_copy(update=fields)
        ledger.end_at(name, records[name].stopped_at, self._tasks)

    def forget(self, weights: str, label: str) -> None:
        """Drop the scores, videos and trajectories of a checkpoint that now has other weights."""
        for name, record in self.ledger.record.policies.items():
            if record.definition.get(WEIGHTS) == weights and self.ledger.scores[name]:
                if self._folder:
                    self._folder.claim()
                    with explained(self._folder, FleetError):
                        self._folder.store.delete_folder(trajectories_of(name, None))
                        self._folder.store.delete_folder(videos_of(name))
                self.ledger.scores[name].clear()
                record.definition = record.definition | {WEIGHTS: None}
                self.warn("overwritten", f"{label} has changed since it was scored, so it was scored anew")

    def begin(self, description: Description) -> None:
        """Record what the workers run. Raise UsageError if stored scores were measured otherwise."""
        if self._settings.trajectories and plays_matches(description):
            problem = "trajectories are for envs of one agent; to keep those of several, use collect"
            raise UsageError(problem, "spec.evaluate.trajectories")
        self._description, record = description, self.ledger.record
        by_task = (for_task(description, task).training_wrappers for task in self._tasks)
        wrappers = next(filter(None, by_task), "")
        self.ledger.require_same_measure(wrappers)
        record.measured_below, record.versions = wrappers, description.versions
        if description.renderer and description.renderer not in record.renderers:
            record.renderers.append(description.renderer)
        self.may_write = True

    def unscored(self, policy: str, numbers: range) -> dict[str | None, list[int]]:
        """By task, which of these episodes the policy lacks. A score that lacks a metric is made again."""
        own, metrics = self.ledger.scores[policy], set(self._settings.metric_names)
        return {
            task: [n for n in numbers if (task, n) not in own or not metrics <= own[task, n].metrics.keys()]
            for task in self._tasks
        }

    def keeps_trajectories(self, policy: str) -> bool:
        """A dataset names the job's env, which is not the env of a variation."""
        return self._settings.trajectories and not self.ledger.record.policies[policy].variation

    def plan(self, policy: str, numbers: range) -> ScorePlan:
        """The plan of those of these episodes whose score or trajectory the policy lacks."""
        settings, lacking = self._settings, self.unscored(policy, numbers)
        # A dataset's attempts are numbered from 0.
        if self._folder and self.keeps_trajectories(policy) and not numbers.start:
            datasets = {
                task: TaskTrajectories(self._folder, self._job, self._description, policy, task, numbers.stop)
                for task in self._tasks
            }
            self._trajectories[policy] = datasets
            lacking = {task: sorted({*own, *datasets[task].missing}) for task, own in lacking.items()}
        limits = [for_task(self._description, task).max_episode_steps or 0 for task in self._tasks]
        sink = ScoreSink(
            {metric.name: (metric.key, metric.over) for metric in settings.metrics},
            bool(self._folder),
            max(_MAX_STEPS, *limits),
            holds_whole_episodes=policy in self._trajectories,
        )
        numbering = replace(self._numbering, variation=self.ledger.record.policies[policy].env_variation)
        return ScorePlan(lacking, numbering, sink, self._faults_allowed(policy))

    def enter(self, turn: Turn, delivery: Scored) -> None:
        """Keep what has come of one episode."""
        policy, score, fault = turn.policy, delivery.score._replace(code=turn.code), delivery.fault
        if fault and score.is_unplayed:
            self.warn("reset", f"a reset failed on every try: {fault.headline}")
        if fault and self._folder:
            self._folder.keep(fault, always=True)
        if self._folder and (earlier := self.ledger.scores[policy].get(score.key)):
            if not earlier.has_outcome_of(score):
                warning = f"episodes of {policy} went otherwise when they were played again"
                self.warn(f"again {policy}", f"{warning}; the later ones count")
            with explained(self._folder, FleetError):
                self._folder.store.delete([video_of(policy, score)])
        self.ledger.add(policy, score, delivery.actions)
        if delivery.episode is not None:
            trajectories = self._trajectories[policy][score.task]
            trajectories.add(delivery.episode)
            if trajectories.is_due:
                self.commit()

    def end(self, policy: str, turn: Turn | None) -> None:
        """Record a turn's time and warnings, and finish its datasets."""
        if turn:
            record = self.ledger.record.policies[policy]
            record.seconds += turn.seconds
            for topic, warning in turn.history.warnings_by_topic.items():
                if topic.startswith("policy "):
                    # The checkpoints of one entry mostly have the same warnings.
                    whose = record.checkpoint.of if record.checkpoint else policy
                    topic, warning = f"{topic} {whose}", f"{policy}: {warning}"
                self.warn(topic, warning)
        if policy in self._trajectories:
            self.commit()
            for dataset in self._trajectories.pop(policy).values():
                for topic, warning in dataset.close().items():
                    self.warn(topic, warning)

    def warn(self, topic: str, warning: str) -> None:
        """Keep the first warning on each topic."""
        warnings = self.ledger.record.warnings
        if len(warnings) < _MAX_WARNINGS:
            warnings.setdefault(topic, warning)

    def commit_if_due(self) -> None:
        if time.monotonic() > self._commit_at:
            self.commit()

    def commit(self) -> None:
        """Nothing is written before the first score, so a run that never starts leaves the folder free."""
        started = time.monotonic()
        if self._folder and self._provenance and self.may_write and any(self.ledger.scores.values()):
            for warning in self._provenance.warnings:
                self.warn(warning, warning)
            self.ledger.commit(self._folder, self._provenance.save)
            for datasets in self._trajectories.values():
                for dataset in datasets.values():
                    dataset.commit()
        # Runners wait during a commit, which shows with a bucket.
        pause = min(_TIMES_A_COMMIT * (time.monotonic() - started), _LONGEST_PAUSE_SECONDS)
        self._commit_at = time.monotonic() + max(_COMMIT_SECONDS, pause)

    def _take_over_record(self) -> None:
        """Bring the stored record up to date."""
        record, settings, env = self.ledger.record, self._settings, self._job.spec.env
        self.ledger.require_same_test(env, self._numbering, settings.episodes_a_task)
        if record.job:
            self.ledger.note_look(RolloutJob.model_validate(record.job).spec.env.task_keys)
        if self._folder:
            record.manifest = self._folder.output.relative_manifest or record.manifest
        record.job = json.loads(self._job.with_spec(evaluate=None).for_workers())
        record.episodes, record.metrics = settings.episodes_a_task, settings.metric_names
        record.stops_when_sure = bool(settings.stop)
        record.tasks |= {task.name: task.plain() for task in env.tasks}

    def _faults_allowed(self, policy: str) -> int | None:
        """No limit unless the job sets one: a policy that breaks the simulator is to get its score."""
        limit = self._job.spec.health.max_failed_episodes
        if limit is None or self.ledger.record.policies[policy].variation:
            return None
        earlier = sum(bool(score.fault) for score in self.ledger.wanted(policy, self._tasks))
        wanted = len(self._tasks) * len(self.ledger.numbers_of(policy))
        return max(0, failures_allowed(limit, wanted) - earlier)
