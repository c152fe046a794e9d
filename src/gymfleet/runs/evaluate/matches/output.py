"""Picks the games to film, and writes the files that follow from the games."""

import csv
import io
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence

from gymfleet.runs.datasets.episodes_csv import TABLE_FILE, as_text
from gymfleet.runs.evaluate.matches import terminal
from gymfleet.runs.evaluate.matches.games import Game, Leg
from gymfleet.runs.evaluate.matches.results import MatchResults
from gymfleet.runs.evaluate.paths import video_of
from gymfleet.runs.folder import Folder
from gymfleet.runs.pages import charts
from gymfleet.runs.pages.page import Clips, latest_faults, render
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.names import REPORT_FILE, SUMMARY_FILE

_COLUMNS = "policy episode task seed length first second first_return second_return winner retries fault"


def pick_legs(matches: Iterable[Sequence[Leg]], each_task: int) -> Iterator[Leg]:
    """Yield each match's legs to film. The best of one policy and the best of the other take turns."""
    for legs in matches:
        whole = (leg for leg in legs if not leg.has_faulted)
        for _, own in itertools.groupby(whole, key=lambda leg: leg.home.score.task):
            ordered = sorted(own, key=lambda leg: leg.share)
            for number in range(min(each_task, len(ordered))):
                yield ordered.pop(0 if number % 2 else -1)


def write_matches(
    folder: Folder,
    job: RolloutJob,
    results: MatchResults,
    games: Iterable[Game],
    picks: Iterable[Leg],
) -> None:
    """Write the summary, the table and the report, and count the videos into `results`."""
    clips, filmed = Clips(folder.store), []
    for leg in picks:
        names = [video_of(game.seating, game.score) for game in leg]
        if plays := [(game, clips.of(it)) for game, it in zip(leg, names, strict=True) if it in clips.sizes]:
            filmed.append(plays)
    results.videos = sum(map(len, filmed))
    folder.write(SUMMARY_FILE, json.dumps(results.model_dump()))
    folder.write(TABLE_FILE, _games_csv(games, job.spec.env.task_keys))
    estimates = {"": [(it.rating, it.ci95) for it in results.ratings.values()]}
    across = "Rating, with its 95% interval"
    page = render(
        "evaluate/matches/report.html",
        title=job.metadata.name,
        job=job,
        results=results,
        ratings=terminal.rating_rows(results),
        chart=results.ratings and charts.intervals(list(results.ratings), estimates, across, False).svg,
        matches=terminal.match_rows(results),
        by_seat=terminal.seat_rows(results),
        picks=filmed,
        faults=list(latest_faults(folder.store)),
        settings=json.loads(job.with_spec(evaluate=None).for_workers())["spec"],
    )
    folder.write(REPORT_FILE, page)


def _games_csv(games: Iterable[Game], tasks: Sequence[str | None]) -> str:
    games = list(games)
    has_code = any(game.score.code for game in games)
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(_COLUMNS.split() + ["code"] * has_code)
    for game in games:
        score = game.score
        which = [as_text(game.seating), score.index_among(tasks), as_text(score.task or ""), score.seed]
        outcome = [score.length, *map(as_text, game.players), *game.returns, as_text(game.winner or "")]
        table.writerow([*which, *outcome, score.retries, score.fault, *[score.code] * has_code])
    return text.getvalue()
