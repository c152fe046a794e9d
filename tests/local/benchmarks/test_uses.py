"""A benchmark by name in each of gymfleet's uses, with PushT and Meta-World."""

import contextlib
import dataclasses
import json
from subprocess import PIPE, Popen

import gymnasium
import numpy as np
import pytest
import yaml

import gymfleet
from gymfleet.cli.benchmarks import _manifest, _table
from gymfleet.cli.main import _parser
from gymfleet.cli.overrides import with_overrides
from gymfleet.spec.benchmarks import BENCHMARKS
from gymfleet.spec.load import load
from tests.local.commands import Run
from tests.local.supervised import fleet_without_ray
from tests.support.episodes import open_dataset, read_table
from tests.support.frames import decoded
from tests.support.jobs import write_job
from tests.support.lerobot import read_info, read_rows
from tests.support.paths import EXAMPLES, GYMFLEET

pytestmark = pytest.mark.slow
SHORT_PUSHT = {"benchmark": "pusht", "maxEpisodeSteps": 6}


def assert_is_pusht(seed, actions, observations):
    """`observations` has one more row than there are actions."""
    with gymnasium.make("gym_pusht:gym_pusht/PushT-v0", obs_type="pixels_agent_pos") as env:
        seen = [env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)]
    np.testing.assert_array_equal(observations["state"], [it["agent_pos"] for it in seen])
    np.testing.assert_array_equal(observations["pixels"]["top"], [it["pixels"] for it in seen])


def test_the_list_says_what_is_installed_and_which_extra_is_missing(tmp_path, monkeypatch):
    assert Run(command="benchmarks", cwd=tmp_path).finish().stdout == f"{_table()}\n"
    lacking = dataclasses.replace(BENCHMARKS["pusht"], packages=["no-such-package", "pygame"])
    monkeypatch.setitem(BENCHMARKS, "pusht", lacking)
    lines = _table().splitlines()[1:]
    rows = {line.split()[0]: " ".join(line.split()[1:]) for line in lines}
    assert list(rows) == list(BENCHMARKS)
    assert rows["metaworld/mt50"].startswith("50 2,500 installed ")
    assert rows["pusht"].startswith("1 50 needs the extra pusht ")


def test_a_reader_that_has_left_is_no_error():
    with Popen([GYMFLEET, "benchmarks"], stdout=PIPE, stderr=PIPE, text=True) as command:
        command.stdout.close()
        assert "BrokenPipe" not in command.stderr.read()
    assert command.returncode == 0


def test_an_unknown_name_gets_the_nearest(tmp_path):
    result = Run("metaworld/mt-50", command="benchmarks", cwd=tmp_path).finish()
    assert (result.status, result.stdout) == (2, "")
    assert "; there are aloha/transfer-cube, " in result.last_line


@pytest.mark.parametrize("name", BENCHMARKS)
def test_each_printed_manifest_is_valid_with_and_without_its_suggestions(tmp_path, name):
    head, spec = _manifest(name).split("\nspec:")
    for text, policies in [(spec, 1), (spec.replace("  # - ", "  - ").replace("\n    # ", "\n    "), 3)]:
        (tmp_path / "job.yaml").write_text(f"{head}\nspec:{text}")
        job = load(tmp_path / "job.yaml").job
        assert (job.spec.env.benchmark, len(job.spec.evaluate.policies)) == (name, policies)


def test_a_printed_manifest_runs_and_its_episodes_can_be_filmed(tmp_path):
    (tmp_path / "job.yaml").write_text(Run("pusht", command="benchmarks", cwd=tmp_path).finish().stdout)
    result = Run("job.yaml", "--episodes=2", "--output=out", cwd=tmp_path).finish()
    assert result.status == 0, result.stderr
    assert "Starting pusht on 1 worker" in result.stderr
    assert [(row["seed"], row["length"]) for row in read_table(tmp_path / "out")] == [
        ("1000", "300"),
        ("1001", "300"),
    ]
    filmed = Run("out", 1, "--output=one.mp4", command="film", cwd=tmp_path).finish()
    assert filmed.status == 0, filmed.stderr
    assert decoded((tmp_path / "one.mp4").read_bytes())[0][0].shape == (384, 384, 3)


