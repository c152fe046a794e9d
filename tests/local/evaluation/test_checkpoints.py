"""`checkpoints` and `watchSeconds`, from Python and from a manifest."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import gymfleet
from gymfleet.errors import PolicyError, UsageError
from tests.local.commands import Run
from tests.samples.scored_envs import Aim
from tests.support.episodes import read_table
from tests.support.jobs import write_job
from tests.support.scores import plain_successes
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
TRAINED = "scored_envs:trained"


def write(folder, reaches, name="model_{}.txt"):
    for step, reach in reaches.items():
        path = folder / name.format(step)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(str(reach))


def rate(reach, stop, start=0):
    """The success rate of a plain loop on the fleet's tasks."""
    flags = [it for task in ("small", "large") for it in plain_successes(reach, stop, task)[start:]]
    return pytest.approx(sum(flags) / len(flags))


def loaded(path):
    """Each different checkpoint and content that a factory has read, in order."""
    lines = path.read_text().splitlines() if path.exists() else []
    return list(dict.fromkeys(tuple(line.split()[:2]) for line in lines))


def curve_in(output):
    path = output / "summary.json"
    return json.loads(path.read_text())["curves"]["ppo"] if path.exists() else {"steps": []}


def test_a_curve_equals_a_plain_loops_and_a_resume_scores_only_what_is_new(fleet, tmp_path):
    folder, loads = tmp_path / "run [1]", tmp_path / "loads"
    write(folder, {"0900": 0.2, "1000": 0.9, "10000": 0.1, "2000": "broken"})
    entry = {"checkpoints": folder / "model_*.txt", "policy": TRAINED, "policy_kwargs": {"loads": str(loads)}}
    arguments = {"episodes": 15, "output": tmp_path / "out", "require": {"min_success_rate": 0.7}}
    with pytest.warns(UserWarning, match="ppo@2000 has no result"):
        results = fleet.evaluate({"ppo": entry}, **arguments)
    curve = results["curves"]["ppo"]
    assert list(results["policies"]) == ["ppo@900", "ppo@1000", "ppo@2000", "ppo@10000"]
    assert (curve["steps"], curve["best_step"], list(curve["failed"])) == ([900, 1000, 10000], 1000, ["2000"])
    assert curve["success_rate"] == [rate(0.2, 15), rate(0.9, 15), rate(0.1, 15)]
    assert curve["best_on_new_episodes"]["success_rate"] == rate(0.9, 30, 15)
    assert [(it["a"], it["b"], it["paired"]) for it in results["comparisons"]] == [
        ("ppo@1000", "ppo@900", True),
        ("ppo@1000", "ppo@10000", True),
    ]
    rows = [row for row in read_table(tmp_path / "out") if row["policy"] == "ppo@1000 on new episodes"]
    assert {int(row["task_episode"]) for row in rows} == set(range(15, 30))
    assert "including the latest, at step 10,000" in results["verdict"]
    assert results["requirement"]["met"]
    assert "ppo@1000 on new episodes has a success rate" in results["requirement"]["message"]

    for name in ("model_0900.txt", "model_2000.txt"):
        (folder / name).unlink()
    write(folder, {"1000": 0.3, "10000": 0.1, "11000": 0.6})
    loads.unlink()
    results = fleet.evaluate({"ppo": entry}, resume=True, **arguments)
    curve = results["curves"]["ppo"]
    assert loaded(loads) == [("model_1000.txt", "0.3"), ("model_11000.txt", "0.6")]
    assert len({line.split()[2] for line in loads.read_text().splitlines()}) <= 2, "runners serve again"
    assert (curve["steps"], curve["best_step"]) == ([900, 1000, 10000, 11000], 11000)
    assert curve["success_rate"] == [rate(reach, 15) for reach in (0.2, 0.3, 0.1, 0.6)]
    assert curve["best_on_new_episodes"]["success_rate"] == rate(0.6, 30, 15)
    assert any("model_1000.txt has changed since it was scored" in it for it in results["warnings"])

    compared = Run("out", "--json", cwd=tmp_path, command="compare").finish().summary
    assert (compared["curves"], compared["comparisons"]) == (results["curves"], results["comparisons"])
    with pytest.raises(UsageError, match="was scored with checkpoints"):
        fleet.evaluate({"ppo": entry | {"checkpoints": folder / "*.txt"}}, resume=True, **arguments)


