"""Known values. Those for Cavo 2012 and Perondi 2004 are of the R package contingencytables."""

import numpy as np
import pytest
from scipy import stats

from gymfleet.runs.evaluate import differences, statistics
from gymfleet.runs.evaluate.analysis import analyse
from tests.support.scores import made_up

SLEEP = (
    [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0],
    [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4],
)


def compared(first, second, paired=True):
    [it] = analyse({"a": made_up(first), "b": made_up(second, first_seed=0 if paired else 10**6)}).comparisons
    return it


def table(both, only_first, only_second, neither):
    pairs = [(1, 1)] * both + [(1, 0)] * only_first + [(0, 1)] * only_second + [(0, 0)] * neither
    return compared(*zip(*pairs, strict=True))


def in_tasks(outcomes, shared=False, first_seed=0):
    """A row for each task."""
    return [
        score
        for task, own in enumerate(outcomes)
        for score in made_up(own, f"t{task}", first_seed + 1000 * task * (not shared), start=f"t{task}-")
    ]


def test_wilsons_interval():
    assert statistics.wilson(0.9, 10) == pytest.approx([0.596, 0.982], abs=5e-4)
    assert statistics.wilson(0, 20) == pytest.approx([0, 1.96**2 / (20 + 1.96**2)], abs=1e-4)


def test_a_rate_of_independent_episodes_has_wilsons_interval_whatever_its_tasks():
    it = analyse({"it": in_tasks([[1] * 20, [0] * 20, [0, 1] * 10, [1] * 20])}).policies["it"]
    assert it.success_ci95 == pytest.approx(stats.binomtest(50, 80).proportion_ci(method="wilson"))


def test_paired_rates_of_cavo_2012():
    it = table(59, 6, 16, 80)
    assert it.p_value == pytest.approx(2 * 110_056 / 2**22)  # up to 6 heads in 22 throws
    assert it.difference == pytest.approx(-0.0621, abs=5e-5)
    assert it.difference_ci95[0] < -0.1186 < 0 < it.difference_ci95[1] < 0.002  # Newcombe's ends at -0.0046


@pytest.mark.parametrize(("wins", "losses", "ties"), [(30, 10, 60), (3, 0, 40), (0, 0, 50), (9, 0, 0)])
def test_the_bounds_of_paired_rates_are_the_quantiles_that_fay_and_lumbard_define(wins, losses, ties):
    rng, count = np.random.default_rng(0), 400_000

    def beta(a, b):
        return rng.beta(max(a, 1e-9), max(b, 1e-9), count)

    def lower(wins, losses):
        lead = 2 * beta(wins, losses + 1) - 1
        ahead = np.quantile(lead, 0.025) > 0
        return np.quantile(lead * beta(wins + losses + (not ahead), ties + ahead), 0.025)

    expected = [lower(wins, losses), -lower(losses, wins)]
    assert table(ties, wins, losses, 0).difference_ci95 == pytest.approx(expected, abs=2e-3)


def test_unpaired_rates_of_perondi_2004_and_of_the_lady_tasting_tea():
    it = compared([1] * 7 + [0] * 27, [1] + [0] * 33, paired=False)
    assert it.difference == pytest.approx(0.1765, abs=5e-5)
    assert it.p_value == pytest.approx(stats.fisher_exact([[7, 27], [1, 33]]).pvalue, rel=1e-4)
    assert it.difference_ci95[0] < 0 < 0.3404 < it.difference_ci95[1]  # Newcombe's begins at 0.0189
    assert compared([1, 1, 1, 0], [1, 0, 0, 0], paired=False).p_value == pytest.approx(34 / 70, rel=1e-4)


def test_means_of_students_sleep_data():
    first, second = SLEEP
    assert compared(first, second).p_value == pytest.approx(2 / 2**9)  # all nine that differ point one way
    unpaired = compared(first, second, paired=False)
    assert unpaired.difference_ci95 == pytest.approx([-3.3654832, 0.2054832], abs=0.02)
    assert unpaired.p_value == pytest.approx(0.07939, abs=2e-3)
    many = compared(first * 3, second * 3)
    assert many.p_value == pytest.approx(stats.ttest_rel(first * 3, second * 3).pvalue)