def test_more_episodes_than_starts_are_refused_before_anything_starts(tmp_path):
    (tmp_path / "job.yaml").write_text(_manifest("metaworld/mt10"))
    result = Run("job.yaml", "--episodes=51", "--output=out", cwd=tmp_path).finish()
    assert (result.status, (tmp_path / "out").exists()) == (2, False)
    assert "51 episodes of a task, and metaworld/mt10 has 50 starts" in result.last_line


@pytest.mark.parametrize(
    ("rendering", "flags", "mode"),
    [({}, [], "none"), ({}, ["--videos=1"], "egl"), ({"mode": "xvfb"}, ["--videos=1"], "xvfb")],
)
def test_the_flag_videos_brings_the_benchmarks_rendering_mode(tmp_path, rendering, flags, mode):
    path = write_job(tmp_path, env={"benchmark": "metaworld/mt10"}, rendering=rendering)
    job = with_overrides(load(path), _parser().parse_args(["run", str(path), "--episodes=3", *flags]))
    assert job.spec.rendering.mode == mode


@pytest.mark.parametrize(("typed", "is_path"), [("lerobot/act_pusht", False), ("outputs/act", True)])
def test_the_flag_policy_makes_a_path_absolute_and_leaves_a_hub_id(tmp_path, monkeypatch, typed, is_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "outputs").mkdir()
    path = write_job(tmp_path / "job", env={"benchmark": "pusht"}, collect={"episodes": 1})
    job = with_overrides(load(path), _parser().parse_args(["run", str(path), "--policy", typed]))
    assert job.spec.collect.policy == (str(tmp_path / typed) if is_path else typed)


def test_a_fleet_samples_collects_and_steps_as_the_package_does(tmp_path):
    with gymfleet.launch({"env": SHORT_PUSHT, "envsPerSimulator": 2}) as fleet:
        with fleet.sampler("random") as sampler:
            episodes = list(sampler.episodes(2))
        fleet.collect("random", episodes=2, output=tmp_path / "minari")
        fleet.collect("random", episodes=2, output=tmp_path / "lerobot", format="lerobot")
        with contextlib.closing(fleet.vector_env(2)) as envs:
            firsts, _ = envs.reset(seed=5)

    for episode in episodes:
        assert_is_pusht(episode.seed, episode.actions, episode.observations)
    dataset = open_dataset(tmp_path / "minari")
    for row, episode in zip(read_table(tmp_path / "minari"), dataset, strict=True):
        assert_is_pusht(int(row["seed"]), episode.actions, episode.observations)
    rows = read_rows(tmp_path / "lerobot")
    states = np.concatenate([episode.observations["state"][:-1] for episode in dataset], dtype=np.float32)
    np.testing.assert_array_equal([row["observation.state"] for row in rows], states)
    assert rows[0]["observation.images.top"].shape == (96, 96, 3)
    assert rows[0]["task"] == BENCHMARKS["pusht"].spec["env"]["instruction"]
    assert read_info(tmp_path / "lerobot")["fps"] == 10
    assert_is_pusht(6, [], {"state": firsts["state"][1:], "pixels": {"top": firsts["pixels"]["top"][1:]}})


def test_an_id_with_a_namespace_needs_no_imports():
    with fleet_without_ray(1, env={"id": "gym_pusht/PushT-v0"}) as fleet, fleet.env() as env:
        assert env.reset(seed=0)[0].shape == (5,)


def test_stable_baselines3_trains_on_a_benchmarks_camera():
    from stable_baselines3 import PPO

    from gymfleet.integrations.sb3 import FleetVecEnv

    with fleet_without_ray(1, env=SHORT_PUSHT, envsPerSimulator=2) as fleet:
        model = PPO("MultiInputPolicy", FleetVecEnv(fleet, 2), n_steps=8, batch_size=16, n_epochs=1)
        camera = next(model.policy.features_extractor.extractors["pixels/top"].parameters())
        before = camera.clone()
        model.learn(16)
    assert not camera.equal(before)


