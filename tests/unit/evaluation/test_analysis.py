import csv
import hashlib
import io
import json

import pytest

from gymfleet.episodes.recording import Recording
from gymfleet.episodes.score import Score, ScoreKeeper
from gymfleet.episodes.success import SuccessWatch
from gymfleet.runs.evaluate import wording
from gymfleet.runs.evaluate.analysis import analyse, with_failures
from gymfleet.runs.evaluate.gate import judge
from gymfleet.runs.evaluate.output import episodes_csv, eval_info
from gymfleet.runs.evaluate.paths import file_name
from gymfleet.runs.evaluate.status import Standing, evaluation_status
from gymfleet.runs.evaluate.videos import pick_episodes
from gymfleet.runs.work import Progress
from gymfleet.spec.evaluate import MAX_POLICIES, Evaluate, Require
from gymfleet.spec.reports import MAX_REPORT_BYTES, DriverReport
from tests.support.scores import made_up

GOOD, POOR, CLOSE = [1] * 18 + [0] * 2, [1] * 8 + [0] * 12, [1] * 16 + [0] * 4


def test_a_clear_difference_is_said_in_words_whichever_comes_first():
    results = analyse({"poor": made_up(POOR), "good": made_up(GOOD)})
    [it] = results.comparisons
    assert (it.a, it.b, it.paired, it.success_difference, it.better) == ("poor", "good", True, -0.5, "good")
    assert it.p_value == it.p_adjusted == pytest.approx(2 / 2**10)
    assert results.verdict.startswith(
        "good is better than poor, by 50.0 points of success rate (95% interval 15.6 to 72.8;"
    )
    assert wording.headline(results) == "good 90.0% > poor 40.0%"


def test_a_small_difference_says_how_many_episodes_would_tell():
    results = analyse({"good": made_up(GOOD), "close": made_up(CLOSE), "poor": made_up(POOR)})
    assert results.verdict == "good has the highest success rate, but was not shown to be better than close."
    it = results.between("good", "close")
    assert it.verdict.startswith("20 episodes cannot tell good from close: good leads by 10.0 points")
    assert f"about {it.episodes_needed} episodes would" in it.verdict
    assert it.episodes_needed > 20
    assert results.between("good", "poor").p_adjusted == pytest.approx(3 * 2 / 2**10)
    assert wording.headline(results) == "good 90.0% ~ close 80.0%"


@pytest.mark.parametrize(
    ("other", "why"),
    [({"start": "x"}, "first observations differ in 20 of 20"), ({"first_seed": 5}, "seeds")],
)
def test_other_episodes_are_compared_as_unpaired(other, why):
    [it] = analyse({"a": made_up(GOOD), "b": made_up(POOR, **other)}).comparisons
    assert (it.paired, it.test) == (False, "Fisher's exact test")
    assert why in it.verdict


def test_unpaired_runs_are_compared_on_the_same_mix_of_tasks():
    a = made_up([1] * 90, "easy") + made_up([0] * 10, "hard")
    b = made_up([1] * 10, "easy", 500) + made_up([0] * 90, "hard", 500)
    assert analyse({"a": a, "b": b}).comparisons[0].success_difference == 0


def test_a_fault_is_a_failure_also_in_a_task_that_always_faults():
    scores = made_up([1, 1, "fault"], "a") + made_up(["fault"] * 3, "b") + made_up([2.0] * 3, "no verdict")
    results = analyse({"it": scores})
    it = results.policies["it"]
    assert (it.episodes, it.judged, it.successes, it.faulted, it.mean_return) == (9, 6, 2, 4, 1.6)
    assert [task.success_rate for task in it.tasks.values()] == [2 / 3, 0, None]
    assert "leave out no verdict" in results.warnings[0]


def test_without_a_verdict_returns_decide_and_faults_do_not_pay():
    returns = [float(n) for n in range(40)]
    cheat = ["fault" if n < 20 else n for n in returns]
    results = analyse({"honest": made_up(returns), "cheat": made_up(cheat)})
    [it] = results.comparisons
    assert (results.policies["honest"].success_rate, it.success_difference, it.better) == (
        None,
        None,
        "honest",
    )
    assert "in mean return" in it.verdict
    assert "0.0%" not in json.dumps(results.model_dump(), allow_nan=False)


