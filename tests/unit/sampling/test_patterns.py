"""Which pattern's policy an agent gets."""

import pytest

from gymfleet.errors import UsageError
from gymfleet.leasing.agents import assign

NAMES = ["red_0", "red_1", "blue_0", "Goalie?team=1"]


def test_the_most_specific_pattern_wins_in_any_order():
    expected = {"*": ["blue_0"], "red_*": ["red_1"], "red_0": ["red_0"], "Goalie": ["Goalie?team=1"]}
    assert assign(list(expected), NAMES) == assign(list(expected)[::-1], NAMES) == expected


@pytest.mark.parametrize(
    ("patterns", "names", "message"),
    [
        (["*", "red*", "*d_0"], NAMES, "match the agent red_0 equally well"),
        (["*", "red_*"], NAMES[:2], r"'\*' has no agent"),
        (["*"], [], "this env has one agent"),
    ],
)
def test_an_unclear_or_idle_pattern_is_refused(patterns, names, message):
    with pytest.raises(UsageError, match=message):
        assign(patterns, names)
