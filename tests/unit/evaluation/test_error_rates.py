"""Seeded simulations of whole evaluations."""

import itertools

import numpy as np
import pytest
from scipy import stats

from gymfleet.runs.evaluate.analysis import analyse
from tests.support.scores import made_up
from tests.support.simulated_scores import KINDS, LAYOUTS, Shares, simulate

pytestmark = pytest.mark.slow
TRIALS = 250


def assert_seldom(share, trials, kind):
    """Student's test errs one time in twenty and not less, so for returns the count is judged as a sample."""
    assert share <= 0.05 + (0 if kind == "successes" else 2 * stats.bernoulli.std(0.05) / trials**0.5)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", KINDS)
def test_verdicts_and_intervals_are_right_nineteen_times_in_twenty(kind, layout):
    runs = [
        simulate(kind, LAYOUTS[layout], [lead, 0], TRIALS, paired, seed)
        for seed, (lead, paired) in enumerate(itertools.product([0, 1], [True, False]))
    ]
    equal, unequal, both = (Shares(*np.mean(part, axis=0)) for part in (runs[:2], runs[2:], runs))
    assert_seldom(equal.called_different, 2 * TRIALS, kind)
    assert unequal.called_different > 0.55
    assert min(both.figure_covered, both.difference_covered) >= 0.93


@pytest.mark.parametrize("kind", ["successes", "returns"])
def test_five_equal_policies_are_called_different_no_more_often_than_two(kind):
    assert_seldom(simulate(kind, LAYOUTS["1 task"], [0] * 5, 200).called_different, 200, kind)
    assert simulate(kind, LAYOUTS["1 task"], [0, 0.4, 0.8, 1.2, 1.6], 50).called_different > 0.8


@pytest.mark.parametrize(("few", "crash_rate"), [(10, 0.15), (20, 0.1)])
def test_a_few_episodes_that_miss_rare_crashes_are_not_called_better_than_many(few, crash_rate):
    rng = np.random.default_rng(0)

    def played(count, first_seed):
        returns = 500 - rng.uniform(100, 400, count) * (rng.random(count) < crash_rate)
        return made_up(returns.tolist(), first_seed=first_seed)

    called = [analyse({"a": played(few, 0), "b": played(200, 999)}).comparisons[0].better for _ in range(300)]
    assert np.mean([bool(better) for better in called]) <= 0.05
