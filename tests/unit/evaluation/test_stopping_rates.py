"""Seeded simulations of evaluations that look more than once."""

import numpy as np
import pytest
from scipy import special, stats

from gymfleet.runs.evaluate.looks import RESERVE
from tests.support.scores import made_up
from tests.support.simulated_rounds import Evaluated
from tests.support.simulated_scores import KINDS, draw

pytestmark = pytest.mark.slow
SURE = {"stop": "whenSure"}
# The tasks, the most episodes of each, and whether the tasks share their seeds.
LAYOUTS = {"1 task": (1, 150, False), "4 tasks": (4, 40, False), "4 tasks, shared seeds": (4, 60, True)}
# Every case runs in the long tests, with more trials.
SIZES = [pytest.param(1, id="few"), pytest.param(5, marks=pytest.mark.long, id="many")]


def holds(interval, truth):
    low, high = interval or (-np.inf, np.inf)
    return low <= truth <= high


def simulate(kind, layout, leads, trials, paired=True):
    """The shares of runs: with a false verdict, whose differences' intervals all cover, and that stopped."""
    rng, outcomes, covered = np.random.default_rng(0), [], []
    for _ in range(trials):
        scores, truths = draw(rng, kind, layout, leads, paired)
        evaluated = Evaluated(scores)
        evaluated.run(layout[1], **SURE)
        results = evaluated.results()
        is_false, all_cover = False, True
        for it in results.comparisons:
            low, high = it.difference_ci95 or (-np.inf, np.inf)
            assert it.better == (it.a if low > 0 else it.b if high < 0 else None)
            assert bool(it.better) == (it.p_adjusted < 0.05)
            is_false |= bool(it.better) and truths[it.better] <= min(truths[it.a], truths[it.b])
            all_cover &= holds(it.difference_ci95, truths[it.a] - truths[it.b])
        outcomes.append([is_false, all_cover, results.stopped_early])
        covered += (
            holds(it.estimate(results.by_success)[1], truths[name]) for name, it in results.policies.items()
        )
    false, all_cover, stopped = np.mean(outcomes, axis=0)
    print(f"false {false:.3f}, differences covered {all_cover:.3f}, figures covered {np.mean(covered):.3f}")
    assert false <= 0.05
    assert min(all_cover, np.mean(covered)) >= 0.95
    return stopped


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("layout", ["4 tasks", "4 tasks, shared seeds"])
def test_five_policies_on_several_tasks_get_right_verdicts_and_intervals(layout, size):
    assert simulate("successes", LAYOUTS[layout], [-1.5, 0, 0, 0, 1.5], 40 * size) > 0.8


@pytest.mark.long
@pytest.mark.parametrize("paired", [True, False], ids=["paired", "unpaired"])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", KINDS)
def test_two_policies_get_right_verdicts_and_intervals(kind, layout, paired):
    # Among so many cases, a few hundred trials would show a true rate of 3% as over 5% somewhere.
    assert simulate(kind, LAYOUTS[layout], [0, 0], 1000, paired) <= 0.05
    assert simulate(kind, LAYOUTS[layout], [1, 0], 1000, paired) > 0.5


@pytest.mark.parametrize("kind", KINDS)
def test_equal_policies_are_seldom_called_different(kind):
    assert simulate(kind, LAYOUTS["1 task"], [0, 0], 150) <= 0.05


def test_the_intervals_of_tasks_and_groups_cover_where_it_stops():
    rng, groups, covered = np.random.default_rng(0), {"0": "hard", "1": "easy", "2": "easy", "3": "easy"}, []
    rates = special.ndtr(np.linspace(-1, 1, 4) + 1.1)
    truths = [*rates, rates[0], rates[1:].mean(), (rates[0] + rates[1:].mean()) / 2]
    for _ in range(80):
        evaluated = Evaluated(draw(rng, "successes", LAYOUTS["4 tasks"], [0.8, 0], True)[0])
        evaluated.run(40, **SURE)
        it = evaluated.results(groups=groups, pairs=lambda _: []).policies["0"]
        figures = [*it.tasks.values(), *it.groups.values(), it.group_average]
        covered.append([holds(own.success_ci95, truth) for own, truth in zip(figures, truths, strict=True)])
    assert np.mean(covered, axis=0).min() >= 0.95


@pytest.mark.parametrize("first_seed", [0, 1000], ids=["paired", "unpaired"])
def test_90_against_60_percent_stops_within_100_of_500_episodes(first_seed):
    rng, counts, loads = np.random.default_rng(0), [], []
    for _ in range(100):
        a, b = made_up(rng.random(500) < 0.9), made_up(rng.random(500) < 0.6, first_seed=first_seed)
        evaluated = Evaluated({"a": a, "b": b})
        counts.append(evaluated.run(500, **SURE)["a"])
        loads.append(len(evaluated.turns) / 2)
        assert evaluated.results().comparisons[0].better == "a"
    print(f"{np.mean(counts):.0f} episodes in {np.mean(loads):.1f} rounds")
    assert np.mean(counts) <= 100
    assert np.mean(loads) <= 5


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    ("kind", "require"),
    [
        ("successes", {"minSuccessRate": float(special.ndtr(0.3))}),
        ("skewed returns", {"minMeanReturn": 1.0}),
        ("returns", {"notWorseThan": "1", "margin": 0.0}),
    ],
)
def test_a_gate_that_is_met_only_just_is_seldom_called_sure(kind, require, size):
    rng, stopped = np.random.default_rng(0), []
    for _ in range(60 * size):
        scores, _ = draw(rng, kind, LAYOUTS["1 task"], [0] * (1 + ("margin" in require)), True)
        stopped.append(Evaluated(scores).run(150, require=require | {"policy": "0"}, **SURE)["0"] < 150)
    assert np.mean(stopped) <= 0.05


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("kind", ["successes", "returns"])
def test_adding_episodes_until_it_tells_seldom_tells_equal_policies_apart(kind, size):
    rng, told_at, trials = np.random.default_rng(0), [], 100 * size
    for _ in range(trials):
        evaluated = Evaluated(draw(rng, kind, (1, 160, False), [0, 0], True)[0])
        for episodes in 20, 40, 80, 120, 160:
            evaluated.run(episodes)
            if evaluated.results().comparisons[0].better:
                told_at.append(episodes)
                break
    print(f"false {len(told_at) / trials:.3f}, of which at the first look {told_at.count(20) / trials:.3f}")
    # Student's test alone errs almost one time in twenty, so the counts are judged as samples.
    assert len(told_at) <= stats.binom.ppf(0.975, trials, 0.05)
    assert len(told_at) - told_at.count(20) <= stats.binom.ppf(0.999, trials, RESERVE)


def test_mcnemars_test_leaves_the_reserve_unused_up_to_1000_pairs():
    differing = np.arange(1001)
    sizes = 2 * stats.binom.cdf(stats.binom.ppf(0.025, differing, 0.5) - 1, differing, 0.5)
    for share in 0.02, 0.1, 0.3, 0.5, 0.7, 0.9:
        chances = stats.binom.pmf(differing, np.arange(1, 1001, 7)[:, None], share)
        assert (chances @ np.nan_to_num(sizes)).max() <= 0.05 - RESERVE
