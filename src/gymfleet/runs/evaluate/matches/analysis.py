"""Turns games into matches, ratings and a verdict."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from gymfleet.runs.evaluate import differences
from gymfleet.runs.evaluate.correction import LookedAt, correct
from gymfleet.runs.evaluate.matches.games import Game, Leg, Pair
from gymfleet.runs.evaluate.matches.ratings import Shares, rate
from gymfleet.runs.evaluate.matches.results import Games, Match, MatchResults, Rating
from gymfleet.runs.evaluate.statistics import ALPHA, Sample
from gymfleet.runs.evaluate.wording import joined, p_in_words

# Games of a few moves often agree in length and outcome, so it takes this many to suspect copies.
_LEAST_COPIES = 6


def analyse_matches(
    legs: Mapping[Pair, Sequence[Leg]], seats: Sequence[str], alphas: Mapping[Pair, float] = {}
) -> MatchResults:
    """The results of the finished pairs. `alphas` is lower for one that had a result with fewer seeds."""
    whole = {pair: kept for pair, own in legs.items() if (kept := [it for it in own if not it.has_faulted])}
    alphas = {pair: alphas.get(pair, ALPHA) for pair in whole}
    ratings = _ratings(whole, min(alphas.values(), default=ALPHA))
    results = MatchResults(matches=_matches(whole, seats, alphas), ratings=ratings)
    for match in results.matches:
        match.faulted = len(legs[match.a, match.b]) - len(whole[match.a, match.b])
    results.verdict = _verdict(results)
    results.warnings = list(_warnings(legs, whole))
    return results


def tally(policy: str, games: Iterable[Game]) -> Games:
    """How those of the games ended that the policy has played."""
    points = Counter(game.points_of(policy) for game in games if policy in game.players)
    return Games(wins=points[1], draws=points[0.5], losses=points[0])


def _matches(
    legs: Mapping[Pair, Sequence[Leg]], seats: Sequence[str], alphas: Mapping[Pair, float]
) -> list[Match]:
    tests = [LookedAt(_test(own), len(own), alphas[pair]) for pair, own in legs.items()]
    matches = []
    for (a, b), looked_at, (p_adjusted, leads) in zip(legs, tests, correct(tests), strict=True):
        own, test = legs[a, b], looked_at.difference
        match = Match(
            **dict(tally(a, itertools.chain(*own))),
            a=a,
            b=b,
            by_seat={seat: tally(a, (leg[side] for leg in own)) for side, seat in enumerate(seats)},
            score=(1 + test.value) / 2,
            score_ci95=leads and [(1 + lead) / 2 for lead in leads],
            p_value=looked_at.p_value,
            p_adjusted=p_adjusted,
            test=test.test,
            better=None if p_adjusted >= ALPHA else a if test.value > 0 else b,
        )
        match.verdict = _in_words(match)
        matches.append(match)
    return matches


def _test(legs: Sequence[Leg]) -> differences.Difference:
    """A seed's two games are one observation, so a seed or a seat that decides the game favours nobody."""
    scores, shares = [leg.home.score for leg in legs], np.array([leg.share for leg in legs])
    return differences.paired(Sample.of(scores, list(shares)), Sample.of(scores, list(1 - shares)), True)


def _ratings(legs: Mapping[Pair, Sequence[Leg]], alpha: float) -> dict[str, Rating]:
    """Rate the policies that have all met each other. Those with the fewest opponents are left out first."""
    opponents = Counter(itertools.chain(*legs))
    if len(legs) < len(opponents) * (len(opponents) - 1) // 2:
        fewest = min(reversed(opponents), key=opponents.__getitem__)
        return _ratings({pair: own for pair, own in legs.items() if fewest not in pair}, alpha)
    if not legs:
        return {}
    names, played = list(opponents), list(itertools.chain(*legs.values()))
    episodes = {leg.home.score.key: leg.home.score for leg in played}
    units = Sample.of(list(episodes.values()), [0] * len(episodes)).units
    unit_of = dict(zip(episodes, units, strict=True))
    shares = Shares(
        np.array([names.index(leg.home.players[0]) for leg in played]),
        np.array([names.index(leg.home.players[1]) for leg in played]),
        np.array([leg.share for leg in played]),
        np.array([unit_of[leg.home.score.key] for leg in played]),
    )
    rated = sorted(zip(names, *rate(len(names), shares, alpha), strict=True), key=lambda it: -round(it[1], 3))
    return {
        name: Rating(**dict(tally(name, itertools.chain(*played))), rating=it, ci95=[it - half, it + half])
        for name, it, half in rated
    }


def _in_words(match: Match) -> str:
    ahead, behind, wins, losses = match.a, match.b, match.wins, match.losses
    if wins < losses:
        ahead, behind, wins, losses = behind, ahead, losses, wins
    record = f"won {wins:,}, drew {match.draws:,} and lost {losses:,} ({p_in_words(match.p_adjusted)})"
    if match.better:
        return f"{ahead} beats {behind}: it {record}."
    return f"{match.games:,} games cannot tell {match.a} from {match.b}: {ahead} {record}."


def _verdict(results: MatchResults) -> str:
    if len(results.ratings) < 3:
        return " ".join(match.verdict for match in results.matches)
    leader, *others = results.ratings
    beaten = {name for it in results.matches if it.better == leader for name in (it.a, it.b)}
    if close := [other for other in others if other not in beaten]:
        return f"{leader} has the highest rating, but was not shown to beat {joined(close)}."
    return f"{leader} beats each of the other {len(others)} policies."


def _warnings(legs: Mapping[Pair, Sequence[Leg]], whole: Mapping[Pair, Sequence[Leg]]) -> Iterator[str]:
    if faulted := sum(leg.has_faulted for own in legs.values() for leg in own):
        yield (
            f"the results leave out {faulted:,} of the pairs of games, since the simulator faulted on every "
            "try in one of the two; episodes.csv says which"
        )
    if alike := [f"{a} and {b}" for (a, b), own in whole.items() if _are_copies(own)]:
        yield (
            f"every seed began and ended alike between {alike[0]}"
            + (f", and in {len(alike) - 1:,} more of the matches" if alike[1:] else "")
            + "; if the games are copies of two, they show no more than two do. Let a policy draw from "
            "context.rng, or vary the start by seed"
        )


def _are_copies(legs: Sequence[Leg]) -> bool:
    outcomes = {tuple((game.score.start, game.score.length, game.returns) for game in leg) for leg in legs}
    return len(legs) >= _LEAST_COPIES and len(outcomes) == 1
