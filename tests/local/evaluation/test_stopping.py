"""`stop: whenSure` on a fleet."""

import json
import signal

import pytest

import gymfleet
from gymfleet.runs.evaluate.stored import compare_runs, read_run
from gymfleet.storage.disk import Disk
from tests.local.commands import Run
from tests.local.evaluation.conftest import TASKS
from tests.support.episodes import open_dataset, read_table
from tests.support.jobs import write_job
from tests.support.paths import EXAMPLES
from tests.support.scores import plain_successes, policy
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
REACHES = {"far": 0.9, "near": 0.65}
POLICIES = {
    name: {"policy": "scored_envs:reaching", "policy_kwargs": {"reach": it}} for name, it in REACHES.items()
}


@pytest.fixture(scope="module")
def stopped(fleet, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stopped")
    return folder, fleet.evaluate(POLICIES, episodes=250, stop="whenSure", output=folder)


def test_it_stops_after_a_whole_round_and_every_file_has_the_same_intervals(stopped):
    folder, results = stopped
    far = results["policies"]["far"]
    count = far["episodes"] // 2
    assert 10 < count < 100
    assert (results["stopped_early"], far["complete"], results["comparisons"][0]["better"]) == (
        True,
        True,
        "far",
    )
    for name, reach in REACHES.items():
        for task, figures in results["policies"][name]["tasks"].items():
            assert (figures["episodes"], figures["successes"]) == (
                count,
                sum(plain_successes(reach, count, task)),
            )
    assert (
        len(read_table(folder))
        == len((folder / "scores/episodes.jsonl").read_text().splitlines())
        == 4 * count
    )
    info = json.loads((folder / "policies/far/eval_info.json").read_text())
    assert info["overall"]["pc_success_ci95"] == [100 * bound for bound in far["success_ci95"]]
    for name in "report.html", "paper/tables.md":
        text = (folder / name).read_text()
        assert "stopped early" in text
        assert f"{100 * far['success_ci95'][0]:.1f}%" in text
    compared = compare_runs([read_run(Disk(folder))])[0].model_dump()
    assert (compared["policies"], compared["comparisons"]) == (results["policies"], results["comparisons"])


def test_it_stops_at_the_same_episode_on_another_fleet_amid_kills_and_after_a_resume(
    stopped, tmp_path, leftovers
):
    env = {"factory": "scored_envs:Aim", "tasks": TASKS, "kwargs": {"seconds": 0.01}}
    policies = [policy("far", 0.9, dies=str(tmp_path / "died")), policy("near", 0.65)]
    evaluate = {"episodes": 250, "stop": "whenSure", "policies": policies}
    running = Run(write_job(tmp_path, env=env, evaluate=evaluate), "--output=out", cwd=tmp_path)
    lines = tmp_path / "out/scores/episodes.jsonl"
    wait_for(lambda: lines.exists() and lines.read_text().count("\n") > 20, "the first turn")
    running.process.send_signal(signal.SIGKILL)
    assert (running.finish().status, (tmp_path / "out/summary.json").exists()) == (-9, False)
    manifest = write_job(
        tmp_path, env=env, evaluate=evaluate | {"parallelPolicies": 2}, simulatorsPerReplica=3
    )
    results = Run(manifest, "--output=out", "--resume", "--json", cwd=tmp_path).finish().summary
    assert (tmp_path / "died").exists()
    assert (results["verdict"], results["comparisons"]) == (stopped[1]["verdict"], stopped[1]["comparisons"])


def test_a_gate_stops_with_the_trajectories_of_its_episodes(fleet, tmp_path):
    arguments = {"episodes": 250, "stop": "whenSure", "output": tmp_path, "trajectories": True}
    results = fleet.evaluate({"far": POLICIES["far"]}, require={"min_success_rate": 0.7}, **arguments)
    count = results["policies"]["far"]["episodes"] // 2
    assert (results["requirement"]["met"], 10 < count < 100) == (True, True)
    assert open_dataset(tmp_path / "trajectories/far/small").total_episodes == count
    with pytest.raises(gymfleet.UsageError, match="stop needs something to decide"):
        fleet.evaluate({"far": POLICIES["far"]}, episodes=250, stop="whenSure")


@pytest.mark.long
def test_the_example_stops_early(tmp_path):
    finished = Run(EXAMPLES / "stop-when-sure.yaml", "--output=out", cwd=tmp_path).finish()
    assert finished.status == 0, finished.stderr
    assert finished.stdout.splitlines()[-1].startswith("spin is better than angle")
    assert "stopped early, after 45 episodes each" in finished.stdout
