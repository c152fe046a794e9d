"""Which pattern's policy an agent gets."""

from dataclasses import replace

import pytest
from gymnasium import spaces

from gymfleet.errors import UsageError
from gymfleet.leasing.agents import assign, seated
from tests.support.datasets import described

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


def test_every_task_must_fill_both_seats():
    def task(*agents):
        return replace(described(spaces.Discrete(2)), agents=dict.fromkeys(agents, ()))

    seats, duel = ["red_*", "blue_*"], task("red_0", "blue_0")
    assert seated(seats, [duel, task("red_1", "blue_0")]) == {
        "red_*": ["red_0", "red_1"],
        "blue_*": ["blue_0"],
    }
    for other, message in (task("red_0", "red_1"), "matches no agent"), (task(), "needs a PettingZoo env"):
        with pytest.raises(UsageError, match=message):
            seated(seats, [duel, other])
