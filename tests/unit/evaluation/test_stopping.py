"""Where `stop: whenSure` ends, and what further looks at a folder are allowed."""

import itertools

import numpy as np
import pytest
from scipy import stats

from gymfleet.runs.evaluate.analysis import analyse
from gymfleet.runs.evaluate.looks import Extent, alphas_of
from tests.support.jobs import make_job
from tests.support.scores import made_up
from tests.support.simulated_rounds import Evaluated

SURE = {"stop": "whenSure"}


def playing(most=500, **rates):
    """Policies that succeed, or for a list of one number return, independently of one another."""
    rng = np.random.default_rng(1)
    return {
        name: made_up(rng.normal(it[0], 1, most).tolist() if isinstance(it, list) else rng.random(most) < it)
        for name, it in rates.items()
    }


def checkpoints(*rates):
    scores = playing(**{f"ppo@{step}": rate for step, rate in enumerate(rates)})
    fields = {"of": "ppo", "name": "", "digests": {}, "stamp": ""}
    return Evaluated(scores, {name: {"checkpoint": fields | {"step": at}} for at, name in enumerate(scores)})


def test_a_clear_lead_stops_both_and_the_results_say_so():
    evaluated = Evaluated(playing(a=1, b=0))
    assert evaluated.run(500, **SURE) == {"a": 20, "b": 20}
    results = evaluated.results()
    assert (results.stopped_early, results.ranking) == (True, ["a", "b"])
    assert "The evaluation stopped early, after 20 episodes each" in results.verdict
    once = analyse({name: own[:20] for name, own in playing(a=1, b=0).items()})
    assert results.policies["a"].success_ci95[0] < once.policies["a"].success_ci95[0] - 0.1
    assert results.comparisons[0].p_value > 10 * once.comparisons[0].p_value


def test_a_close_race_plays_every_episode_in_few_rounds_that_alternate():
    evaluated = Evaluated(playing(a=0.5, b=0.5))
    assert evaluated.run(500, **SURE) == {"a": 500, "b": 500}
    assert [count for name, count in evaluated.turns if name == "a"] == [
        20,
        30,
        45,
        68,
        102,
        153,
        230,
        345,
        500,
    ]
    assert "".join(name for name, _ in evaluated.turns).startswith("abbaabba")
    assert not evaluated.results().stopped_early


def test_a_policy_plays_while_any_of_its_comparisons_is_open():
    evaluated = Evaluated(playing(good=1, twin=0.4, other=0.4, bad=0))
    counts = evaluated.run(500, **SURE)
    assert max(counts["good"], counts["bad"]) < 100 < counts["twin"] == counts["other"] == 500
    assert [(it.a, it.b) for it in evaluated.results().comparisons if not it.better] == [("twin", "other")]


def test_returns_stop_no_earlier_than_after_40_episodes():
    assert Evaluated(playing(a=[100], b=[0])).run(500, **SURE) == {"a": 45, "b": 45}


@pytest.mark.parametrize(
    ("rates", "require", "met"),
    [
        ({"a": 0.95}, {"minSuccessRate": 0.6}, True),
        ({"a": 0.3}, {"minSuccessRate": 0.6}, False),
        ({"a": 0.9}, {"minSuccessRate": 1.0}, False),
        ({"a": [2]}, {"minMeanReturn": 1.0}, True),
        ({"a": [0]}, {"minMeanReturn": 1.0}, False),
        ({"a": 0.9, "b": 0.4}, {"notWorseThan": "b"}, True),
        ({"a": 0.4, "b": 0.9}, {"notWorseThan": "b"}, False),
        ({"a": 1, "b": 1}, {"notWorseThan": "b", "margin": 0.1}, True),
        ({"a": 0.3, "b": 0.9}, {"notWorseThan": "b", "margin": 0.1}, False),
        ({"a": [0], "b": [0]}, {"notWorseThan": "b", "margin": 1.0}, True),
        ({"a": 0.2, "b": 0.2}, {"notWorseThan": "b", "minSuccessRate": 0.8}, False),
    ],
)
def test_every_kind_of_gate_stops_once_it_is_sure(rates, require, met):
    evaluated = Evaluated(playing(**rates))
    assert max(evaluated.run(500, require=require | {"policy": "a"}, **SURE).values()) <= 102
    assert evaluated.results().requirement.met is met


