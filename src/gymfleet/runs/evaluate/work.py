"""The work of an `evaluate`: named policies are scored on the same episodes, and compared."""

import contextlib
import json
import time
from collections.abc import Iterator, Sequence

from gymfleet.errors import FleetError
from gymfleet.leasing.tasks import for_task
from gymfleet.leasing.workers import Workers
from gymfleet.runs.evaluate.analysis import Scores, analyse, groups_of, with_failures
from gymfleet.runs.evaluate.gate import judge
from gymfleet.runs.evaluate.ledger import Ledger, PolicyRecord
from gymfleet.runs.evaluate.output import write_results
from gymfleet.runs.evaluate.paths import video_of
from gymfleet.runs.evaluate.protocol import chunks_of, each_of, protocol_of
from gymfleet.runs.evaluate.results import Requirement, Results
from gymfleet.runs.evaluate.status import evaluation_status
from gymfleet.runs.evaluate.terminal import results_table
from gymfleet.runs.evaluate.trajectories import TaskTrajectories
from gymfleet.runs.evaluate.videos import film_picks, pick_episodes
from gymfleet.runs.work import Outcome, Progress, Turn, Work
from gymfleet.sampling.orders import EvaluationNumbering
from gymfleet.sampling.score_plan import Scored, ScorePlan
from gymfleet.sampling.sinks import ScoreSink
from gymfleet.spec.evaluate import Require
from gymfleet.spec.faults import Fault
from gymfleet.spec.figures import listed
from gymfleet.spec.health import failures_allowed
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import SCORES_FOLDER
from gymfleet.spec.reports import DriverReport
from gymfleet.spec.status import TimeSpent
from gymfleet.storage.store import explained
from gymfleet.wire.messages import Description

_COMMIT_SECONDS, _LONGEST_PAUSE_SECONDS, _TIMES_A_COMMIT = 1, 20, 30
# An episode that passes this, and its env's own limit, is taken to be endless.
_MAX_STEPS = 1_000_000
_MAX_WARNINGS = 20


def work_for(job: RolloutJob) -> type["Evaluation"]:
    return Evaluation