@pytest.mark.parametrize("faults", [1, 20])
def test_a_policy_whose_returns_are_unknown_does_not_pass_for_level(faults):
    scores = {"old": made_up([5.0] * 20), "new": made_up(["fault"] * faults + [5.0] * (20 - faults))}
    results = analyse(scores)
    assert f"new faulted in {faults} episode" in results.verdict
    gates = [{"policy": "new", "notWorseThan": "old"}, {"policy": "old", "notWorseThan": "new"}]
    assert [judge(results, scores, Require.model_validate(gate)).met for gate in gates] == [False, True]


def test_a_mean_that_leaves_faults_out_neither_leads_nor_hides_them():
    returns = [float(n) for n in range(40)]
    scores = {"cheat": made_up(["fault"] * 20 + returns[20:]), "a": made_up(returns), "b": made_up(returns)}
    results = analyse(scores)
    assert (results.ranking, results.verdict) == (["a", "b", "cheat"], "a was not shown to be better than b.")
    alone = analyse({"cheat": scores["cheat"]}).verdict
    assert ("in 20 episodes" in alone, "faulted in 20 more" in alone) == (True, True)


def test_a_task_that_nobody_solves_never_lifts_a_rate_over_the_gate():
    """Its env reports success only once it happens."""
    scores = {"it": made_up([1] * 5, "easy") + made_up([0.0] * 5, "hard")}
    gate = Require.model_validate({"minSuccessRate": 0.9})
    assert "hard reported no success or failure" in judge(analyse(scores), scores, gate).message
    judged, [warning] = with_failures(scores, {"easy": "won", "hard": "won"})
    assert analyse(judged).policies["it"].success_rate == 0.5
    assert "no info of hard" in warning
    misspelt, [warning] = with_failures(scores, {"hard": "wno"})
    assert (misspelt, "count as failures" in warning) == (scores, False)


def test_returns_beyond_a_float_give_valid_json():
    results = analyse({"a": made_up([float("inf"), 1.0] * 10), "b": made_up([1e308] * 20)})
    assert json.loads(json.dumps(results.model_dump(), allow_nan=False))["comparisons"][0]["better"] is None


def test_an_unfinished_policy_is_not_compared_and_copies_are_pointed_out():
    copies = [score._replace(start="same") for score in made_up([1] * 5)]
    results = analyse({"a": copies, "b": made_up([1])}, ["absent"], {"b": "it cannot load"})
    assert (results.comparisons, results.policies["b"].error) == ([], "it cannot load")
    assert (
        results.verdict
        == "a succeeded in 100.0% of 5 episodes (95% interval 56.6% to 100.0%). b did not finish."
    )
    assert ["copies" in results.warnings[0], "absent" in results.warnings[1]] == [True, True]


@pytest.mark.parametrize(("returns", "is_zero_sum"), [((1, -1), True), ((1, 1), False), ((0, 0), False)])
def test_a_zero_sum_game_is_told_to_use_seats(returns, is_zero_sum):
    own = dict(zip("xo", returns, strict=True))
    scores = [score._replace(returns=own) for score in made_up([float(sum(returns))] * 3)]
    assert any("set seats" in warning for warning in analyse({"a": scores}).warnings) == is_zero_sum


def test_an_episode_whose_reset_failed_counts_for_no_policy():
    a, b = made_up([1] * 8 + ["reset"] * 2 + ["fault"]), made_up([0] * 7 + ["reset"] * 3 + [0])
    results = analyse({"a": a, "b": b})
    it, [pair] = results.policies["a"], results.comparisons
    assert (it.episodes, it.faulted, it.unplayed, it.judged, it.successes) == (11, 3, 2, 9, 8)
    assert (pair.paired, pair.episodes, pair.success_difference, pair.faulted) == (True, 8, 7 / 8, [1, 0])
    assert "3 episodes of the env could not be played" in results.warnings[0]
    rows = csv.DictReader(io.StringIO(episodes_csv({"a": a}, [None], {None}, [])))
    assert [row["success"] for row in rows][7:] == ["1", "", "", "0"]
    info = eval_info(a, {None}, {None: ("env", 0)}, 1, {})
    assert (info["overall"]["n_episodes"], len(info["per_task"][0]["metrics"]["successes"])) == (9, 9)


def test_an_episode_that_was_lost_with_its_worker_still_counts_as_a_failure():
    assert analyse({"a": [*made_up([1]), Score(None, 1, 1, fault="lost")]}).policies["a"].success_rate == 0.5