def test_a_gate_passes_early_only_once_all_its_parts_are_sure():
    require = {"policy": "a", "minSuccessRate": 0.1, "notWorseThan": "b"}
    assert Evaluated(playing(a=0.9, b=0.9)).run(500, require=require, **SURE) == {"a": 500, "b": 500}


def test_checkpoints_that_are_clearly_behind_are_dropped_though_they_are_alike():
    counts = list(checkpoints(0.1, 0.1, 0.9, 0.9, 0.2).run(500, **SURE).values())
    assert max(counts[0], counts[1], counts[4]) <= 45
    assert counts[2:4] == [500, 500]
    assert max(checkpoints(0.1, 0.9, 0.1).run(500, **SURE).values()) <= 45


def test_in_a_watch_the_best_so_far_has_every_episode_and_none_is_loaded_again():
    evaluated = checkpoints(0.5, 0.05, 0.95, 0.5)
    rounds = evaluated.begin(500, watch_seconds=9, **SURE)
    for name in evaluated.counts:
        evaluated.play(rounds.of([name]))
    assert [count == 500 for count in evaluated.counts.values()] == [True, False, True, False]
    assert [name for name, _ in itertools.groupby(name for name, _ in evaluated.turns)] == list(
        evaluated.counts
    )


def test_a_variation_stops_once_it_is_sure_and_its_policy_plays_as_long_as_it_needs():
    scores = playing(a=0.95, b=0, broken=0, harmless=0.95)
    varied = {"policy": "a", "against": "a", "setting": "actionDelay", "value": 1}
    evaluated = Evaluated(scores, {name: {"variation": varied} for name in ("broken", "harmless")})
    rounds = evaluated.begin(500, **SURE)
    evaluated.play(rounds.of(["a", "b"]))
    assert evaluated.counts["a"] == 20
    evaluated.play(rounds.of(["broken", "harmless"]))
    assert evaluated.counts == {"a": 500, "b": 20, "broken": 20, "harmless": 500}


@pytest.mark.parametrize("cut", range(1, 6))
def test_a_run_that_was_cut_off_and_resumed_ends_as_a_whole_one_does(cut):
    scores = playing(a=0.9, b=0.65, c=0.2)
    whole, resumed = Evaluated(scores), Evaluated(scores)
    whole.run(500, **SURE)
    resumed.play(itertools.islice(resumed.begin(500, **SURE).of(list(scores)), cut))
    resumed.run(500, **SURE)
    assert (resumed.results(), sorted(resumed.turns)) == (whole.results(), sorted(whole.turns))


def test_a_policy_whose_rival_has_failed_plays_to_the_end():
    evaluated = Evaluated(playing(a=1, b=0))
    evaluated.failed.add("b")
    assert evaluated.run(500, **SURE)["a"] == 500


def test_a_sure_result_stays_when_more_episodes_are_allowed_and_plays_on_without_stop():
    evaluated = Evaluated(playing(1000, a=0.9, b=0.6))
    counts, results = evaluated.run(500, **SURE), evaluated.results()
    assert (evaluated.run(1000, **SURE), evaluated.results()) == (counts, results)
    assert evaluated.run(500) == {"a": 500, "b": 500}
    assert (evaluated.results().stopped_early, evaluated.results().policies["a"].alpha) == (False, 0.024)


def test_the_first_look_is_an_ordinary_one_and_added_episodes_can_still_tell():
    scores = playing(a=0.8, b=0.6)
    evaluated = Evaluated(scores)
    for _ in range(2):  # a resume that adds nothing is no further look
        evaluated.run(10)
        assert evaluated.results() == analyse({name: own[:10] for name, own in scores.items()})
    assert not evaluated.results().comparisons[0].better
    assert 10 < evaluated.run(500, **SURE)["a"] < 500
    assert evaluated.results().comparisons[0].better == "a"


