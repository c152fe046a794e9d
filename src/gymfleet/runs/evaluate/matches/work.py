"""The work of an `evaluate` with `seats`: each pair of policies plays the same seeds in both seatings."""

import contextlib
from collections.abc import Iterator, Sequence

from gymfleet.episodes.score import finite
from gymfleet.errors import FleetError
from gymfleet.leasing.agents import seated
from gymfleet.leasing.tasks import for_task
from gymfleet.leasing.workers import Workers
from gymfleet.runs.evaluate.matches.analysis import analyse_matches
from gymfleet.runs.evaluate.matches.games import Game, Leg, Pair, legs_by_pair
from gymfleet.runs.evaluate.matches.output import pick_legs, write_matches
from gymfleet.runs.evaluate.matches.results import MatchResults
from gymfleet.runs.evaluate.matches.status import matches_status
from gymfleet.runs.evaluate.matches.terminal import matches_table
from gymfleet.runs.evaluate.results import PolicyResult
from gymfleet.runs.evaluate.scorekeeper import Scorekeeper
from gymfleet.runs.evaluate.videos import EXAMPLE, Pick, film_picks
from gymfleet.runs.work import Outcome, Progress, Turn, Work
from gymfleet.sampling.score_plan import Scored, ScorePlan
from gymfleet.spec.faults import Fault
from gymfleet.spec.figures import listed
from gymfleet.spec.names import SCORES_FOLDER
from gymfleet.spec.reports import DriverReport
from gymfleet.wire.messages import Description


class Tournament(Work[Scored]):
    """The Run's policies are the seatings, such as "a vs b", and the ledger keeps their scores as any."""

    CONTENTS, NO_RESULT = SCORES_FOLDER, MatchResults().model_dump()

    def __post_init__(self) -> None:
        super().__post_init__()
        assert self.job.spec.evaluate
        self._settings = self.job.spec.evaluate
        self._seatings, self._tasks = self._settings.seatings, self.job.spec.env.task_keys
        self._keeper = Scorekeeper(self.job, self.folder, self.provenance)
        self._ledger = self._keeper.ledger
        self._notes: list[str] = []
        self._is_filming = False
        self._final: MatchResults | None = None
        for name, progress in self.progress.items():
            self._keeper.admit(name, self.policies[name])
            progress.done = len(self._ledger.wanted(name, self._tasks))
            progress.wanted = len(self._tasks) * self._settings.episodes_a_task

    def begin(self, description: Description) -> None:
        tasks = [for_task(description, task) for task in self._tasks]
        self._ledger.record.seats = seated(self._settings.seats or (), tasks)
        self._description = description
        self._keeper.begin(description)

    def rounds(self) -> Iterator[Sequence[str]]:
        yield [name for name, progress in self.progress.items() if progress.done < progress.wanted]

    def plan_for(self, policy: str) -> ScorePlan:
        return self._keeper.plan(policy, self._ledger.numbers_of(policy))

    def enter(self, turn: Turn, delivery: Scored) -> None:
        self._keeper.enter(turn, delivery)
        turn.progress.done += 1

    def count_fault(self, fault: Fault) -> None:
        faults = self._ledger.record.faults
        faults[fault.kind] = faults.get(fault.kind, 0) + 1

    def tend(self, turn: Turn) -> None:
        self._keeper.commit_if_due()

    def end(self, progress: Progress, turn: Turn | None) -> None:
        self._keeper.end(progress.policy, turn)

    def conclude(self, workers: Workers) -> None:
        self._keeper.commit()
        if not (self._settings.videos and self.folder and self._ledger.is_stored):
            return
        legs = pick_legs(self._legs(self._games()).values(), self._settings.videos)
        picks = [Pick(EXAMPLE, tuple((game.seating, game.score) for game in leg)) for leg in legs]
        self._is_filming = True
        if problems := film_picks(picks, self._ledger, self.folder, workers, self._description):
            self._notes.append(f"{len(problems):,} of the videos were left out; for one, {problems[0]}")

    def finish(self) -> Outcome:
        # The ledger has all that the other files say, so a full disk is no new failure.
        with contextlib.suppress(FleetError):
            self._keeper.commit()
        by_seating = self._games()
        legs, games = self._legs(by_seating), [game for own in by_seating.values() for game in own]
        self._final = results = self._results(legs, games)
        has_report = False
        if self.folder and self._ledger.is_stored and self._keeper.may_write:
            picks = pick_legs(legs.values(), self._settings.videos)
            with contextlib.suppress(FleetError, OSError):
                write_matches(self.folder, self.job, results, games, picks)
                has_report = True
        table = matches_table(results) if games else ""
        return Outcome(results.model_dump(), table, has_report, self._why_broken(results))

    def status(self) -> DriverReport:
        by_policy = {name: self._progress_of(name) for name in self._settings.names}
        return DriverReport(evaluation=matches_status(by_policy, self._final, self._is_filming))

    def _progress_of(self, policy: str) -> list[Progress]:
        return [self.progress[name] for name, players in self._seatings.items() if policy in players]

    def _games(self) -> dict[str, list[Game]]:
        teams = self._ledger.record.seats.values()
        return {
            name: [Game.of(name, players, it, teams) for it in self._ledger.wanted(name, self._tasks)]
            for name, players in self._seatings.items()
        }

    def _legs(self, games: dict[str, list[Game]]) -> dict[Pair, list[Leg]]:
        finished = {
            self._seatings[it]: own for it, own in games.items() if len(own) == self.progress[it].wanted
        }
        return legs_by_pair(self._settings.names, finished)

    def _results(self, legs: dict[Pair, list[Leg]], games: Sequence[Game]) -> MatchResults:
        record = self._ledger.record
        alphas = {players: record.policies[name].alpha for name, players in self._seatings.items()}
        results = analyse_matches(legs, self._settings.seats or (), alphas)
        results.policies = {name: self._result_of(name, games) for name in self._settings.names}
        results.faults = dict(record.faults)
        results.warnings += [*record.warnings.values(), *self._notes]
        if unfinished := [name for name, it in self.progress.items() if it.done < it.wanted]:
            results.verdict = f"{results.verdict} {listed(unfinished)} did not finish.".strip()
        return results

    def _result_of(self, policy: str, games: Sequence[Game]) -> PolicyResult:
        own, seatings = [game for game in games if policy in game.players], self._progress_of(policy)
        returns = [game.returns[game.players.index(policy)] for game in own if not game.score.fault]
        errors = [it.error.headline for it in seatings if it.error]
        return PolicyResult(
            episodes=len(own),
            faulted=len(own) - len(returns),
            mean_return=finite(sum(returns) / len(returns)) if returns else None,
            retries=sum(game.score.retries for game in own),
            complete=all(it.done == it.wanted for it in seatings),
            # A policy that has played anybody without an error is not to blame.
            error=errors[0] if len(errors) == len(seatings) else None,
        )

    def _why_broken(self, results: MatchResults) -> str | None:
        if errors := [it for it in self.progress.values() if it.error]:
            first, *others = errors
            assert first.error
            too = f"; {listed([it.policy for it in others])} failed too" if others else ""
            return f"{first.policy} failed: {first.error.headline}{too}"
        if not results.matches:
            return "the simulator faulted on every try in a game of each seed, so there is no result"
        return None