def test_returns_without_skew_have_students_and_welchs_figures():
    first, second = np.linspace(-3, 5, 20).tolist(), np.linspace(-1, 1, 25).tolist()
    it, welch = compared(first, second, paired=False), stats.ttest_ind(first, second, equal_var=False)
    assert [it.p_value, *it.difference_ci95] == pytest.approx([welch.pvalue, *welch.confidence_interval()])
    own = analyse({"it": made_up(first)}).policies["it"].return_ci95
    assert own == pytest.approx(stats.ttest_1samp(first, 0).confidence_interval())


def test_the_bounds_of_few_returns_are_where_the_permutation_test_begins_to_reject():
    leads = np.array([0.3, 1.1, -0.4, 2.5, 0.9, 1.7, 0.2, 3.1])

    def p_value(shift):
        swapped = stats.permutation_test((leads - shift,), np.mean, permutation_type="samples")
        return swapped.pvalue

    low, high = compared((leads + 5).tolist(), [5.0] * 8).difference_ci95
    assert (
        max(p_value(low - 1e-6), p_value(high + 1e-6))
        < 0.05
        <= min(p_value(low + 1e-6), p_value(high - 1e-6))
    )


def test_holms_correction():
    adjusted, levels = zip(*differences.holm([0.01, 0.04, 0.03, 0.005]), strict=True)
    assert adjusted == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert levels == pytest.approx([0.05 / 3, 0.05 / 2, 0.05 / 2, 0.05 / 4])


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("count", [1, 2, 3, 30])
def test_returns_without_spread_differ_only_if_there_are_enough(paired, count):
    level = compared([5.0] * count, [5.0] * count, paired)
    assert level.p_value == 1
    most = 5 * (1 - 0.025 ** (1 / count))  # so great a share of episodes could still differ
    assert level.difference_ci95 == (pytest.approx([-most, most], rel=0.02) if count == 30 else None)
    assert (compared([5.0] * count, [4.0] * count, paired).p_value < 0.05) == (count == 30)


@pytest.mark.parametrize(
    ("first", "second"), [([1, 1, 1], [0, 0, 0]), ([200.0, 350.0, 500.0], [40.0, 51.0, 38.0])]
)
@pytest.mark.parametrize("what", ["seeds", "numbered starts"])
def test_copies_of_a_task_that_share_their_episodes_add_no_evidence(first, second, what):
    def copies(outcomes, count):
        own_seeds = what != "seeds"
        return [it for n in range(count) for it in made_up(outcomes, f"t{n}", 1000 * n * own_seeds)]

    one, eight = (analyse({"a": copies(first, n), "b": copies(second, n)}) for n in (1, 8))
    [alone], [it] = one.comparisons, eight.comparisons
    assert (it.p_value, it.difference_ci95, it.shared_episodes) == (0.25, alone.difference_ci95, 3)
    for figure in ("success_ci95", "return_ci95"):
        assert getattr(eight.policies["a"], figure) == pytest.approx(getattr(one.policies["a"], figure))


def test_tasks_that_always_begin_alike_are_not_taken_for_copies():
    def scores(outcome):
        return [score._replace(start="same") for score in in_tasks([[outcome] * 3] * 8)]

    assert analyse({"a": scores(1), "b": scores(0)}).comparisons[0].p_value == pytest.approx(2 / 2**24)


@pytest.mark.parametrize("shared", [False, True])
def test_differences_between_tasks_are_no_uncertainty(shared):
    rng, levels = np.random.default_rng(0), np.array([[0], [2000]])
    old, new = (levels + lead + rng.normal(0, 7, (2, 25)) for lead in (0, 51))
    results = analyse({"new": in_tasks(new.tolist(), shared), "old": in_tasks(old.tolist(), shared, 500)})
    [it] = results.comparisons
    assert np.ptp(results.policies["old"].return_ci95) / 2 == pytest.approx(2, abs=0.5)
    assert (it.paired, it.better) == (False, "new")
    assert np.ptp(it.difference_ci95) / 2 == pytest.approx(3, abs=0.6)


def test_a_length_has_no_bound_below_one_step():
    scores = [score._replace(length=n) for score, n in zip(made_up([1] * 4), [1, 2, 1, 500], strict=True)]
    assert analyse({"it": scores}).policies["it"].length_ci95[0] == 1


def test_the_episodes_said_to_be_needed_show_the_difference_about_four_times_in_five():
    needed = table(20, 10, 5, 15).episodes_needed
    tables = np.random.default_rng(0).multinomial(needed, [0.4, 0.2, 0.1, 0.3], 200)
    assert 0.72 < np.mean([stats.binomtest(w, w + lost).pvalue < 0.05 for _, w, lost, _ in tables]) < 0.92
