import re

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from gymfleet.episodes.batches import SpaceMismatch, stack, unstack
from tests.samples.sample_envs import any_space
from tests.support.episodes import assert_identical

BOX = spaces.Box(-1, 1, (2,), np.float32)


def test_batches_are_gymnasiums():
    space = any_space()
    space.seed(0)
    values = [space.sample() for _ in range(3)]
    batch = stack(space, values, "x", cast=True)
    assert_identical(batch, concatenate(space, values, create_empty_array(space, 3)))
    assert_identical(stack(space, unstack(space, batch, 3, "x"), "x"), batch)


def test_a_dtype_that_differs_from_the_spaces_is_kept_unless_cast():
    values = [np.array([0.1, 0.2])]
    assert (stack(BOX, values, "x").dtype, stack(BOX, values, "x", cast=True).dtype) == (
        np.float64,
        np.float32,
    )


def test_rows_do_not_change_when_a_policy_reuses_its_output():
    output = np.zeros((1, 2))
    [action] = unstack(BOX, output, 1, "x")
    output += 1
    assert action.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("space", "batch", "expected"),
    [
        (BOX, np.zeros(2), "x must have shape (2, 2), one row for each observation, not shape (2,)"),
        (BOX, None, "not None"),
        (BOX, [[1, 2], [3]], "is not an array"),
        (BOX, [["a", "b"], ["c", "d"]], "must hold numbers"),
        (spaces.Discrete(2), [0.5, 1.0], "must hold integers"),
        (spaces.Dict(a=BOX), {"b": 1}, "must be a dict with the keys ['a'], not the keys ['b']"),
        (spaces.Dict(a=BOX), {"a": 1}, "x['a'] must have shape"),
        (spaces.Tuple([BOX, BOX]), (np.zeros((2, 2)),), "must be a tuple of 2"),
        (spaces.Text(3), "ab", "must be a sequence of 2"),
    ],
)
def test_misfit_actions_are_explained(space, batch, expected):
    with pytest.raises(SpaceMismatch, match=re.escape(expected)):
        unstack(space, batch, 2, "x")


def test_an_observation_key_outside_the_space_is_not_dropped():
    with pytest.raises(SpaceMismatch, match="'extra'"):
        stack(spaces.Dict(a=BOX), [{"a": np.zeros(2), "extra": 1}], "x")


@pytest.mark.parametrize("value", [0.7, 300, -1, np.nan])
def test_a_policy_never_sees_a_value_changed_to_fit_its_space(value):
    image = spaces.Box(0, 255, (1,), np.uint8)
    assert_identical(stack(image, [[7.0]], "x", cast=True), np.array([[7]], np.uint8))
    with pytest.raises(SpaceMismatch, match=f"x holds {value}, which its space's uint8 cannot"):
        stack(image, [[value]], "x", cast=True)