@pytest.mark.parametrize("name", ["pusht", pytest.param("metaworld/mt10", marks=pytest.mark.long)])
def test_check_passes(tmp_path, name):
    manifest = write_job(tmp_path, env={"benchmark": name, "maxEpisodeSteps": 10})
    report = Run(manifest, "--json", command="check", cwd=tmp_path).finish().summary
    found = {check["name"]: check["detail"] for check in report["checks"] if check["status"] == "pass"}
    assert len(found) == len(report["checks"]), report
    assert found["seeds"] == "one seed gives one episode, and another seed another"
    assert found["frame"].startswith("96 x 96 x 3" if name == "pusht" else "this job needs no frames")
    assert "tasks" not in found  # a worker tries only a benchmark's first task


@pytest.mark.long
def test_a_fault_replays_from_its_own_stored_start(tmp_path):
    wrapper = {"factory": "plain_benchmarks:FailsAtStart", "kwargs": {"start": 1}}
    env = {
        "benchmark": "metaworld/mt10",
        "only": ["reach", "push"],
        "maxEpisodeSteps": 5,
        "wrappers": [wrapper],
    }
    manifest = write_job(tmp_path, env=env, evaluate={"policies": [{"name": "a", "policy": "random"}]})
    Run(manifest, "--episodes=2", "--output=out", cwd=tmp_path).finish()
    report = min((tmp_path / "out/faults").glob("*.json"))
    message = json.loads(report.read_text())["message"]
    assert "the goal was" in message
    assert message in Run(report, command="replay", cwd=tmp_path).finish().stdout


@pytest.mark.long
@pytest.mark.usefixtures("xvfb")
def test_the_example_collects_all_fifty_tasks_and_its_episodes_can_be_filmed(tmp_path):
    source, job = yaml.safe_load_all((EXAMPLES / "metaworld.yaml").read_text())
    job["spec"]["rendering"] = {"width": 64, "height": 64, "quality": "fast"}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump_all([source, job]))
    summary = Run("job.yaml", "--output=out", "--json", cwd=tmp_path).finish().summary
    assert (summary["episodes"], len(summary["tasks"]), summary["faults"]) == (100, 50, {})
    assert summary["success_rate"] >= 0.95
    assert summary["warnings"] == []
    filmed = Run("out", 50, "--output=one.mp4", command="film", cwd=tmp_path).finish()
    assert filmed.status == 0, filmed.stderr
    assert decoded((tmp_path / "one.mp4").read_bytes())[0][0].shape == (64, 64, 3)


@pytest.mark.long
def test_a_saved_stable_baselines3_model_plays_the_benchmark_that_it_was_made_for(tmp_path):
    from stable_baselines3 import PPO

    from gymfleet.episodes.unnesting import unnested
    from gymfleet.integrations.sb3 import FleetVecEnv

    with gymfleet.launch({"env": SHORT_PUSHT}) as fleet:
        with contextlib.closing(FleetVecEnv(fleet, 1)) as envs:
            model = PPO("MultiInputPolicy", envs)
        model.policy.action_net.bias.data += 256  # or every action would be clipped to 0
        model.save(tmp_path / "ppo.zip")
        with fleet.sampler(tmp_path / "ppo.zip") as sampler:
            [episode] = sampler.episodes(1)
    expected, _ = model.predict(unnested(episode.observations), deterministic=True)
    np.testing.assert_allclose(episode.actions, expected[:-1], rtol=1e-6)


def test_holding_alohas_resting_pose_is_not_warned_of_as_out_of_bounds(tmp_path):
    (tmp_path / "resting.py").write_text("def hold(observations): return observations['state']")
    env = {"benchmark": "aloha/insertion", "maxEpisodeSteps": 2}
    collect = {"episodes": 1, "policy": "resting:hold"}
    manifest = write_job(tmp_path, env=env, rendering={"observe": "state"}, collect=collect)
    summary = Run(manifest, "--json", "--output=out", cwd=tmp_path).finish().summary
    assert open_dataset(tmp_path / "out")[0].actions.max() > 1
    assert summary["warnings"] == []
