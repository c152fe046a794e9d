import json

import numpy as np
import pytest
from gymnasium import spaces

from gymfleet.external.spaces import declaration_of, declared_space, from_json, to_json

SPACES = [
    spaces.Box(np.float32([-np.inf, 0]), np.float32([1, np.inf])),
    spaces.Box(0, 255, (2, 2, 3), np.uint8),
    spaces.Box(-np.inf, np.inf, (), np.float64),
    spaces.Dict(
        {
            "a": spaces.Discrete(3, start=-1),
            "b": spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3])]),
        }
    ),
]


@pytest.mark.parametrize("space", SPACES)
def test_spaces_and_their_values_come_back_from_json(space):
    assert declared_space(json.loads(json.dumps(declaration_of(space), allow_nan=False)), "it") == space
    value = space.sample()
    back = from_json(space, json.loads(json.dumps(to_json(value))), "it")
    np.testing.assert_equal(back, value)
    assert back in space


@pytest.mark.parametrize(
    "declaration",
    [
        {"Box": {}},
        {"discrete": 0},
        {"discrete": True},
        {"multiDiscrete": []},
        {"box": {"shape": [2], "low": 1, "high": 0}},
        {"box": {"shape": [2], "low": [1, 2, 3]}},
        {"box": {"shape": [2], "dtype": "text"}},
        {"box": {"shape": [2], "dtype": "uint8", "high": 300}},
        {"box": {"shape": [10**6, 10**6]}},
        {"box": {"shape": [2], "min": 0}},
        {"tuple": [3]},
    ],
)
def test_a_wrong_declaration_is_named(declaration):
    with pytest.raises(ValueError, match=r"^actionSpace"):
        declared_space(declaration, "actionSpace")


def test_a_space_without_a_json_form_is_refused():
    with pytest.raises(ValueError, match=r"Text.* is not supported"):
        declaration_of(spaces.Tuple([spaces.Text(3)]))
