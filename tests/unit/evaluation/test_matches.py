"""The statistics of an evaluation with `seats`."""

import itertools
import math
import re

import numpy as np
import pytest
from scipy import special, stats

from gymfleet.episodes.score import Score
from gymfleet.runs.evaluate.matches.analysis import analyse_matches
from gymfleet.runs.evaluate.matches.games import Game, Leg
from gymfleet.runs.evaluate.matches.output import pick_legs
from gymfleet.runs.evaluate.matches.ratings import Shares, rate
from gymfleet.runs.evaluate.matches.terminal import headline, matches_table
from gymfleet.spec.evaluate import Evaluate

SEATS = ["white", "black"]
# How a game ends for the pair's first policy: a win, a draw, a loss, or a fault.
RETURNS = {"W": 1, "D": 0, "L": -1, "F": 0}


def legs(pair, outcomes, length=None):
    """Each of `outcomes` has two letters, for the first policy's game in each seat."""

    def game(number, players, letter):
        score = Score(None, number, number, length or number + 1, fault="crash" if letter == "F" else None)
        own = RETURNS[letter] * (1 if players == pair else -1)
        return Game(" vs ".join(players), players, score, (own, -own))

    return [Leg(game(n, pair, home), game(n, pair[::-1], away)) for n, (home, away) in enumerate(outcomes)]


def results_of(**outcomes):
    return analyse_matches({tuple(pair): legs(tuple(pair), own) for pair, own in outcomes.items()}, SEATS)


def test_a_seed_that_the_seat_decides_is_no_evidence():
    results = results_of(ab=["WL"] * 90 + ["WW"] * 9 + ["LL"])
    [match] = results.matches
    assert (match.wins, match.draws, match.losses, match.score) == (108, 0, 92, pytest.approx(0.54))
    assert [(it.wins, it.losses) for it in match.by_seat.values()] == [(99, 1), (9, 91)]
    assert match.p_value == pytest.approx(stats.binomtest(9, 10).pvalue)
    assert stats.binomtest(108, 200).pvalue > 0.05
    assert 0.5 < match.score_ci95[0] < 0.54 < match.score_ci95[1]
    assert results.verdict == "a beats b: it won 108, drew 0 and lost 92 (p = 0.021)."


def test_the_two_games_of_a_seed_are_one_observation():
    [match] = results_of(ab=["LL"] * 4).matches
    assert (match.p_value, match.better) == (pytest.approx(2 / 2**4), None)
    assert match.verdict.startswith("8 games cannot tell a from b: b won 8, drew 0 and lost 0")


def test_matches_are_corrected_for_their_number():
    results = results_of(ab=["WW"] * 6, ac=["WD", "DL"] * 3, bc=["DD"] * 6)
    first = results.matches[0]
    assert (first.p_value, first.p_adjusted, first.better) == (
        pytest.approx(1 / 32),
        pytest.approx(3 / 32),
        None,
    )
    assert results.verdict == "a has the highest rating, but was not shown to beat c and b."


def test_a_first_look_leaves_some_of_the_five_percent_for_added_games():
    [match] = results_of(ab=["WW"] * 23 + ["LL"] * 11 + ["WD"] * 3).matches
    assert 0.048 < match.p_value < 0.05 < match.p_adjusted
    assert match.better is None
    assert match.score_ci95[0] < 0.5


def test_ratings_stay_finite_and_uncertain_when_one_policy_wins_everything():
    results = results_of(ab=["LL"] * 30, ac=["LL"] * 30, bc=["WW"] * 30)
    assert list(results.ratings) == ["b", "c", "a"]
    assert all(math.isfinite(it.ci95[1]) and it.ci95[0] + 50 < it.rating for it in results.ratings.values())
    assert sum(it.rating for it in results.ratings.values()) == pytest.approx(0, abs=1e-6)
    assert results.verdict == "b beats each of the other 2 policies."
    assert re.fullmatch(r"b \+\d+ > c \+0", headline(results))
    assert matches_table(results).splitlines()[1].split()[-3:] == ["120", "0", "0"]


def test_a_lead_of_400_is_ten_points_to_one():
    ratings = results_of(ab=(["WW"] * 10 + ["LL"]) * 200).ratings
    assert ratings["a"].rating - ratings["b"].rating == pytest.approx(400, abs=2)


@pytest.mark.parametrize("strengths", [[-0.3, 0.3], [-1.5, -0.5, 0.5, 1.5]])
def test_intervals_hold_the_true_ratings_when_a_seed_has_luck_for_all_its_games(strengths):
    rng, seeds, covered = np.random.default_rng(0), 40, []
    first, second = np.repeat(list(itertools.combinations(range(len(strengths)), 2)), seeds, axis=0).T
    unit, true = np.arange(len(first)) % seeds, np.array(strengths)
    for _ in range(200):
        wins = rng.random(seeds)[unit] < special.expit(true[first] - true[second])
        ratings, halves = rate(len(true), Shares(first, second, wins.astype(float), unit))
        covered.append(abs(ratings - true * 400 / math.log(10)) < halves)
    assert 0.92 < np.mean(covered) < 0.99


def test_only_policies_that_have_all_met_are_rated():
    results = results_of(ab=["WW"] * 8, ac=["WW"] * 8, cd=["WW"] * 8, bc=["DD"] * 8)
    assert (set(results.ratings), len(results.matches)) == ({"a", "b", "c"}, 4)


def test_a_fault_takes_both_games_of_its_seed_out():
    results = results_of(ab=["WF", "FW", "LD"])
    [match] = results.matches
    assert (match.wins, match.draws, match.losses, match.faulted) == (0, 1, 1, 2)
    assert "leave out 2 of the pairs" in results.warnings[0]
    assert results_of(ab=["FF"]).matches == []


def test_games_that_repeat_on_every_seed_get_a_warning():
    [warning] = analyse_matches({("a", "b"): legs(("a", "b"), ["WW"] * 20, length=7)}, SEATS).warnings
    assert "alike between a and b" in warning
    assert results_of(ab=["WW"] * 20).warnings == []


@pytest.mark.parametrize("names", [("a", "a vs a"), ("a", "b", "a vs b"), ("a vs", "vs b", "a", "b")])
def test_names_that_could_be_taken_for_seatings_are_refused(names):
    policies = [{"name": name} for name in names]
    with pytest.raises(ValueError, match='take the word "vs" out'):
        Evaluate(episodes=1, seats=["x", "o"], policies=policies)


def test_a_larger_team_has_no_advantage():
    score = Score(None, 0, 0, returns={"wolf_0": 2, "wolf_1": 2, "sheep": 3})
    game = Game.of("a vs b", ("a", "b"), score, [["wolf_0", "wolf_1", "wolf_2"], ["sheep"]])
    assert (game.returns, game.winner) == ((2, 3), "b")


def test_videos_show_each_policy_at_its_best():
    picks = pick_legs([legs(("a", "b"), ["WL", "LL", "FW", "WW", "DD"])], 2)
    assert [leg.home.score.number for leg in picks] == [3, 1]
