"""The values for Cavo 2012 and Perondi 2004 are those of the R package contingencytables."""

import functools
import itertools
from unittest import mock

import numpy as np
import pytest
from scipy import stats

from gymfleet.evaluation import statistics
from gymfleet.evaluation.comparing import compare_all
from tests.support.scores import made_up


def test_wilsons_interval():
    assert statistics.wilson(9, 10) == pytest.approx([0.596, 0.982], abs=5e-4)
    assert statistics.wilson(0, 20) == pytest.approx([0, 1.96**2 / (20 + 1.96**2)], abs=1e-4)


def test_paired_rates_of_cavo_2012():
    difference = statistics.paired_rates(59, 6, 16, 80)
    assert [difference.value, *difference.interval] == pytest.approx([-0.0621, -0.1186, -0.0046], abs=5e-5)
    assert difference.p_value == pytest.approx(2 * 110_056 / 2**22)  # up to 6 heads in 22 throws


def test_unpaired_rates_of_perondi_2004_and_of_the_lady_tasting_tea():
    difference = statistics.unpaired_rates(7, 34, 1, 34)
    assert [difference.value, *difference.interval] == pytest.approx([0.1765, 0.0189, 0.3404], abs=5e-5)
    assert statistics.unpaired_rates(3, 4, 1, 4).p_value == pytest.approx(34 / 70)


def test_means_of_students_sleep_data():
    first = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    second = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
    paired, unpaired = statistics.paired_means(first, second), statistics.unpaired_means(first, second)
    assert paired.interval == pytest.approx([-2.4598858, -0.7001142])
    assert paired.p_value == pytest.approx(2 / 2**9)  # all nine that differ point one way
    assert [*unpaired.interval, unpaired.p_value] == pytest.approx([-3.3654832, 0.2054832, 0.07939], abs=1e-5)
    many = statistics.paired_means(first * 3, second * 3)
    assert many.p_value == pytest.approx(stats.ttest_rel(first * 3, second * 3).pvalue)


def test_holms_correction():
    assert statistics.holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


@pytest.mark.parametrize("means", [statistics.paired_means, statistics.unpaired_means])
@pytest.mark.parametrize("count", [1, 2, 3, 30])
def test_returns_without_spread_differ_only_if_there_are_enough(means, count):
    assert means([5.0] * count, [5.0] * count).p_value == 1
    assert (means([5.0] * count, [4.0] * count).p_value < 0.05) == (count == 30)


@pytest.fixture
def cached_tests():
    """The same counts come up again and again."""
    with mock.patch.multiple(
        statistics,
        wilson=functools.cache(statistics.wilson),
        paired_rates=functools.cache(statistics.paired_rates),
        unpaired_rates=functools.cache(statistics.unpaired_rates),
    ):
        yield


def share_called_different(draw, policies, trials=400, paired=True, judged=True):
    rng, called = np.random.default_rng(0), 0
    for _ in range(trials):
        difficulty = rng.random(40)
        scores = {
            str(n): {None: made_up(draw(rng, difficulty, n).tolist(), first_seed=0 if paired else 100 * n)}
            for n in range(policies)
        }
        called += any(it.better for it in compare_all(scores, {None} if judged else set()))
    return called / trials


@pytest.mark.slow
@pytest.mark.usefixtures("cached_tests")
@pytest.mark.parametrize(("policies", "paired"), list(itertools.product([2, 5], [True, False])))
def test_equal_policies_are_called_different_at_most_one_time_in_twenty(policies, paired):
    def equal(rng, difficulty, _):
        return rng.random(40) > (difficulty if paired else 0.5)

    assert share_called_different(equal, policies, paired=paired) <= 0.05


@pytest.mark.usefixtures("cached_tests")
def test_the_same_simulation_tells_unequal_policies_apart():
    assert share_called_different(lambda rng, hard, n: rng.random(40) > hard + 0.5 * n, 2, trials=50) > 0.8


@pytest.mark.slow
def test_equal_returns_are_called_different_no_more_often_than_chance_allows():
    """Student's test is at 5% and not below, so the count is judged as a sample."""
    share = share_called_different(lambda rng, hard, _: rng.exponential(1, 40) - hard, 5, 200, judged=False)
    assert stats.binomtest(round(200 * share), 200, 0.05, alternative="greater").pvalue > 0.05


def test_the_episodes_said_to_be_needed_show_the_difference_about_four_times_in_five():
    needed = statistics.episodes_to_tell(statistics.paired_rates(20, 10, 5, 15), 1, of_rates=True)
    tables = np.random.default_rng(0).multinomial(needed, [0.4, 0.2, 0.1, 0.3], 200)
    assert (
        0.72 < np.mean([statistics.paired_rates(*table.tolist()).p_value < 0.05 for table in tables]) < 0.92
    )
