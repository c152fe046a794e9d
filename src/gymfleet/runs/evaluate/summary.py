"""Turns the ledger of a running evaluation into its results."""

import functools
from dataclasses import dataclass
from typing import Any

from gymfleet.runs.evaluate.analysis import Scores, analyse, groups_of, with_failures
from gymfleet.runs.evaluate.checkpoints.curves import analyse_curves, why_no_replay
from gymfleet.runs.evaluate.checkpoints.gate import judge_best
from gymfleet.runs.evaluate.ledger import Ledger
from gymfleet.runs.evaluate.protocol import add_looks, chunks_of, each_of, protocol_of
from gymfleet.runs.evaluate.results import Curve, Requirement, Results
from gymfleet.runs.evaluate.variations import showing
from gymfleet.runs.evaluate.variations.comparing import compare_variations, varied_scores
from gymfleet.runs.work import Work
from gymfleet.spec.evaluate import Evaluate, Require
from gymfleet.spec.figures import listed


@dataclass(frozen=True)
class Summariser:
    """Reads the ledger as it is at each call."""

    work: Work[Any]
    settings: Evaluate
    ledger: Ledger

    @property
    def errors(self) -> dict[str, str]:
        """The headline of the error of each policy that has failed in the job as written."""
        return {name: error for name, error in self._all_errors.items() if not self._is_varied(name)}

    @property
    def varied_scores(self) -> Scores:
        return varied_scores(self.ledger, self.work.job.spec.env, self.work.progress)

    def further_scores(self, results: Results) -> Scores:
        """The scores that are no part of the headline: on new episodes, and under variations."""
        tasks = self.work.job.spec.env.task_keys
        replays = {
            it.replay: self.ledger.wanted(it.replay, tasks) for it in results.curves.values() if it.replay
        }
        return {**replays, **self.varied_scores}

    def results(self) -> tuple[Scores, Results]:
        """The scores that count, and their results. An earlier run's policy stays if it has every episode."""
        ledger, record, env = self.ledger, self.ledger.record, self.work.job.spec.env
        tasks, own = env.task_keys, [name for name in self.work.progress if not self._is_varied(name)]
        scored = (name for name in record.policies if ledger.scores[name] and not self._is_varied(name))
        earlier = [name for name in scored if name not in own]
        lacking = [name for name in earlier if not ledger.is_complete(name, tasks)]
        shown = {name: ledger.wanted(name, tasks) for name in (*earlier, *own) if name not in lacking}
        every, warnings = with_failures(shown, env.success_keys)
        if lacking:
            warnings.append(
                f"the results leave out {listed(lacking)}, of an earlier run, for lack of episodes; "
                "a policy that is named again plays only those"
            )
        unfinished = {name: None for name in every if not ledger.is_complete(name, tasks)}
        metrics, groups = self.settings.metric_names, groups_of(env.tasks)
        analysed = functools.partial(
            analyse, metrics=metrics, unfinished=unfinished | self.errors, groups=groups, looks=ledger.looks
        )
        scores, results = analyse_curves(every, record.policies, analysed, why_no_replay(self.work.job))
        finished = (scores[name] for name in results.ranking)
        results.protocol = protocol_of(self.work.job, finished, record.versions, each_of(record.renderers))
        results.protocol.chunks = chunks_of(
            {name: record.policies[name] for name in results.of_contenders().ranking}
        )
        results.faults = dict(record.faults)
        results.variations = compare_variations(ledger, env, self.varied_scores, self._all_errors)
        add_looks(results)
        results.what_hurts = showing.what_hurts(results)
        results.warnings += [*record.warnings.values(), *warnings, *showing.warnings_of(results)]
        if self.settings.require:
            results.requirement = self._judge(results, every, self.settings.require)
        return scores, results

    def results_of(self, policy: str) -> Results:
        """The results of one policy alone."""
        scores = self.ledger.wanted(policy, self.work.job.spec.env.task_keys)
        return analyse({policy: scores}, looks=self.ledger.looks)

    def why_broken(self, results: Results) -> str | None:
        """Why the run has failed, whatever `require` says."""
        # A checkpoint that fails costs only itself.
        is_optional = {name for name, it in self.ledger.record.policies.items() if it.checkpoint}
        if errors := {name: error for name, error in self.errors.items() if name not in is_optional}:
            name, *others = errors
            too = f"; {listed(others)} failed too" if others else ""
            return f"the policy {name} failed: {errors[name]}{too}"
        if all(policy.faulted == policy.episodes for policy in results.policies.values()):
            return "the simulator faulted on every try in every episode, so there is no result"
        return None

    @property
    def _all_errors(self) -> dict[str, str]:
        return {name: it.error.headline for name, it in self.work.progress.items() if it.error}

    def _is_varied(self, name: str) -> bool:
        return bool(self.ledger.record.policies[name].variation)

    def _judge(self, results: Results, scores: Scores, require: Require) -> Requirement:
        """A gate is about the policy and the env as they are now. A baseline may be an earlier policy."""
        name = require.policy or self.settings.names[0]
        for entry in self.settings.policies:
            if entry.checkpoints:
                results.curves.setdefault(entry.name, Curve())
        for policy, own in (name, name), (require.not_worse_than, None):
            curve = results.curves.get(policy or "")
            judged = (curve.best, curve.replay) if curve else (policy,)
            numbers = [score.code for it in judged for score in scores.get(it or "", ())]
            if self.work.provenance and (changed := self.work.provenance.outdated(own, numbers)):
                stale = f"{policy} has scores from before {listed(changed)} changed; use a new folder"
                return Requirement(met=False, message=stale)
        return judge_best(results, scores, require.model_copy(update={"policy": name}))