def test_a_policy_that_joins_with_added_episodes_has_the_looks_of_its_rivals():
    evaluated = Evaluated(playing(a=1, b=0))
    evaluated.run(100)
    evaluated.add("twin", playing(twin=1)["twin"])
    assert evaluated.run(500, **SURE) == {"a": 500, "b": 100, "twin": 500}
    own, rivals = (evaluated.ledger.alphas_of(name, [None]) for name in ("twin", "a"))
    assert (own, own[100], own[500]) == (rivals, 0.05, 0.0005)


def test_a_policy_that_joins_may_stop_early_against_rivals_that_have_played_all():
    evaluated = Evaluated(playing(a=1, b=0.5))
    evaluated.run(500)
    evaluated.add("bad", made_up([0] * 500))
    evaluated.add("close", made_up([0] * 6 + [1] * 494))
    counts = evaluated.run(500, **SURE)
    assert counts["bad"] < 100 < counts["a"] == counts["close"] == 500
    # Its early looks have used up half of the 5%, although its rival has had none.
    assert evaluated.results().between("a", "close").p_value == pytest.approx(2 / 2**6 * 0.05 / 0.024)


def test_the_new_episodes_of_a_checkpoint_get_no_second_five_percent():
    evaluated = Evaluated(playing(a=0.5, b=0.5))
    evaluated.run(20)
    evaluated.add("again", playing(again=0.5)["again"], numbers=(40, 80))
    evaluated.run(40)
    assert evaluated.ledger.looks["again"].alpha == 0.001


def test_other_tasks_are_a_further_look_although_there_are_as_many():
    first, same, other = (Extent.of(50, tasks, False) for tasks in ("ab", "ba", "ac"))
    assert [alphas_of([first, it]) for it in (same, other)] == [{50: 0.05}, {50: 0.001}]


def test_a_trial_run_that_could_tell_nothing_is_no_look():
    scores = {"a": made_up([1] * 50), "b": made_up([0] * 50, first_seed=1000)}
    for episodes, better, alpha in (3, None, 0.05), (4, "a", 0.001):
        evaluated = Evaluated(scores)
        evaluated.run(episodes)
        assert evaluated.results().comparisons[0].better == better
        assert "further look" not in evaluated.results().verdict
        evaluated.run(50)
        assert evaluated.results().policies["a"].alpha == alpha


def test_a_lone_policy_is_not_charged_for_added_episodes():
    evaluated = Evaluated(scores := playing(a=0.8))
    evaluated.run(10)
    evaluated.run(500)
    assert evaluated.results() == analyse(scores)


def test_added_episodes_do_not_make_a_gate_without_a_margin_easier_to_pass():
    scores = {"a": made_up([1] * 31 + [0] * 9), "b": made_up([1] * 40)}
    evaluated, require = Evaluated(scores), {"policy": "a", "notWorseThan": "b"}
    for episodes in 20, 40:
        evaluated.run(episodes, require=require)
    assert (evaluated.results().comparisons[0].better, evaluated.results().requirement.met) == (None, False)


def test_all_looks_of_any_history_add_up_to_no_more_than_five_percent():
    for history in itertools.product(
        [Extent(n, 1, stops) for n in (15, 100, 900) for stops in (0, 1)], repeat=3
    ):
        alphas = {}
        for length in 1, 2, 3:
            now = alphas_of(history[:length])
            assert all(alphas.get(count, alpha) == alpha for count, alpha in now.items())
            alphas |= now
        assert sum(min(alpha, 0.048) for alpha in alphas.values()) <= 0.05


@pytest.mark.parametrize(("p_value", "better"), [(0.047, "a"), (0.049, None)])
def test_students_test_leaves_the_reserve_to_later_looks(p_value, better):
    noise = np.array([-1.0, 1.0] * 15)
    returns = noise + stats.t.isf(p_value / 2, 29) * stats.sem(noise)
    [it] = analyse({"a": made_up(returns.tolist()), "b": made_up([0.0] * 30)}).comparisons
    assert (it.p_value, it.better, it.difference_ci95[0] > 0) == (
        pytest.approx(p_value),
        better,
        bool(better),
    )
    assert (it.p_adjusted == it.p_value) == bool(better)


def test_stop_is_refused_where_there_is_nothing_to_decide():
    with pytest.raises(ValueError, match="stop needs something to decide"):
        make_job(evaluate={"episodes": 9, "policies": [{"name": "a"}], **SURE})
