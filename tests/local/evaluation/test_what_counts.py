"""Which episodes enter a rate, and as what."""

import gymnasium
import pytest

import gymfleet
from tests.support.episodes import read_table

pytestmark = pytest.mark.slow


def test_rates_and_gates_count_only_what_a_policy_did(tmp_path):
    class Drawer(gymnasium.Env):
        """Start 0 is open already, and there is no start 7. The action 1 opens it, and 0 goes a quarter."""

        observation_space = action_space = gymnasium.spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.is_open = range(7)[options["start"]] == 0
            return 0, {"is_success": self.is_open}

        def step(self, action):
            return 0, 0.0, True, False, {"is_success": 1.0 if action or self.is_open else 0.25}

    spec = {"env": {"resetOptions": {"start": "$episode"}}}
    policies = {"base": lambda rows: [1] * len(rows), "new": lambda rows: [0] * len(rows)}
    require = {"policy": "new", "not_worse_than": "base"}
    with gymfleet.launch(spec, env=Drawer) as fleet:
        results = fleet.evaluate(policies, episodes=8, require=require, output=tmp_path)
    keys = ("episodes", "unplayed", "judged", "successes", "solved_at_reset")
    assert [[it[key] for key in keys] for it in results["policies"].values()] == [
        [8, 1, 7, 7, 1],
        [8, 1, 7, 1, 1],
    ]
    assert [row["success"] for row in read_table(tmp_path) if row["policy"] == "new"] == [*"1000000", ""]
    assert results["requirement"] == {"met": False, "message": "new is worse than base"}
    said = ["is_success was 0.25", "1 of 8 episodes were solved", "could not be played", "IndexError"]
    assert [text for text in said if not any(text in warning for warning in results["warnings"])] == []
