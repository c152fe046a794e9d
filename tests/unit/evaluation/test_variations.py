"""How variations are named, checked, compared and put into words."""

import pytest
from pydantic import ValidationError

from gymfleet.runs.evaluate.ledger import Ledger, PolicyRecord, VariationRecord
from gymfleet.runs.evaluate.paths import file_name
from gymfleet.runs.evaluate.results import Results
from gymfleet.runs.evaluate.variations import showing
from gymfleet.runs.evaluate.variations.comparing import compare_variations, varied_scores
from gymfleet.runs.evaluate.variations.policies import varied_name
from gymfleet.wire.variation import Variation
from tests.support.jobs import make_job
from tests.support.scores import made_up

ODD = [1, "1", True, "true", None, 1e300, [1, 2], {"a": 1}, "", "</p> $\\frac$\n任务", "x" * 900, "x" * 901]


def results_of(as_written, setting, outcomes_by_value):
    ledger, env = Ledger(None), make_job().spec.env
    ledger.record.episodes = len(as_written)
    played = [("a", None, as_written)]
    for value, outcomes in outcomes_by_value:
        record = VariationRecord(policy="a", against="a", setting=setting, value=value)
        played.append((varied_name("a", Variation(setting, value)), record, outcomes))
    for name, record, outcomes in played:
        ledger.record.policies[name] = PolicyRecord(label="", definition={}, variation=record)
        for score in made_up(outcomes, start=name):
            ledger.add(name, score, None)
    return Results(variations=compare_variations(ledger, env, varied_scores(ledger, env, ()), {}))


def test_variations_are_paired_although_their_starts_differ_and_corrected_together():
    outcomes = [(1, [1] * 14 + [0] * 6), (2, [1] * 8 + [0] * 12), (4, [0] * 20)]
    results = results_of([1] * 20, "actionDelay", outcomes)
    assert [it.difference for it in results.variations] == pytest.approx([-0.3, -0.6, -1])
    assert [it.p_value for it in results.variations] == pytest.approx([2 / 2**6, 2 / 2**12, 2 / 2**20])
    assert [it.p_adjusted for it in results.variations] == pytest.approx([2 / 2**6, 4 / 2**12, 6 / 2**20])
    assert showing.what_hurts(results) == [
        "actionDelay=4 hurts a most: its success rate falls from 100.0% to 0.0% (p < 0.001). "
        "actionDelay=2 and actionDelay=1 hurt it too."
    ]


def test_too_few_episodes_do_not_pass_for_robustness():
    results = results_of([1] * 5, "actionDelay", [(1, [1] * 5), (4, [0] * 5)])
    assert showing.what_hurts(results) == [
        "No variation was shown to hurt a. Under actionDelay=4 its success rate falls from 100.0% to 0.0%, "
        "but 5 episodes cannot tell that from chance."
    ]


def test_a_value_under_which_every_episode_faults_gets_a_warning():
    results = results_of([1.0, 2.0], "kwargs.g", [("heavy", ["fault"] * 2), (99, [0.0, "fault"])])
    [warning] = showing.warnings_of(results)
    assert warning.startswith("the simulator faulted in every episode of a+kwargs.g=heavy;")


def test_an_earlier_variation_is_left_out_once_its_policy_has_played_other_episodes():
    ledger, env = Ledger(None), make_job().spec.env
    varied = VariationRecord(policy="a", against="a", setting="actionDelay", value=1)
    for name, variation in ("a", None), ("late", varied):
        ledger.record.policies[name] = PolicyRecord(
            label="", definition={}, variation=variation, numbers=(2, 4)
        )
        for score in made_up([1] * 8):
            ledger.add(name, score, None)
    assert list(varied_scores(ledger, env, ())) == ["a", "late"]
    ledger.record.policies["a"].numbers = 4, 8
    assert not varied_scores(ledger, env, ())


def test_odd_values_have_names_of_their_own_and_can_be_drawn():
    results = results_of([1.0, 2.0, 4.0], "kwargs.x", [(value, [2.0, 1.0, "fault"]) for value in ODD])
    files = {file_name(it.name) for it in results.variations}
    assert (len(files), max(map(len, files)) < 80) == (len(ODD), True)
    assert showing.what_hurts(results)[0].startswith("No variation was shown to hurt a.")
    assert "</p>" not in showing.chart_of(results).svg


def test_a_name_is_the_same_after_kubernetes_has_stored_the_value():
    given, stored = {"b": [10.0, 1e-3], "a": -0.0}, {"a": 0, "b": [10, 0.001]}
    assert str(Variation("kwargs.x", given)) == str(Variation("kwargs.x", stored))


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({"kwarg.g": [1]}, "did you mean kwargs.g"),
        ({"kwargs": [1]}, "needs a name"),
        ({"kwargs.g": 2}, "needs a list"),
        ({"kwargs.g": []}, "needs a list"),
        ({"kwargs.g": [10, 10.0]}, "has 10 twice"),
        ({"kwargs.g": [float("nan")]}, "give finite numbers"),
        ({"actionDelay": [0.5]}, "takes whole numbers from 0"),
        ({"chunk": [True]}, "takes whole numbers from 1"),
        ({"actionNoise": [-1]}, "takes deviations"),
    ],
)
def test_a_mistake_in_vary_is_named(vary, message):
    with pytest.raises(ValidationError, match=message):
        make_job(evaluate={"episodes": 1, "policies": [{"name": "a"}], "vary": vary})
