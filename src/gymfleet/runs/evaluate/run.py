"""One evaluation, from a ready fleet to its results. The same for a manifest and for `Fleet.evaluate`."""

import contextlib
import functools
import json
import os
import time
from collections.abc import Callable, Mapping

from gymfleet.errors import FleetError, PolicyError
from gymfleet.leasing.fault_history import OnFault
from gymfleet.leasing.tasks import for_task
from gymfleet.leasing.workers import Workers
from gymfleet.runs.evaluate.analysis import Scores, analyse, with_failures
from gymfleet.runs.evaluate.code_check import CodeCheck
from gymfleet.runs.evaluate.gate import judge
from gymfleet.runs.evaluate.ledger import Ledger, PolicyRecord
from gymfleet.runs.evaluate.output import write_results
from gymfleet.runs.evaluate.paths import video_of
from gymfleet.runs.evaluate.progress import Progress
from gymfleet.runs.evaluate.results import Results
from gymfleet.runs.evaluate.resuming import (
    require_no_stale_trajectories,
    require_same_measure,
    require_same_test,
)
from gymfleet.runs.evaluate.trajectories import TaskTrajectories
from gymfleet.runs.evaluate.turns import Ended, Turn, play, player_of
from gymfleet.runs.evaluate.videos import film_picks, pick_episodes
from gymfleet.runs.folder import Destination, Folder
from gymfleet.sampling.orders import EvaluationNumbering
from gymfleet.sampling.sampler import Sampler
from gymfleet.sampling.score_plan import Scored, ScorePlan
from gymfleet.sampling.sinks import ScoreSink
from gymfleet.spec.evaluate import Evaluate
from gymfleet.spec.faults import Fault
from gymfleet.spec.figures import listed
from gymfleet.spec.health import Health, failures_allowed
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import SCORES_FOLDER
from gymfleet.storage.disk import Disk
from gymfleet.storage.store import explained
from gymfleet.wire.placeholder import texts_in

_COMMIT_SECONDS, _LONGEST_PAUSE_SECONDS, _TIMES_A_COMMIT = 1, 20, 30
# An episode that passes this, and its env's own limit, is taken to be endless.
_MAX_STEPS = 1_000_000
_MAX_WARNINGS = 20
OpenSampler = Callable[[str, OnFault], Sampler]
"""Makes the sampler of the policy with that name."""


