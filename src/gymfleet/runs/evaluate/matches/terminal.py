"""Matches and ratings as tables, for the terminal and the report."""

from gymfleet.runs.evaluate.matches.results import Games, MatchResults, Rating
from gymfleet.runs.evaluate.wording import p_in_words
from gymfleet.runs.terminal import columns, counts
from gymfleet.spec.figures import percent, span

_SHORT_NAME = 20
Table = list[list[str]]
"""The first row has the headings."""


def match_rows(results: MatchResults) -> Table:
    """A row for each pair, as its first policy sees it."""
    rows = [["Policy", "Against", "Wins", "Draws", "Losses", "Score (95%)", "Test"]]
    for it in results.matches:
        interval = f" ({span(it.score_ci95, of_rate=True)})" if it.score_ci95 else ""
        rows.append([it.a, it.b, *_counts(it), percent(it.score) + interval, p_in_words(it.p_adjusted)])
    return rows


def seat_rows(results: MatchResults) -> Table:
    """Two rows for each pair, which show what a seat is worth."""
    rows = [["Policy", "Against", "As", "Wins", "Draws", "Losses"]]
    for it in results.matches:
        rows += ([it.a, it.b, seat, *_counts(games)] for seat, games in it.by_seat.items())
    return rows


def rating_rows(results: MatchResults) -> Table:
    """A row for each rated policy, the highest first."""
    rows = [["Policy", "Rating (95%)", "Wins", "Draws", "Losses"]]
    return rows + [[name, rating_in_words(it), *_counts(it)] for name, it in results.ratings.items()]


def rating_in_words(it: Rating) -> str:
    """Such as "+120 (+80 to +160)"."""
    low, high = it.ci95
    return f"{it.rating:+z.0f} ({low:+z.0f} to {high:+z.0f})"


def table_lines(results: MatchResults) -> list[str]:
    """The ratings and the matches, each with an empty line after it."""
    lines = []
    for headings, *rows in rating_rows(results), match_rows(results):
        if rows:
            lines += [*columns([[heading.upper() for heading in headings], *rows]), ""]
    return lines


def matches_table(results: MatchResults) -> str:
    """The lines with which the evaluation ends. The verdict comes last, where the eye is."""
    lines = table_lines(results)
    if results.faults:
        lines.append(f"Simulator faults: {counts(results.faults)}")
    lines += (f"Warning: {warning}" for warning in results.warnings)
    return "\n".join([*lines, results.verdict])


def headline(results: MatchResults) -> str:
    """The two highest ratings, for `kubectl get`. Between them is `>` if the first beats the second."""
    top = list(results.ratings)[:2]
    match = results.match_of(*top) if top else None
    sign = "~" if not (match and match.better) else ">" if match.better == top[0] else "<"
    return f" {sign} ".join(f"{name[:_SHORT_NAME]} {results.ratings[name].rating:+z.0f}" for name in top)


def _counts(games: Games) -> list[str]:
    return [f"{count:,}" for count in (games.wins, games.draws, games.losses)]
