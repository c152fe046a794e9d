import numpy as np
import pytest

from gymfleet.episodes.success import USUAL_RULE, SuccessWatch, success_flags


def watched(*infos, rule=USUAL_RULE):
    watch = SuccessWatch(rule, infos[:1])
    watch.add(infos[1:])
    return watch


@pytest.mark.parametrize("key", ["is_success", "success", "won"])
@pytest.mark.parametrize(
    ("value", "verdict", "oddity"),
    [
        (True, True, None),
        (np.float32(1), True, None),
        (np.array([True]), True, None),
        (3, True, None),
        (0.0, False, None),
        (-1, False, None),
        (None, None, None),
        (0.25, False, "0.25"),
        (np.array([0.5]), False, "0.5"),
        (float("nan"), None, "nan"),
        ("False", None, "'False'"),
        ({"task": True}, None, "{'task': True}"),
        (np.array([True, False]), None, "array([ True, False])"),
    ],
)
def test_only_true_or_a_count_is_a_success(key, value, verdict, oddity):
    rule = ("won", None) if key == "won" else USUAL_RULE
    watch = watched({}, {key: value}, rule=rule)
    assert watch.verdicts(faulted=False) == (verdict,) * 3
    assert watch.oddity == (oddity and f"{key} was {oddity}")
    assert success_flags([{key: value}], rule) == [bool(verdict)]


def test_the_reset_is_noted_and_is_no_step():
    watch = watched({"success": True}, {"success": False})
    assert (watch.at_reset, watch.verdicts(faulted=False)[0]) == (True, False)
    assert [watched(info).at_reset for info in ({"is_success": 0}, {})] == [False, None]
