import pytest

from gymfleet.runs.evaluate.analysis import analyse
from gymfleet.runs.evaluate.gate import judge
from gymfleet.spec.evaluate import Require
from tests.support.scores import made_up

GOOD, POOR, CLOSE = [1] * 18 + [0] * 2, [1] * 8 + [0] * 12, [1] * 16 + [0] * 4


def gate(scores, unfinished=None, **fields):
    return judge(analyse(scores, unfinished=unfinished or {}), scores, Require.model_validate(fields))


def against(new, base, bystanders=(), **fields):
    scores = {str(n): made_up(it) for n, it in enumerate(bystanders)}
    scores |= {"base": made_up(base), "new": made_up(new)}
    return gate(scores, policy="new", notWorseThan="base", **fields)


@pytest.mark.parametrize(
    ("fields", "met"),
    [
        ({"policy": "good", "minSuccessRate": 0.9}, True),
        ({"policy": "good", "minSuccessRate": 0.91}, False),
        ({"policy": "good", "minMeanReturn": 0.95}, False),
        ({"policy": "close", "notWorseThan": "good"}, True),
        ({"policy": "close", "notWorseThan": "good", "margin": 0.1}, False),
        ({"policy": "good", "notWorseThan": "close", "margin": 0.15}, True),
        ({"policy": "poor", "notWorseThan": "good", "minSuccessRate": 0}, False),
        ({"policy": "good", "notWorseThan": "broken"}, False),
        ({"policy": "good", "notWorseThan": "unjudged"}, False),
        ({"policy": "unjudged", "minSuccessRate": 0}, False),
    ],
)
def test_require(fields, met):
    scores = {"good": made_up(GOOD), "close": made_up(CLOSE), "poor": made_up(POOR), "broken": []}
    assert gate(scores | {"unjudged": made_up([1.0], "other")}, {"broken": "why"}, **fields).met is met


@pytest.mark.parametrize("margin", [{}, {"margin": 0.5}])
@pytest.mark.parametrize("new", [[0] * 8, [1] * 8])
def test_bystanders_change_nothing(new, margin):
    alone = against(new, [1] * 8, **margin)
    assert against(new, [1] * 8, [[1] * 8, [1] * 8, [0] * 8], **margin) == alone
    assert alone.met is bool(new[0])


@pytest.mark.parametrize(
    ("new", "base", "margin"),
    [
        ([0] * 5, [1] * 5, {}),
        ([1] * 5, [1] * 5, {}),
        ([0] * 50, [1] * 4 + [0] * 46, {}),
        ([1.0] * 5, [9.0, 8.0, 9.0, 7.0, 9.0], {}),
        ([3.0, 4.0], [3.0, 4.0], {"margin": 1000}),
        ([0.0] * 50, [0.0] * 50, {"margin": 1}),
    ],
)
def test_a_gate_does_not_pass_on_evidence_that_could_not_have_failed_it(new, base, margin):
    outcome = against(new, base, **margin)
    assert (outcome.met, "could not have shown new to be worse than base" in outcome.message) == (False, True)


def test_a_gate_passes_a_policy_that_is_shown_to_be_better_than_a_weak_one():
    assert against([1] * 20, [1] * 2 + [0] * 18).met


@pytest.mark.parametrize("outcome", [1, 100.0])
def test_equal_episodes_meet_a_margin_once_there_are_enough(outcome):
    met = [against([outcome] * n, [outcome] * n, margin=0.05 * outcome).met for n in (6, 60, 80)]
    assert met == [False, False, True]


def test_a_margin_in_points_is_no_gate():
    assert "for 5 points, write 0.05" in against([0] * 50, [1] * 50, margin=5).message


def test_episodes_that_nobody_could_play_fail_no_gate_unless_they_are_most_of_a_task():
    some = made_up([1, 1, "reset"], "a")
    assert gate({"it": some}, minSuccessRate=1, minMeanReturn=1).met
    outcome = gate({"it": some + made_up([1, "reset", "reset"], "b")}, minMeanReturn=1)
    assert (outcome.met, outcome.message.startswith("most episodes of b could not")) == (False, True)
    assert not gate({"it": made_up([1] + ["reset"] * 99)}, minSuccessRate=0.95).met


def test_returns_without_spread_pass_no_margin_that_equal_ones_would_fail():
    assert not against([499.0] * 6, [500.0] * 6, margin=10).met
    sides = [made_up([500.0] * 6, "a", seed) + made_up([250.0] * 6, "b", seed + 50) for seed in (0, 1000)]
    assert not gate(dict(zip("xy", sides, strict=True)), policy="x", notWorseThan="y", margin=10).met


def test_an_unchanged_policy_is_judged_by_the_spread_of_its_returns_and_not_their_size():
    returns = [-999.0, -1001.0] * 50
    assert against(returns, returns, margin=0.1).met