class Evaluation:
    """Scores `policies` as `settings` say, whose own policies it does not read.

    Raises UsageError at once if the output folder cannot be used.
    """

    def __init__(
        self,
        job: RolloutJob,
        settings: Evaluate,
        policies: Mapping[str, PolicyRecord],
        output: Destination | None,
    ) -> None:
        self._job, self._settings, self._names = job, settings, list(policies)
        names = [task.name for task in job.spec.env.tasks]
        self._tasks: list[str | None] = [*names] or [None]
        self._numbering = EvaluationNumbering(job.spec.seed, names, seeds=settings.seeds)
        self._folder = Folder(output, job, SCORES_FOLDER) if output else None
        self._code: CodeCheck | None = None
        with contextlib.ExitStack() as on_failure:
            if self._folder:
                on_failure.callback(self._folder.close)
            self._ledger = Ledger(output.store if output else None)
            if output:
                self._check_output(output, policies)
            on_failure.pop_all()
        self._update_record(policies, output)
        self.errors: dict[str, PolicyError] = {}
        self._turns: dict[str, Turn] = {}
        self._trajectories: dict[str, dict[str | None, TaskTrajectories]] = {}
        self._notes: list[str] = []
        self._commit_at, self._may_write, self.has_report = 0.0, False, False
        self.progress = Progress(self._names, len(self._tasks) * settings.episodes_a_task)
        for name in self._names:
            self.progress.begin_at(name, self.progress.wanted - sum(map(len, self._unscored(name).values())))

    @property
    def policy_obstacle(self) -> str:
        """Why the run waits for a policy, if it does. Another thread may ask."""
        obstacles = ((name, turn.player.policy_obstacle) for name, turn in list(self._turns.items()))
        return "; ".join(f"{name}: {obstacle}" for name, obstacle in obstacles if obstacle)

    def run(
        self,
        workers: Workers,
        open_sampler: OpenSampler,
        wait_timeout: float | None,
        at_once: int,
        on_fault: OnFault = lambda _: None,
    ) -> None:
        """A policy's error goes into `errors`, and the others play on. Any other error is raised."""
        self._description = description = workers.description(wait_timeout)
        if self._code:
            self._code.check_earlier_files(workers, description, wait_timeout)
        by_task = (for_task(description, task).training_wrappers for task in self._tasks)
        wrappers = next(filter(None, by_task), "")
        require_same_measure(self._ledger, wrappers)
        self._ledger.record.measured_below = wrappers
        self._may_write, self._ledger.record.versions = True, description.versions
        begin = functools.partial(self._begin, open_sampler, on_fault)
        to_play = [
            name for name in self._names if self._settings.trajectories or any(self._unscored(name).values())
        ]
        for name in self._names:
            if name not in to_play:
                self.progress.end(name, self._results_of(name))
        with contextlib.closing(play(to_play, begin, at_once)) as events:
            for name, event in events:
                if isinstance(event, Scored):
                    self._enter(name, event)
                elif event:
                    self._end(name, event)
                if time.monotonic() > self._commit_at:
                    self._commit()
        self._commit()
        self._film(workers)

    def keep(self, fault: Fault, always: bool = False) -> str | None:
        """Saves a report beside the results, and says where it is."""
        name = self._folder.keep(fault, always) if self._folder else None
        return name and f"{self._folder}/{name}"

    def why_broken(self, results: Results) -> str | None:
        """For a run that has come to its end: that a policy has failed, or that no episode has a result."""
        if self.errors:
            name, *others = self.errors
            too = f"; {listed(others)} failed too" if others else ""
            return f"the policy {name} failed: {self.errors[name].headline}{too}"
        if all(policy.faulted == policy.episodes for policy in results.policies.values()):
            return "the simulator faulted on every try in every episode, so there is no result"
        return None

    def finish(self) -> Results:
        """Writes the results, and gives the folder up. Call it once, however `run` has ended."""
        with contextlib.ExitStack() as stack:
            if self._folder:
                stack.callback(self._folder.close)
            # The ledger has all that the other files say, so a full disk is no new failure.
            with contextlib.suppress(FleetError):
                self._commit()
                for policy in list(self._trajectories):
                    self._close_trajectories(policy)
            scores, warnings = self._scores()
            results = self._results(scores, warnings)
            if self._folder and self._ledger.is_stored and self._may_write:
                with contextlib.suppress(FleetError, OSError):
                    write_results(
                        self._folder, self._job, self._settings, self._ledger.record, scores, results
                    )
                    self.has_report = True
        self.progress.finish(results)
        return results

    def _check_output(self, output: Destination, policies: Mapping[str, PolicyRecord]) -> None:
        env, episodes = self._job.spec.env, self._settings.episodes_a_task
        require_same_test(self._ledger, output.store, env, policies, self._numbering, episodes)
        require_no_stale_trajectories(self._ledger, output.store, self._names, self._settings.metrics)
        named = {name: list(texts_in(policy.definition)) for name, policy in policies.items()}
        self._code = CodeCheck(output, list(texts_in(env.plain())), named)

    def _update_record(self, policies: Mapping[str, PolicyRecord], output: Destination | None) -> None:
        record, settings = self._ledger.record, self._settings
        record.job = json.loads(self._job.with_spec(evaluate=None).for_workers())
        record.episodes, record.metrics = settings.episodes_a_task, settings.metrics
        record.tasks |= {task.name: task.plain() for task in self._job.spec.env.tasks}
        record.policies |= {name: it for name, it in policies.items() if not self._ledger.scores.get(name)}
        if output and output.manifest and isinstance(output.store, Disk):
            record.manifest = os.path.relpath(output.manifest, output.store.path)

    def _unscored(self, policy: str) -> dict[str | None, list[int]]:
        """A score that lacks one of the metrics is made again."""
        own, metrics = self._ledger.scores[policy], set(self._settings.metrics)
        numbers = range(self._settings.episodes_a_task)
        return {
            task: [n for n in numbers if (task, n) not in own or not metrics <= own[task, n].metrics.keys()]
            for task in self._tasks
        }

    def _scores(self) -> tuple[Scores, list[str]]:
        """With warnings. A policy of an earlier run stays, as long as it has played every episode."""
        scores = {name: self._ledger.wanted(name, self._tasks) for name in self._ledger.record.policies}
        earlier = [name for name in scores if name not in self._names and self._ledger.scores[name]]
        lacking = [name for name in earlier if len(scores[name]) < self.progress.wanted]
        shown = {name: scores[name] for name in (*earlier, *self._names) if name not in lacking}
        judged, warnings = with_failures(shown, self._job.spec.env.success_keys)
        if lacking:
            warnings.append(
                f"the results leave out {listed(lacking)}, of an earlier run, for lack of episodes; "
                "a policy that is named again plays only those"
            )
        return judged, warnings

    def _results(self, scores: Scores, warnings: list[str]) -> Results:
        record = self._ledger.record
        unfinished = {name: None for name, own in scores.items() if len(own) < self.progress.wanted}
        errors = {name: error.headline for name, error in self.errors.items()}
        results = analyse(scores, self._settings.metrics, unfinished | errors)
        results.faults = dict(record.faults)
        results.warnings += [*record.warnings.values(), *self._notes, *warnings]
        if self._settings.require:
            results.requirement = judge(results, scores, self._settings.require)
        return results

    def _results_of(self, policy: str) -> Results:
        return analyse({policy: self._ledger.wanted(policy, self._tasks)})

    def _begin(self, open_sampler: OpenSampler, on_fault: OnFault, policy: str) -> Turn:
        def note_fault(fault: Fault) -> None:
            faults = self._ledger.record.faults
            faults[fault.kind] = faults.get(fault.kind, 0) + 1
            self.keep(fault)
            on_fault(fault)

        settings, numbers = self._settings, self._unscored(policy)
        if self._folder and settings.trajectories:
            episodes = settings.episodes_a_task
            datasets = {
                task: TaskTrajectories(self._folder, self._job, self._description, policy, task, episodes)
                for task in self._tasks
            }
            self._trajectories[policy] = datasets
            numbers = {task: sorted({*own, *datasets[task].missing}) for task, own in numbers.items()}
        limits = [for_task(self._description, task).max_episode_steps or 0 for task in self._tasks]
        sink = ScoreSink(
            settings.metrics,
            bool(self._folder),
            max(_MAX_STEPS, *limits),
            holds_whole_episodes=policy in self._trajectories,
        )
        plan = ScorePlan(numbers, self._numbering, sink, self._faults_allowed(policy))
        sampler, watched = (
            open_sampler(policy, note_fault),
            self._code.watched_for(policy) if self._code else None,
        )
        player = player_of(sampler, self._description, watched, None)
        self._turns[policy] = Turn(policy, sampler, player, player.play(plan, 0))
        self.progress.begin_at(policy, self.progress.wanted - plan.episodes_left, playing=True)
        return self._turns[policy]

    def _faults_allowed(self, policy: str) -> int | None:
        """By default there is no limit: a policy that breaks the simulator is to get its score."""
        limit = self._job.spec.health.max_failed_episodes
        if limit == Health().max_failed_episodes:
            return None
        earlier = sum(bool(score.fault) for score in self._ledger.wanted(policy, self._tasks))
        return max(0, failures_allowed(limit, self.progress.wanted) - earlier)

    def _enter(self, policy: str, scored: Scored) -> None:
        score = scored.score
        if self._code:
            score = score._replace(code=self._code.number_for(policy, scored.inputs, self._description))
        if scored.fault:
            self.keep(scored.fault, always=True)
            if score.is_unplayed:
                self._note_warnings({"reset": f"a reset failed on every try: {scored.fault.headline}"})
        if self._folder and (earlier := self._ledger.scores[policy].get((score.task, score.number))):
            if not earlier.has_outcome_of(score):
                warning = (
                    f"episodes of {policy} went otherwise when they were played again; the later ones count"
                )
                self._note_warnings({f"again {policy}": warning})
            with explained(self._folder, FleetError):
                self._folder.store.delete([video_of(policy, score)])
        self._ledger.add(policy, score, scored.actions)
        self.progress.count(policy)
        if scored.episode is not None:
            trajectories = self._trajectories[policy][score.task]
            trajectories.add(scored.episode)
            if trajectories.is_due:
                self._commit()

    def _close_trajectories(self, policy: str) -> None:
        for task in self._trajectories.pop(policy, {}).values():
            task.close()
            self._note_warnings(task.warnings)

    def _end(self, policy: str, ended: Ended) -> None:
        if turn := self._turns.pop(policy, None):
            for topic, text in turn.sampler._history.warnings_by_topic.items():
                is_own = topic.startswith("policy ")
                self._note_warnings({f"{topic} {policy}": f"{policy}: {text}"} if is_own else {topic: text})
            if since := turn.player.working_since:
                self._ledger.record.policies[policy].seconds += time.monotonic() - since
        if policy in self._trajectories:
            self._commit()
            self._close_trajectories(policy)
        if ended.error:
            self.errors[policy] = self._described(policy, ended.error)
        self.progress.end(
            policy, self._results_of(policy), self.errors[policy].headline if ended.error else None
        )

    def _described(self, policy: str, error: PolicyError) -> PolicyError:
        """As the user is to get it."""
        return error

    def _note_warnings(self, by_topic: Mapping[str, str]) -> None:
        warnings = self._ledger.record.warnings
        for topic, warning in by_topic.items():
            if len(warnings) < _MAX_WARNINGS:
                warnings.setdefault(topic, warning)

    def _commit(self) -> None:
        """Nothing is written before the first score, so a run that never starts leaves the folder free."""
        started = time.monotonic()
        if self._folder and self._code and self._may_write and any(self._ledger.scores.values()):
            self._note_warnings({"code": self._code.warning} if self._code.warning else {})
            self._ledger.commit(self._folder, self._code.save)
            for task in (task for tasks in self._trajectories.values() for task in tasks.values()):
                task.commit()
        # Runners wait meanwhile, which shows with a bucket.
        pause = min(_TIMES_A_COMMIT * (time.monotonic() - started), _LONGEST_PAUSE_SECONDS)
        self._commit_at = time.monotonic() + max(_COMMIT_SECONDS, pause)

    def _film(self, workers: Workers) -> None:
        if not (self._settings.videos and self._folder and self._ledger.is_stored):
            return
        scores, warnings = self._scores()
        picks = pick_episodes(scores, self._results(scores, warnings).ranking, self._settings.videos)
        self.progress.is_filming = True
        if problems := film_picks(picks, self._ledger, self._folder, workers, self._description):
            self._notes.append(f"{len(problems):,} of the videos were left out; for one, {problems[0]}")
