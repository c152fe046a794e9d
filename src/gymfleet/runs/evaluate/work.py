"""The work of an `evaluate`: named policies are scored on the same episodes, and compared."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from gymfleet.errors import FleetError, UsageError
from gymfleet.leasing.workers import Workers
from gymfleet.runs.evaluate.analysis import Scores
from gymfleet.runs.evaluate.checkpoints.scoring import Checkpoints
from gymfleet.runs.evaluate.ledger import VariationRecord
from gymfleet.runs.evaluate.loggers.logbook import HURRIED_SECONDS, LAST_SECONDS, Logbook
from gymfleet.runs.evaluate.matches.work import Tournament
from gymfleet.runs.evaluate.output import write_results
from gymfleet.runs.evaluate.results import Results
from gymfleet.runs.evaluate.rounds import Round, Rounds
from gymfleet.runs.evaluate.scorekeeper import Scorekeeper
from gymfleet.runs.evaluate.status import Standing, evaluation_status
from gymfleet.runs.evaluate.summary import Summariser
from gymfleet.runs.evaluate.terminal import results_table
from gymfleet.runs.evaluate.variations.comparing import pick_varied_episodes
from gymfleet.runs.evaluate.variations.policies import varied, varied_name
from gymfleet.runs.evaluate.variations.trial import require_playable
from gymfleet.runs.evaluate.videos import Pick, film_picks, pick_episodes
from gymfleet.runs.work import Outcome, Progress, Turn, Work
from gymfleet.sampling.score_plan import Scored, ScorePlan
from gymfleet.spec.faults import Fault
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import SCORES_FOLDER
from gymfleet.spec.reports import DriverReport
from gymfleet.spec.status import TimeSpent
from gymfleet.spec.vary import variations_in
from gymfleet.wire.messages import Description


def work_for(job: RolloutJob) -> type[Work[Scored]]:
    if job.spec.evaluate and job.spec.evaluate.seats:
        return Tournament
    return Evaluation


class Evaluation(Work[Scored]):
    """Runners reduce episodes to scores, and the ledger keeps those. All results follow from the ledger."""

    CONTENTS, NO_RESULT = SCORES_FOLDER, Results().model_dump()

    def __post_init__(self) -> None:
        super().__post_init__()
        job = self.job
        assert job.spec.evaluate
        self._settings = job.spec.evaluate
        self.policies_at_once = self._settings.parallel_policies
        self._keeper = Scorekeeper(job, self.folder, self.provenance)
        self._ledger = self._keeper.ledger
        self._summariser = Summariser(self, self._settings, self._ledger)
        self._rounds = Rounds(self._ledger, job.spec.env, self._settings, self._can_play)
        self._logbook = Logbook(job, self.folder, self._ledger, self._stored_results)
        self._round: Round = {}
        self._variations = variations_in(self._settings.vary or {})
        self._notes: list[str] = []
        self._not_filmed: list[str] = []
        self._time: dict[str, TimeSpent] = {}
        self._is_filming = self._has_concluded = False
        # The results of each policy that has finished, and at the end those of all.
        self._finished: dict[str, Results] = {}
        self._final: Results | None = None
        for name in self.progress:
            self.join(name)
        self.checkpoints = (
            Checkpoints(self, self._keeper, self._rounds) if self._settings.has_checkpoints else None
        )
        self.curves = self.results().curves if self.checkpoints else {}
        """The curves as they were last published. Another thread may read them."""

    def join(self, name: str, **fields: Any) -> None:
        """Enter one of `policies` in the ledger, with these fields of its `PolicyRecord`."""
        self._keeper.admit(name, self.policies[name], **fields)
        self._count(self.progress[name])

    def has_episodes_left(self, policy: str) -> bool:
        return self._must_play(policy, self._ledger.numbers_of(policy))

    def wait(self) -> None:
        assert self.checkpoints
        self.checkpoints.wait()

    def begin(self, description: Description) -> None:
        self._description = description
        self._keeper.begin(description)

    def try_out(self, workers: Workers) -> None:
        if self._variations:
            require_playable(self._variations, self.policies, workers, self._description)

    def rounds(self) -> Iterator[Sequence[str]]:
        for chosen in self._choose_rounds():
            self._round = chosen
            for name, progress in self.progress.items():
                if name in chosen or progress.wanted != self._wanted(name):  # it may have stopped early
                    self._count(progress)
                    self._note_if_finished(progress)
            playing = [name for name, numbers in chosen.items() if self._must_play(name, numbers)]
            if playing or not chosen:  # an empty list would end the runners
                yield playing

    def _choose_rounds(self) -> Iterator[Round]:
        yield from self.checkpoints.rounds() if self.checkpoints else self._rounds.of(list(self.policies))
        if self._variations:
            yield from self._vary(self._policies_to_vary())

    def _policies_to_vary(self) -> dict[str, str]:
        """Each policy, with the one whose episodes it is held against. Of checkpoints, only the best."""
        against = {it.name: it.name for it in self._settings.policies if not it.checkpoints}
        for curve in self.results().curves.values():
            if curve.best:  # the episodes that chose it flatter it, so any variation would seem to hurt
                against[curve.best] = curve.replay or curve.best
        return {
            name: it for name, it in against.items() if it in self.progress and not self.progress[it].error
        }

    def _vary(self, against: Mapping[str, str]) -> Iterator[Round]:
        """Yield the rounds of these policies' variations."""
        names = []
        for policy, usual in against.items():
            names.append(usual)
            for variation in self._variations:
                names.append(name := varied_name(policy, variation))
                if name in self.policies:
                    raise UsageError(f"{name} is the name of a policy and of a variation; rename the policy")
                self.add_policy(name, varied(self.policies[usual], variation), usual)
                record = VariationRecord(policy=policy, against=usual, **variation._asdict())
                self.join(name, variation=record, numbers=self._ledger.record.policies[usual].numbers)
        if names:
            yield from self._rounds.of(names)

    def plan_for(self, policy: str) -> ScorePlan:
        numbers, progress = self._round[policy], self.progress[policy]
        plan = self._keeper.plan(policy, numbers)
        # Episodes that are played again for their trajectories count again.
        progress.done -= plan.episodes_left - self._lacks(policy, numbers)
        return plan

    def enter(self, turn: Turn, delivery: Scored) -> None:
        self._keeper.enter(turn, delivery)
        turn.progress.done += 1

    def count_fault(self, fault: Fault) -> None:
        faults = self._ledger.record.faults
        faults[fault.kind] = faults.get(fault.kind, 0) + 1

    def tend(self, turn: Turn) -> None:
        self._keeper.commit_if_due()
        self._logbook.tend()
        if self.checkpoints:
            self.checkpoints.tend()

    def end(self, progress: Progress, turn: Turn | None) -> None:
        if turn and (time_spent := turn.player.time_spent):
            self._time[progress.policy] = time_spent
        self._note_if_finished(progress)
        self._keeper.end(progress.policy, turn)
        self._logbook.note_turn()
        if self.checkpoints:
            self.checkpoints.publish_if_due()

    def after_round(self, workers: Workers, free_simulators: Callable[[], None]) -> None:
        if self._round and (picks := self._logbook.picks()):
            free_simulators()
            self._film(picks, workers)
            self._logbook.show(self._stored_results())

    def conclude(self, workers: Workers) -> None:
        self._keeper.commit()
        if self._settings.videos and self.folder and self._ledger.is_stored:
            scores, results = self._summariser.results()
            picks = pick_episodes(scores, results.of_contenders().ranking, self._settings.videos)
            picks += pick_varied_episodes(self._summariser.varied_scores, results, self._settings.videos)
            self._is_filming = True
            self._film(picks, workers)
        self._has_concluded = True

    def results(self) -> Results:
        """The results of what has been scored so far."""
        return self._summarise()[1]

    def publish(self) -> tuple[Results, bool]:
        """Write the results as they are now. Returns them, and whether the folder has a report."""
        # The ledger has all that the other files say, so a full disk is no new failure.
        with contextlib.suppress(FleetError):
            self._keeper.commit()
        scores, results = self._summarise()
        has_report = False
        if self.folder and self._ledger.is_stored and self._keeper.may_write:
            with contextlib.suppress(FleetError, OSError):
                record, further = self._ledger.record, self._summariser.further_scores(results)
                write_results(self.folder, self.job, self._settings, record, scores, results, further)
                has_report = True
        self.curves = results.curves
        if self._keeper.may_write:
            self._logbook.show(results)
        return results, has_report

    def finish(self) -> Outcome:
        if self._settings.log and self._keeper.may_write:
            self._logbook.show(self._stored_results())
        self._notes += self._logbook.close(LAST_SECONDS if self._has_concluded else HURRIED_SECONDS)
        results, has_report = self.publish()
        self._final = results
        complete = [name for name, policy in results.policies.items() if policy.complete]
        self._finished |= dict.fromkeys(complete, results)
        table = results_table(results) if any(policy.episodes for policy in results.policies.values()) else ""
        broken = (self.checkpoints and self.checkpoints.why_broken(results)) or self._summariser.why_broken(
            results
        )
        is_unmet = bool(results.why_unmet and not broken)
        return Outcome(results.model_dump(), table, has_report, broken or results.why_unmet, is_unmet)

    def status(self) -> DriverReport:
        families: list[list[Progress]] = [[] for _ in self._settings.policies]
        for name, progress in self.progress.items():
            families[self.policies[name].options.position or 0].append(progress)
        now = Standing(
            self._settings,
            families,
            self._finished,
            self.curves,
            self._final,
            self.is_waiting,
            self._is_filming,
        )
        return DriverReport(evaluation=evaluation_status(now))

    def _film(self, picks: Sequence[Pick], workers: Workers) -> None:
        assert self.folder
        self._not_filmed += film_picks(picks, self._ledger, self.folder, workers, self._description)

    def _stored_results(self) -> Results:
        """Loggers show no figure whose scores a kill could still take away."""
        with contextlib.suppress(FleetError):
            self._keeper.commit()
        return self.results()

    def _summarise(self) -> tuple[Scores, Results]:
        scores, results = self._summariser.results()
        records = self._ledger.record.policies
        results.time = {name: spent for name, spent in self._time.items() if not records[name].variation}
        if problems := self._not_filmed:
            results.warnings.append(f"{len(problems):,} of the videos were left out; for one, {problems[0]}")
        results.warnings += self._notes
        if self.checkpoints:
            self.checkpoints.add_to(results)
        return scores, results

    def _lacks(self, policy: str, numbers: range) -> int:
        return sum(map(len, self._keeper.unscored(policy, numbers).values()))

    def _must_play(self, policy: str, numbers: range) -> bool:
        """Whether the policy needs a turn. One with all its scores may still lack trajectories."""
        has_work = self._keeper.keeps_trajectories(policy) or self._lacks(policy, numbers)
        return bool(has_work) and self._can_play(policy)

    def _can_play(self, policy: str) -> bool:
        return policy in self.progress and not self.progress[policy].error

    def _wanted(self, policy: str) -> int:
        return len(self.job.spec.env.task_keys) * len(self._ledger.numbers_of(policy))

    def _count(self, progress: Progress) -> None:
        numbers = self._ledger.numbers_of(progress.policy)
        progress.wanted = self._wanted(progress.policy)
        progress.done = progress.wanted - self._lacks(progress.policy, numbers)

    def _note_if_finished(self, progress: Progress) -> None:
        if progress.done == progress.wanted:
            self._finished[progress.policy] = self._summariser.results_of(progress.policy)
        else:
            self._finished.pop(progress.policy, None)