@pytest.mark.parametrize(
    ("rule", "infos", "verdicts"),
    [
        ((None, None), [{"is_success": 1}, {"is_success": 0}], (False, True, False)),
        ((None, None), [{"success": 1}, {"success": 0}], (True, True, False)),
        ((None, "any"), [{"is_success": 1}, {"is_success": 0}], (True, True, False)),
        (("a.b", None), [{"a": {"b": True}}, {}], (True, True, False)),
        (("won", "last"), [{"won": 1, "is_success": 1}, {"is_success": 1}], (False, True, False)),
        (("won", None), [{"is_success": 1, "won": "False"}], (None, None, None)),
    ],
)
def test_success_by_the_rule_at_any_step_and_at_the_last(rule, infos, verdicts):
    watch = SuccessWatch(rule, [{"success": 1, "won": 1}])
    for info in infos:
        watch.add([info])
    assert watch.verdicts(faulted=False) == verdicts


def test_disagreements_and_failures_take_turns_in_the_videos_of_a_task():
    scores = {"a": made_up([1, 0, 1, 1, "fault"]), "b": made_up([1, 0, 0, 0, 1])}
    picks = [
        (pick.kind, [(name, s.number) for name, s in pick.plays]) for pick in pick_episodes(scores, "ab", 4)
    ]
    assert picks == [
        ("disagreement", [("a", 2), ("b", 2)]),
        ("failure", [("a", 1), ("b", 1)]),
        ("disagreement", [("a", 3), ("b", 3)]),
        ("example", [("a", 0), ("b", 0)]),
    ]


def test_metrics_are_taken_over_the_steps_that_have_them_although_steps_are_dropped():
    given = ["x", *({"key": "x", "over": over} for over in ("max", "min", "mean", "sum"))]
    given += [{"key": key, "over": "max"} for key in ("absent", "bad")]
    settings = Evaluate.model_validate({"policies": [{"name": "a"}], "metrics": given})
    assert settings.plain()["metrics"] == given
    metrics = {it.name: (it.key, it.over) for it in settings.metrics}
    episode = Recording(0, 0, 0, infos=[{"x": 99}])
    for info in {"x": 1, "bad": 1}, {"x": 6, "bad": float("nan")}, {}, {"x": 2}:
        episode.infos.append(info)
        keeper = ScoreKeeper.of(episode, metrics)
    assert keeper.score(episode).metrics == {
        "x": 2,
        "max(x)": 6,
        "min(x)": 1,
        "mean(x)": 3,
        "sum(x)": 9,
        **dict.fromkeys(["max(absent)", "max(bad)"]),
    }
    assert set(keeper.score(episode, faulted=True).metrics.values()) == {None}


def test_names_stay_text_in_the_table_and_inside_the_folder():
    scores = {"=1+1": [Score("-2", 0, 7, metrics={"seed": 1.5})]}
    [row] = csv.DictReader(io.StringIO(episodes_csv(scores, ["-2"], set(), ["seed"])))
    assert (row["policy"], row["task"], row["seed"], row["info.seed"], row["success"]) == (
        "'=1+1",
        "'-2",
        "7",
        "1.5",
        "",
    )
    names = [file_name(name) for name in ("..", "../a", ".._a", "a/b", "a b", "a_b", "é" * 100)]
    assert len(set(names)) == len(names)
    assert not any("/" in name or name.startswith(".") or len(name.encode()) > 120 for name in names)


def test_the_last_report_of_the_most_policies_fits_a_termination_message():
    names = [hashlib.sha512(bytes([n])).hexdigest()[:100] for n in range(MAX_POLICIES)]
    results = analyse({name: made_up([1] * (n % 20) + [0] * (20 - n % 20)) for n, name in enumerate(names)})
    progress = [[Progress(name, done=20, wanted=20)] for name in names]
    settings = Evaluate.model_validate({"episodes": 20, "policies": [{"name": name} for name in names]})
    status = evaluation_status(Standing(settings, progress, dict.fromkeys(names, results), {}, results))
    text = DriverReport(evaluation=status, error="e" * 600, unmet=True).fitted()
    read = DriverReport.from_fitted(text)
    assert len(text) <= MAX_REPORT_BYTES
    assert (read.unmet, read.evaluation.headline) == (True, status.headline)
