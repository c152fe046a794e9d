"""Runs that look more than once: with checkpoints, with variations, and on a folder that is added to."""

import pytest

from tests.local.in_process import workers_in_process
from tests.support.datasets import run_at
from tests.support.jobs import make_job
from tests.support.scores import policy

pytestmark = pytest.mark.slow
ENV = {"factory": "scored_envs:Aim"}
SURE = {"episodes": 200, "stop": "whenSure"}


@pytest.fixture(scope="module")
def workers():
    with workers_in_process(env=ENV) as workers:
        yield workers


@pytest.fixture
def play(workers, tmp_path):
    def play(**evaluate):
        with run_at(tmp_path / "out", make_job(env=ENV, evaluate=evaluate), "asked") as run:
            run.play(workers)
        assert not run.outcome.failure
        assert {it.state for it in run.status().evaluation.policies} == {"Finished"}
        return run.outcome.result

    return play


@pytest.fixture
def entry(tmp_path):
    for step, reach in enumerate([0.1, 0.6, 0.9, 0.1], 1):
        (tmp_path / f"model-{step}").write_text(str(reach))
    return {"name": "net", "policy": "scored_envs:trained", "checkpoints": f"{tmp_path}/model-*"}


def test_checkpoints_are_dropped_and_the_best_plays_as_many_new_episodes(play, entry):
    results = play(policies=[entry], **SURE)
    curve, counts = results["curves"]["net"], [it["episodes"] for it in results["policies"].values()]
    assert (curve["best_step"], curve["behind_best"]) == (3, [True, True, False, True])
    assert counts[0] == counts[3] < counts[1] == counts[2] == curve["best_on_new_episodes"]["episodes"] < 200
    assert results["verdict"].count("stopped early") == 1
    again = play(policies=[entry], **SURE)
    assert (again["curves"], again["time"]) == (results["curves"], {})


def test_a_gate_on_checkpoints_stops_the_new_episodes_once_it_is_sure(play, entry):
    require = {"policy": "net", "minSuccessRate": 0.5, "notWorseThan": "old"}
    results = play(policies=[entry, policy("old", 0.3)], require=require, **SURE)
    replay = results["curves"]["net"]["best_on_new_episodes"]
    assert (results["requirement"]["met"], replay["stopped_early"], replay["complete"]) == (True, True, True)


def test_a_variation_that_hurts_stops_and_one_that_does_not_plays_on(play, monkeypatch):
    monkeypatch.setattr("gymfleet.runs.evaluate.work.require_playable", lambda *_: None)  # it needs Ray
    results = play(policies=[policy("far", 0.9)], vary={"policyKwargs.reach": [0.1, 0.9]}, **SURE)
    outcomes = [
        (it["stopped_early"], it["significant"], it["episodes"] < 200) for it in results["variations"]
    ]
    assert outcomes == [(True, True, True), (False, False, False)]
    assert (results["stopped_early"], results["policies"]["far"]["episodes"]) == (True, 200)
    assert "1 of 2 variations stopped early" in results["verdict"]


def test_episodes_that_are_added_to_a_folder_are_a_second_look(play, tmp_path):
    policies = [policy("far", 0.9), policy("near", 0.65)]
    looks = [play(policies=policies, episodes=episodes) for episodes in (6, 100)]
    outcomes = [(it["policies"]["far"]["alpha"], it["comparisons"][0]["better"]) for it in looks]
    assert outcomes == [(0.05, None), (0.001, "far")]
    assert "repeated looks" in (tmp_path / "out/report.html").read_text()
    assert play(policies=[policy("late", 0.5)], episodes=100)["policies"]["late"]["alpha"] == 0.001
