"""Groups of tasks and their average."""

import numpy as np
import pytest

from gymfleet.episodes.score import Score
from gymfleet.runs.evaluate.analysis import analyse, figures_of, groups_of
from gymfleet.runs.evaluate.terminal import results_table
from gymfleet.runs.folder import what_decides_episodes
from gymfleet.spec.figures import alike
from tests.support.jobs import make_job
from tests.support.scores import made_up

GROUPS = {"a": "big", "b": "big", "c": "big", "d": "small"}


def played(**outcomes):
    """Each task has seeds and starts of its own."""
    tasks = enumerate(outcomes.items())
    return [score for n, (task, own) in tasks for score in made_up(own, task, 100 * n, start=task)]


def test_the_average_is_of_the_groups_and_not_of_the_episodes():
    scores = played(a=[1] * 4, b=[1] * 4, c=[1, 1, 1, 0], d=[1, 0, 0, 0])
    results = analyse({"mine": scores}, groups=GROUPS)
    it = results.policies["mine"]
    assert it.groups["small"] == it.tasks["d"]
    assert (it.groups["big"].successes, it.groups["big"].episodes, it.success_rate) == (11, 12, 12 / 16)
    average = it.group_average
    assert [average.success_rate, average.mean_return] == pytest.approx([(11 / 12 + 1 / 4) / 2] * 2)
    assert results_table(results).splitlines()[6:11] == [
        "SUCCESS BY GROUP  mine",
        "big               91.7%",
        "small             25.0%",
        "Average           58.3%",
        "The average gives each of the 2 groups the same weight. "
        "Other overall figures, and comparisons, give each episode the same weight.",
    ]


def test_the_average_of_equal_groups_is_the_overall_figure_with_its_interval():
    scores = played(a=[1, 1, 1, 0, 1], d=[1, 0, 0, 0, 1])
    it = analyse({"mine": scores}, groups={"a": "one", "d": "two"}).policies["mine"]
    for by_success in True, False:
        (value, interval), (overall, wanted) = it.group_average.estimate(by_success), it.estimate(by_success)
        assert [value, *interval] == pytest.approx([overall, *wanted])


@pytest.mark.parametrize(("big", "small"), [(0.99, 0.5), (0.5, 0.95), (0.3, 0.3)])
def test_the_interval_of_an_average_of_unequal_groups_covers_the_truth(big, small):
    rng, truth, covered = np.random.default_rng(0), (big + small) / 2, []
    for _ in range(300):
        rates = {task: small if task == "d" else big for task in GROUPS}
        scores = played(**{task: (rng.random(20) < rate).tolist() for task, rate in rates.items()})
        it = figures_of(scores, GROUPS, groups=GROUPS)
        covered.append([low <= truth <= high for low, high in (it.success_ci95, it.return_ci95)])
    assert (np.mean(covered, axis=0) >= 0.93).all()


def test_there_is_no_average_while_a_group_has_no_figure():
    scores = {"broken": played(a=[1, 0], d=["reset"] * 2), "stopped": played(a=[1])}
    results = analyse(scores, unfinished={"stopped": None}, groups=GROUPS)
    for it in results.policies.values():
        assert (it.group_average.success_rate, it.group_average.mean_return) == (None, None)
    assert "Average           -       -" in results_table(results)


def test_a_task_without_a_group_is_one_itself_and_groups_decide_no_episode():
    def job(**group):
        return make_job(
            env={"id": "a", "tasks": [{"name": "x", **group}, {"name": "y"}]}, collect={"episodes": 1}
        )

    assert groups_of(job().spec.env.tasks) == {}
    assert groups_of(job(group="g").spec.env.tasks) == {"x": "g", "y": "y"}
    assert what_decides_episodes(job()) == what_decides_episodes(job(group="g"))


def test_the_terminal_shows_only_the_lowest_of_many_tasks():
    scores = played(**{f"t{n}": [n % 20 != 7] * 2 for n in range(90)})
    lines = results_table(analyse({"mine": scores})).splitlines()
    assert lines[0].startswith("LOWEST 5 OF 90 TASKS")
    assert [line.split() for line in lines[1:6]] == [[f"t{n}", "0/2"] for n in (7, 27, 47, 67, 87)]
    assert len(lines) < 15


@pytest.mark.parametrize(
    ("column", "written"),
    [
        ([-45.921, -2.06, -0.001, None], ["-45.92", "-2.06", "0.00", "-"]),
        ([4321.5, 50], ["4,322", "50"]),
        ([1e6, 0.31], ["1,000,000.00", "0.31"]),
        ([0.5, 0], ["0.5000", "0.0000"]),
        ([1e300, 1], ["1.000e+300", "1.000e+00"]),
    ],
)
def test_a_columns_numbers_have_the_same_decimals(column, written):
    assert list(map(alike(column), column)) == written


def test_a_return_and_its_interval_have_the_columns_decimals():
    scores = {
        name: [Score(None, n, n, 3, mean + n) for n in range(2)] for name, mean in (("a", 100), ("b", 2))
    }
    _, first, second, *_ = results_table(analyse(scores)).splitlines()
    assert ("100.5 (94.1 to 106.9)" in first, "2.5 (-3.9 to 8.9)" in second) == (True, True)