class Evaluation(Work[Scored]):
    """Runners reduce episodes to scores, and the ledger keeps those. All results follow from the ledger."""

    CONTENTS, NO_RESULT = SCORES_FOLDER, Results().model_dump()

    def __post_init__(self) -> None:
        super().__post_init__()
        job = self.job
        assert job.spec.evaluate
        self._settings = settings = job.spec.evaluate
        self.policies_at_once = settings.parallel_policies
        task_names = [task.name for task in job.spec.env.tasks]
        self._tasks = job.spec.env.task_keys
        self._numbering = EvaluationNumbering(job.spec.seed, task_names, seeds=settings.env_seeds)
        self._wanted = len(self._tasks) * settings.episodes_a_task
        self._ledger = Ledger(self.folder.output.store if self.folder else None)
        self._take_over_record()
        self._trajectories: dict[str, dict[str | None, TaskTrajectories]] = {}
        self._notes: list[str] = []
        self._time: dict[str, TimeSpent] = {}
        self._commit_at = 0.0
        # Nothing is written until the workers are known to run what the folder's scores came from.
        self._may_write = self._is_filming = False
        # The results of each policy that has finished, and at the end those of all.
        self._finished: dict[str, Results] = {}
        self._final: Results | None = None
        for name, progress in self.progress.items():
            progress.wanted = self._wanted
            progress.done = self._wanted - sum(map(len, self._unscored(name).values()))

    def begin(self, description: Description) -> None:
        self._description, record = description, self._ledger.record
        by_task = (for_task(description, task).training_wrappers for task in self._tasks)
        wrappers = next(filter(None, by_task), "")
        self._ledger.require_same_measure(wrappers)
        record.measured_below, record.versions = wrappers, description.versions
        if description.renderer and description.renderer not in record.renderers:
            record.renderers.append(description.renderer)
        self._may_write = True

    def rounds(self) -> Iterator[Sequence[str]]:
        if not self._settings.trajectories:  # which a policy with all its scores may still lack
            for progress in self.progress.values():
                self._note_if_finished(progress)
        yield [name for name in self.policies if name not in self._finished]

    def plan_for(self, policy: str) -> ScorePlan:
        settings, numbers = self._settings, self._unscored(policy)
        if self.folder and settings.trajectories:
            episodes = settings.episodes_a_task
            datasets = {
                task: TaskTrajectories(self.folder, self.job, self._description, policy, task, episodes)
                for task in self._tasks
            }
            self._trajectories[policy] = datasets
            numbers = {task: sorted({*own, *datasets[task].missing}) for task, own in numbers.items()}
        limits = [for_task(self._description, task).max_episode_steps or 0 for task in self._tasks]
        sink = ScoreSink(
            {metric.name: (metric.key, metric.over) for metric in settings.metrics},
            bool(self.folder),
            max(_MAX_STEPS, *limits),
            holds_whole_episodes=policy in self._trajectories,
        )
        plan = ScorePlan(numbers, self._numbering, sink, self._faults_allowed(policy))
        self.progress[policy].done = self._wanted - plan.episodes_left
        return plan

    def enter(self, turn: Turn, delivery: Scored) -> None:
        policy, score, fault = turn.policy, delivery.score._replace(code=turn.code), delivery.fault
        if fault and score.is_unplayed:
            self._warn("reset", f"a reset failed on every try: {fault.headline}")
        if fault and self.folder:
            self.folder.keep(fault, always=True)
        if self.folder and (earlier := self._ledger.scores[policy].get(score.key)):
            if not earlier.has_outcome_of(score):
                warning = f"episodes of {policy} went otherwise when they were played again"
                self._warn(f"again {policy}", f"{warning}; the later ones count")
            with explained(self.folder, FleetError):
                self.folder.store.delete([video_of(policy, score)])
        self._ledger.add(policy, score, delivery.actions)
        turn.progress.done += 1
        if delivery.episode is not None:
            trajectories = self._trajectories[policy][score.task]
            trajectories.add(delivery.episode)
            if trajectories.is_due:
                self._commit()

    def count_fault(self, fault: Fault) -> None:
        faults = self._ledger.record.faults
        faults[fault.kind] = faults.get(fault.kind, 0) + 1

    def tend(self, turn: Turn) -> None:
        if time.monotonic() > self._commit_at:
            self._commit()

    def end(self, progress: Progress, turn: Turn | None) -> None:
        policy = progress.policy
        if turn:
            self._ledger.record.policies[policy].seconds += turn.seconds
            if time_spent := turn.player.time_spent:
                self._time[policy] = time_spent
            for topic, warning in turn.history.warnings_by_topic.items():
                if topic.startswith("policy "):
                    topic, warning = f"{topic} {policy}", f"{policy}: {warning}"
                self._warn(topic, warning)
        self._note_if_finished(progress)
        if policy in self._trajectories:
            self._commit()
            for dataset in self._trajectories.pop(policy).values():
                for topic, warning in dataset.close().items():
                    self._warn(topic, warning)

    def conclude(self, workers: Workers) -> None:
        self._commit()
        if not (self._settings.videos and self.folder and self._ledger.is_stored):
            return
        scores, results = self._analyse()
        picks = pick_episodes(scores, results.ranking, self._settings.videos)
        self._is_filming = True
        if problems := film_picks(picks, self._ledger, self.folder, workers, self._description):
            self._notes.append(f"{len(problems):,} of the videos were left out; for one, {problems[0]}")

    def finish(self) -> Outcome:
        # The ledger has all that the other files say, so a full disk is no new failure.
        with contextlib.suppress(FleetError):
            self._commit()
        scores, results = self._analyse()
        has_report = False
        if self.folder and self._ledger.is_stored and self._may_write:
            with contextlib.suppress(FleetError, OSError):
                write_results(self.folder, self.job, self._settings, self._ledger.record, scores, results)
                has_report = True
        self._final = results
        self._finished = {name: results for name in self.policies if results.policies[name].complete}
        table = results_table(results) if any(policy.episodes for policy in results.policies.values()) else ""
        broken = self._why_broken(results)
        is_unmet = bool(results.why_unmet and not broken)
        return Outcome(results.model_dump(), table, has_report, broken or results.why_unmet, is_unmet)

    def status(self) -> DriverReport:
        status = evaluation_status(self.progress.values(), self._finished, self._final, self._is_filming)
        return DriverReport(evaluation=status)

    def _take_over_record(self) -> None:
        """Brings the stored record up to date. Raises UsageError if its scores are of another test."""
        ledger, record = self._ledger, self._ledger.record
        settings, env = self._settings, self.job.spec.env
        ledger.require_same_test(env, self._numbering, settings.episodes_a_task)
        for name, policy in self.policies.items():
            if ledger.scores[name]:
                ledger.require_same_policy(name, policy.definition)
                ledger.require_no_stale_trajectories(name, settings.metric_names)
            else:
                record.policies[name] = PolicyRecord(label=policy.label, definition=policy.definition)
        if self.folder:
            record.manifest = self.folder.output.relative_manifest or record.manifest
        record.job = json.loads(self.job.with_spec(evaluate=None).for_workers())
        record.episodes, record.metrics = settings.episodes_a_task, settings.metric_names
        record.tasks |= {task.name: task.plain() for task in env.tasks}

    def _unscored(self, policy: str) -> dict[str | None, list[int]]:
        """By task, the episodes that the policy lacks. A score without one of the metrics is made again."""
        own, metrics = self._ledger.scores[policy], set(self._settings.metric_names)
        numbers = range(self._settings.episodes_a_task)
        return {
            task: [n for n in numbers if (task, n) not in own or not metrics <= own[task, n].metrics.keys()]
            for task in self._tasks
        }

    def _faults_allowed(self, policy: str) -> int | None:
        """No limit unless the job sets one: a policy that breaks the simulator is to get its score."""
        limit = self.job.spec.health.max_failed_episodes
        if limit is None:
            return None
        earlier = sum(bool(score.fault) for score in self._ledger.wanted(policy, self._tasks))
        return max(0, failures_allowed(limit, self._wanted) - earlier)

    def _note_if_finished(self, progress: Progress) -> None:
        if progress.done == self._wanted:
            policy = progress.policy
            self._finished[policy] = analyse({policy: self._ledger.wanted(policy, self._tasks)})

    def _analyse(self) -> tuple[Scores, Results]:
        """The scores that count, and their results. An earlier run's policy stays if it has every episode."""
        record, stored = self._ledger.record, self._ledger.scores
        scores = {name: self._ledger.wanted(name, self._tasks) for name in record.policies}
        earlier = [name for name in scores if name not in self.policies and stored[name]]
        lacking = [name for name in earlier if len(scores[name]) < self._wanted]
        shown = {name: scores[name] for name in (*earlier, *self.policies) if name not in lacking}
        judged, warnings = with_failures(shown, self.job.spec.env.success_keys)
        if lacking:
            warnings.append(
                f"the results leave out {listed(lacking)}, of an earlier run, for lack of episodes; "
                "a policy that is named again plays only those"
            )
        unfinished = {name: None for name, own in judged.items() if len(own) < self._wanted}
        groups = groups_of(self.job.spec.env.tasks)
        results = analyse(judged, self._settings.metric_names, unfinished | self._errors(), groups)
        finished = (judged[name] for name in results.ranking)
        results.protocol = protocol_of(self.job, finished, record.versions, each_of(record.renderers))
        results.protocol.chunks = chunks_of({name: record.policies[name] for name in results.ranking})
        results.faults = dict(record.faults)
        results.time = dict(self._time)
        results.warnings += [*record.warnings.values(), *self._notes, *warnings]
        if self._settings.require:
            results.requirement = self._judge(results, judged, self._settings.require)
        return judged, results

    def _judge(self, results: Results, scores: Scores, require: Require) -> Requirement:
        """A gate is about the policy and the env as they are now. A baseline may be an earlier policy."""
        name = require.policy or next(iter(self.policies))  # the results begin with earlier runs' policies
        for policy, own in (name, name), (require.not_worse_than, None):
            numbers = [score.code for score in scores.get(policy or "", ())]
            if self.provenance and (changed := self.provenance.outdated(own, numbers)):
                stale = f"{policy} has scores from before {listed(changed)} changed; use a new folder"
                return Requirement(met=False, message=stale)
        return judge(results, scores, require.model_copy(update={"policy": name}))

    def _errors(self) -> dict[str, str]:
        return {name: progress.error.headline for name, progress in self.progress.items() if progress.error}

    def _why_broken(self, results: Results) -> str | None:
        if errors := self._errors():
            name, *others = errors
            too = f"; {listed(others)} failed too" if others else ""
            return f"the policy {name} failed: {errors[name]}{too}"
        if all(policy.faulted == policy.episodes for policy in results.policies.values()):
            return "the simulator faulted on every try in every episode, so there is no result"
        return None

    def _warn(self, topic: str, warning: str) -> None:
        warnings = self._ledger.record.warnings
        if len(warnings) < _MAX_WARNINGS:
            warnings.setdefault(topic, warning)

    def _commit(self) -> None:
        """Nothing is written before the first score, so a run that never starts leaves the folder free."""
        started = time.monotonic()
        if self.folder and self.provenance and self._may_write and any(self._ledger.scores.values()):
            for warning in self.provenance.warnings:
                self._warn(warning, warning)
            self._ledger.commit(self.folder, self.provenance.save)
            for datasets in self._trajectories.values():
                for dataset in datasets.values():
                    dataset.commit()
        # Runners wait during a commit, which shows with a bucket.
        pause = min(_TIMES_A_COMMIT * (time.monotonic() - started), _LONGEST_PAUSE_SECONDS)
        self._commit_at = time.monotonic() + max(_COMMIT_SECONDS, pause)