def test_a_watch_begins_before_the_first_holds_nothing_while_it_waits_and_reads_only_whole_files(
    fleet, tmp_path, caplog
):
    folder, loads, output = tmp_path / "run", tmp_path / "loads", tmp_path / "out"
    entry = {"checkpoints": f"{folder}/*.json", "policy": TRAINED, "policy_kwargs": {"loads": str(loads)}}
    workers = fleet.provider.workers
    with ThreadPoolExecutor() as pool:
        watch = pool.submit(fleet.evaluate, {"ppo": entry}, episodes=5, output=output, watch_seconds=600)
        try:
            wait_for(
                lambda: watch.done() or "is empty or does not exist" in caplog.text, "a word on the wait"
            )
            folder.mkdir()
            with (folder / "4.json").open("w") as paused:
                print("0.", end="", file=paused, flush=True)
                write(folder, {1: "broken", 2: 0.2, 3: 0.3}, "{}.json")
                wait_for(lambda: watch.done() or "ppo@1 has no score: loading" in caplog.text, "the failure")
                write(folder, {1: 0.1}, "{}.json")
                wait_for(lambda: watch.done() or curve_in(output)["steps"] == [1, 2, 3], "three scores")
                wait_for(lambda: workers.free_simulators() == 2, "the simulators to be given back")
                paused.write("8")
            wait_for(lambda: watch.done() or 4 in curve_in(output)["steps"], "the fourth score")
        finally:
            [run] = [it for it in fleet.provider.users if hasattr(it, "needs_workers")]
            run._work.checkpoints._seconds = 0.1
        curve = watch.result()["curves"]["ppo"]
    read = [("3.json", "0.3"), ("2.json", "0.2"), ("1.json", "broken"), ("1.json", "0.1"), ("4.json", "0.8")]
    assert (loaded(loads), curve["failed"]) == (read, {})
    assert curve["success_rate"] == [rate(reach, 5) for reach in (0.1, 0.2, 0.3, 0.8)]
    assert curve["best_on_new_episodes"]["success_rate"] == rate(0.8, 10, 5)
    assert (output / "report.html").exists()


@pytest.mark.long
def test_shared_checkpoints_beside_a_baseline_with_listed_seeds_videos_and_trajectories(fleet, tmp_path):
    write(tmp_path, {1: 0.5, 2: 1.0}, "ckpt/step_{}/reach")
    policies = {"ppo": {"checkpoints": f"{tmp_path}/ckpt/*", "policy": TRAINED, "shared": True}}
    policies["r"] = {"policy": "scored_envs:reaching", "policy_kwargs": {"reach": 0}}
    arguments = {"seeds": range(8), "output": tmp_path / "out", "videos": 1, "trajectories": True}
    results = fleet.evaluate(policies, require={"policy": "ppo", "not_worse_than": "r"}, **arguments)
    assert [(it["a"], it["b"]) for it in results["comparisons"]] == [("ppo@2", "r"), ("ppo@2", "ppo@1")]
    assert "It has played no new episodes, so its score may be flattered: the job lists" in results["verdict"]
    assert results["requirement"] == {
        "met": True,
        "message": "ppo@2 was not shown to be worse than r, on the episodes that chose it",
    }
    assert results["videos"]

    write(tmp_path, {2: 0.0}, "ckpt/step_{}/reach")
    results = fleet.evaluate(policies, resume=True, **arguments)
    assert results["policies"]["ppo@2"]["successes"] == 0
    tables = list((tmp_path / "out/trajectories").glob("ppo_2*/*/episodes.csv"))
    assert [row["success"] for it in tables for row in read_table(it.parent)] == ["0"] * 16


