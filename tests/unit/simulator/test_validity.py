import numpy as np
import pytest
from gymnasium import spaces

from gymfleet.simulator.validity import (
    RESET_PARTS,
    STEP_PARTS,
    Invalid,
    ObservationChecker,
    valid_parts,
    valid_reward,
)
from tests.support.episodes import assert_identical

INF = np.inf
UNIT = spaces.Box(0, 1, (2,))
HALF_OPEN = spaces.Box(np.float32([0, -INF]), np.float32([INF, 1]))
NAN = np.float32([0, np.nan])


@pytest.mark.parametrize("mode", ["warn", "clip", "fault"])
@pytest.mark.parametrize(
    ("space", "value", "expected"),
    [
        (spaces.Box(-INF, INF, (2,)), NAN, r"observation\[1\] is nan"),
        (UNIT, np.float32([5, INF]), r"observation\[1\] is inf"),
        (HALF_OPEN, np.float32([-INF, 0]), r"observation\[0\] is -inf"),
        (spaces.Discrete(3), float("nan"), "observation is nan"),
        (spaces.Box(0, 255, (2,), np.uint8), NAN, "is nan"),
        (spaces.Dict(a=spaces.Tuple([UNIT])), {"a": (NAN,)}, r"observation\['a'\]\[0\]\[1\] is nan"),
        (spaces.Sequence(UNIT), (NAN,), "is nan"),
        (spaces.Sequence(spaces.Dict(a=UNIT), stack=True), {"a": NAN[None]}, r"\[0, 1\] is nan"),
        (spaces.OneOf([spaces.Discrete(2), UNIT]), (np.int64(1), NAN), "is nan"),
        (spaces.Graph(UNIT, None), spaces.GraphInstance(NAN[None], None, None), r"nodes\[0, 1\] is nan"),
        (UNIT, np.zeros(3), r"has shape \(3,\), and its space has shape \(2,\)"),
        (UNIT, None, "must be numbers, not None"),
        (spaces.Dict(a=UNIT), {"b": NAN}, r"the keys \['a'\], not the keys \['b'\]"),
    ],
)
def test_what_is_invalid_in_every_mode(space, value, expected, mode):
    with pytest.raises(Invalid, match=expected):
        ObservationChecker(space, mode).inspect(value)


@pytest.mark.parametrize(
    ("space", "value"),
    [(HALF_OPEN, np.float32([INF, -INF])), (spaces.Box(0.1, 0.7, (2,)), np.float64([0.1, 0.7]))],
    ids=["allowed infinities", "bounds that float32 has rounded"],
)
def test_what_is_inside(space, value):
    assert ObservationChecker(space, "fault").inspect(value) is value


@pytest.mark.parametrize(
    ("space", "value", "clipped", "finding"),
    [
        (
            UNIT,
            np.float64([0.5, -0.25]),
            np.float64([0.5, 0]),
            "observation[1] is -0.25, below its bound 0.0",
        ),
        (spaces.Discrete(3, start=1), np.int8(4), np.int8(3), "observation is 4, above its bound 3"),
        (spaces.MultiBinary(2), np.int8([2, 0]), np.int8([1, 0]), "observation[0] is 2, above its bound 1"),
        (spaces.MultiDiscrete([2, 5]), np.array([1, 5]), np.array([1, 4]), "[1] is 5, above its bound 4"),
    ],
)
def test_finite_values_outside_the_space(space, value, clipped, finding):
    warning, clipping, before = (
        ObservationChecker(space, "warn"),
        ObservationChecker(space, "clip"),
        value.copy(),
    )
    assert warning.inspect(value) is value
    assert finding in warning.warning
    assert_identical(clipping.inspect(value), clipped)
    assert_identical(value, before)
    with pytest.raises(Invalid, match="outOfSpace is fault"):
        ObservationChecker(space, "fault").inspect(value)


def test_nan_is_still_caught_after_the_one_warning():
    inspector = ObservationChecker(UNIT, "warn")
    inspector.inspect(np.float32([2, 0]))
    with pytest.raises(Invalid, match="is nan"):
        inspector.inspect(NAN)


@pytest.mark.parametrize("reward", [float("nan"), np.float32(INF), -INF, None, "1", np.zeros(2)], ids=repr)
def test_invalid_rewards(reward):
    with pytest.raises(Invalid, match="the reward"):
        valid_reward(reward)


@pytest.mark.parametrize(
    ("result", "parts", "expected"),
    [
        (
            (0, 0.0, False, {}),
            STEP_PARTS,
            r"4 values, and Gymnasium's API has \(observation, reward, terminated",
        ),
        (np.zeros(2), RESET_PARTS, "the result is a ndarray"),
        ((0, None), RESET_PARTS, "the info must be a dict, not None"),
    ],
)
def test_results_of_another_api(result, parts, expected):
    with pytest.raises(Invalid, match=expected):
        valid_parts(result, parts)


@pytest.mark.parametrize("shape", [(), (2,), (40,), (3, 3), (100,)])
@pytest.mark.parametrize("bound", [1, np.inf])
def test_the_quick_tests_of_every_size_pass_only_what_a_close_look_would(shape, bound):
    def with_last(number):
        values = np.zeros(shape)
        values.flat[-1] = number
        return values

    inspector = ObservationChecker(spaces.Box(-bound, bound, shape, np.float64), "warn")
    inspector.inspect(with_last(1))
    assert not inspector.warning
    for _ in range(2):  # values outside are tested another way after the warning
        with pytest.raises(Invalid, match="is nan"):
            inspector.inspect(with_last(np.nan))
        if bound == 1:
            with pytest.raises(Invalid, match="is -inf"):
                inspector.inspect(with_last(-np.inf))
        else:
            inspector.inspect(with_last(-np.inf))
        inspector.inspect(np.full(shape, -1e308))
        assert bool(inspector.warning) == (bound == 1)


@pytest.mark.parametrize("odd", [np.nan, np.inf, 2.0])
def test_the_quick_look_passes_only_what_a_close_one_would_not_mention(odd):
    space = spaces.Dict({"x": spaces.Box(0, 1, (2,))})
    fine, inspector = {"x": np.float32([0, 1])}, ObservationChecker(space, "warn")
    assert inspector.all_pass([fine, fine])
    for other in (
        {"x": np.float32([0, odd])},
        {"x": np.float32([0])},
        {"y": fine["x"]},
        {"x": np.array(["a", "b"])},
    ):
        assert not inspector.all_pass([fine, other])
    inspector.inspect({"x": np.float32([0, 2])})
    assert inspector.all_pass([fine, {"x": np.float32([0, odd])}]) == (odd == 2)
