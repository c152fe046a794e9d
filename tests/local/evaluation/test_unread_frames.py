"""Frames inside a chunk, from the policy to the simulator."""

import time

import numpy as np
import pytest

import gymfleet
from tests.local.policies.test_served import server
from tests.samples.drawing_envs import STEPS
from tests.support.episodes import read_table
from tests.support.jobs import write_job

pytestmark = pytest.mark.slow
LOOK = {"policy": "drawing_envs:look", "chunk": 4}
# After the reset and after steps 4 and 8. The episode ends inside its third chunk.
READ = 3


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    spec = {"env": {"factory": "drawing_envs:OwnCamera"}, "envsPerSimulator": 2}
    with gymfleet.launch(write_job(tmp_path_factory.mktemp("fleet"), **spec)) as fleet:
        yield fleet


def test_an_evaluation_draws_only_what_its_policies_read_and_scores_the_same(fleet, tmp_path):
    served = {"server": server("openpi", adapter="drawing_envs:ask"), "chunk": 4}
    policies = {"beside": LOOK, "shared": LOOK | {"shared": True}, "served": served}
    skipped, drawn = tmp_path / "skipped", tmp_path / "drawn"
    fleet.evaluate(policies, episodes=3, metrics=["draws"], output=skipped)
    fleet.evaluate(policies, episodes=3, metrics=["draws"], output=drawn, trajectories=True)
    skipped, drawn = read_table(skipped), read_table(drawn)
    assert [float(row.pop("draws")) for row in skipped] == [READ] * 9
    assert [float(row.pop("draws")) for row in drawn] == [1 + STEPS] * 9
    assert skipped == drawn


def test_an_evaluation_says_where_each_policys_time_went(tmp_path):
    def slow(observations):
        time.sleep(0.2)
        return np.zeros((len(observations), 4, 1), np.float32)

    spec = {"env": {"factory": "drawing_envs:Dot", "kwargs": {"seconds": 0.03}}}
    policies = {"quick": LOOK, "slow": {"policy": slow, "chunk": 4}}
    with gymfleet.launch(write_job(tmp_path, rendering={"observe": "pixels"}, **spec)) as fleet:
        spent = fleet.evaluate(policies, episodes=6, output=tmp_path / "out")["time"]
    parts = ("env", "drawing", "policy", "gymfleet", "waiting")
    assert {name: max(parts, key=it.get) for name, it in spent.items()} == {
        "quick": "drawing",
        "slow": "policy",
    }
    assert sum(spent["quick"][part] for part in parts) == pytest.approx(1, abs=0.005)
    assert spent["quick"]["advice"].startswith("Drawing takes the most time: raise chunk, or ")
    assert spent["slow"]["advice"].replace("'", "&#39;") in (tmp_path / "out/report.html").read_text()


def test_a_sampler_gets_every_frame(fleet):
    with fleet.sampler(**LOOK) as sampler:
        for steps in [*sampler.episodes(2), *sampler.fragments(3, total=12)]:
            assert np.all(steps.observations["pixels"] > 0)
            assert steps.infos[-1]["draws"] == 1 + getattr(steps, "start", 0) + len(steps)