@pytest.mark.long
def test_what_cannot_work_is_refused_and_leaves_no_folder(fleet, tmp_path):
    write(tmp_path, {1: "broken"})
    pattern, output = f"{tmp_path}/model_*.txt", tmp_path / "out"
    for entry, message in [
        ({"checkpoints": f"{tmp_path}/other_*.zip"}, "nothing matches .* has model_1.txt"),
        ({"checkpoints": pattern}, "cannot load .*model_1.txt by itself"),
        ({"checkpoints": f"{tmp_path}/model_1.txt"}, r"with \* where the step is"),
        ({"checkpoints": pattern, "server": {"protocol": "openpi"}}, "a server loads its own weights"),
        ({"checkpoints": pattern, "policy": "model.zip"}, "policy is a factory"),
    ]:
        with pytest.raises(UsageError, match=message):
            fleet.evaluate({"ppo": entry}, episodes=2, output=output)
    with pytest.raises(gymfleet.FleetError, match="no checkpoint has come: nothing matches"):
        fleet.evaluate({"ppo": {"checkpoints": f"{tmp_path}/*.zip"}}, episodes=2, watch_seconds=0.5)
    with pytest.raises(PolicyError, match="could not convert"):
        fleet.evaluate({"ppo": {"checkpoints": pattern, "policy": TRAINED}}, episodes=2, output=output)
    assert not output.exists()


@pytest.mark.long
def test_a_killed_watch_goes_on_although_the_trainer_has_changed_its_files_in_the_source(tmp_path):
    entry = {"name": "ppo", "checkpoints": "runs/ckpt/*", "policy": TRAINED}
    entry["policyKwargs"] = {"loads": str(tmp_path / "loads")}
    evaluate = {"episodes": 10, "firstSeed": 100, "policies": [entry], "watchSeconds": 600}
    job, source, output = {"env": {"factory": "scored_envs:Aim"}}, tmp_path / "source", tmp_path / "out"
    manifest = write_job(source, evaluate=evaluate)  # random actions would break Aim
    write(source, {1: 0.2, 2: 0.9}, "runs/ckpt/{}/reach")
    write(source, {"runs/ckpt/state.bin": 1, "runs/replay_buffer.pkl": 1}, "{}")
    checked = Run(manifest, cwd=tmp_path, command="check").finish()
    assert "ppo@2: it loads" in checked.stdout, checked.stdout + checked.stderr
    write_job(source, evaluate=evaluate, **job)
    first = Run(manifest, "--output=out", cwd=tmp_path)
    try:
        wait_for(
            lambda: curve_in(output)["steps"] == [1, 2], lambda: f"both scores: {first.stderr_so_far}", 300
        )
        wait_for(lambda: "Waiting for runs/ckpt/*" in first.stderr_so_far, "a word on the wait")
    finally:
        first.process.send_signal(signal.SIGKILL)
        first.finish()

    shutil.rmtree(source / "runs/ckpt/1")
    write(source, {3: 0.5, 4: "broken"}, "runs/ckpt/{}/reach")
    write(source, {"runs/ckpt/state.bin": 2, "runs/replay_buffer.pkl": 2}, "{}")
    (tmp_path / "loads").unlink()
    write_job(source, evaluate=evaluate | {"watchSeconds": 1}, **job)
    second = Run(manifest, "--output=out", "--resume", cwd=tmp_path).finish()
    assert second.status == 0, second.stderr
    assert "Warning: ppo@4 has no score" in second.stdout
    assert sorted(loaded(tmp_path / "loads")) == [("2", "0.9"), ("3", "0.5"), ("4", "broken")]
    starts = [Aim().reset(seed=seed)[0][0] for seed in range(100, 120)]
    curve = curve_in(output)
    assert curve["success_rate"] == [sum(it < reach for it in starts[:10]) / 10 for reach in (0.2, 0.9, 0.5)]
    assert curve["best_on_new_episodes"]["successes"] == sum(it < 0.9 for it in starts[10:])
