"""`gymfleet run`, from manifest to dataset."""

import json
import socket

import numpy as np
import pytest

from tests.local.commands import Run
from tests.samples.sample_envs import Walk
from tests.support.episodes import assert_dataset_replays, assert_same_datasets, open_dataset, read_table
from tests.support.jobs import write_job
from tests.support.machine import cannot_run
from tests.support.panda import assert_reach_dataset_replays
from tests.support.paths import EXAMPLES, GYMFLEET
from tests.support.waiting import wait_for

WALK = {"factory": "sample_envs:Walk"}


@pytest.mark.slow
def test_the_demo_gives_the_episodes_of_a_plain_loop(tmp_path, leftovers):
    (home := tmp_path / "home").mkdir()
    # Nothing is on the PATH: it needs no system program.
    result = Run(
        EXAMPLES / "panda-reach.yaml", "--episodes=30", cwd=tmp_path, env={"HOME": str(home), "PATH": ""}
    ).finish()
    assert result.status == 0, result.stderr
    [folder] = (tmp_path / "runs").iterdir()
    assert_reach_dataset_replays(folder, 30)
    dataset, table = open_dataset(folder), read_table(folder)
    assert [line["success"] for line in table] == [str(int(episode.terminations[-1])) for episode in dataset]
    assert dataset.recover_environment().spec.id == "PandaReach-v3"
    assert "30/30" in result.stderr
    assert f"Steps        {dataset.total_steps:,} (" in result.stdout
    assert f"Mean return  {np.mean([episode.rewards.sum() for episode in dataset]):.6g}\n" in result.stdout
    assert f"Dataset      runs/{folder.name}\n" in result.stdout
    assert not leftovers()
    assert {path.name for path in home.glob("*/*")} <= {"matplotlib"}  # its list of fonts
    assert {path.name for path in home.iterdir()} <= {".cache", ".config"}


@pytest.mark.slow
@pytest.mark.usefixtures("xvfb")
@pytest.mark.long
def test_the_xvfb_example_draws_frames_on_a_display_of_its_own(tmp_path, leftovers):
    args = (EXAMPLES / "panda-reach-xvfb.yaml", "--episodes=1", "--output=out", "--json")
    assert Run(*args, cwd=tmp_path, env={"DISPLAY": ":12345"}).finish().summary["episodes"] == 1
    frames = open_dataset(tmp_path / "out")[0].observations["pixels"]
    assert frames.shape[1:] == (84, 84, 3)
    assert len(np.unique(frames[0].reshape(-1, 3), axis=0)) > 50
    assert (frames[0] != frames[-1]).any()
    assert not leftovers()


@pytest.mark.slow
@pytest.mark.long
def test_two_runs_share_a_machine_ignore_other_clusters_and_agree(tmp_path):
    collect = {"episodes": 60, "policy": "sample_policies:constant", "policyKwargs": {"value": 0.5}}
    manifest = write_job(tmp_path / "my jobs é", env=WALK, seed=3, collect=collect)
    (tmp_path / "sample_policies.py").write_text("raise ImportError('the one beside the manifest must win')")
    with socket.create_server(("127.0.0.1", 0)) as other_cluster:
        env = {"RAY_ADDRESS": f"127.0.0.1:{other_cluster.getsockname()[1]}", "RAY_AUTH_MODE": "disabled"}
        runs = [Run(manifest, "--json", f"--replicas={count}", cwd=tmp_path, env=env) for count in (1, 2)]
        summaries = [run.finish().summary for run in runs]
        other_cluster.setblocking(False)
        with pytest.raises(BlockingIOError):
            other_cluster.accept()
    one, other = (tmp_path / summary["dataset"] for summary in summaries)
    assert one != other
    assert_dataset_replays(Walk(), one, 60, job_seed=3)
    assert_same_datasets(one, other)
    assert set(open_dataset(one)[0].actions.flat) == {0.5}
    assert summaries[0].keys() >= {
        "episodes",
        "steps",
        "mean_return",
        "steps_per_second",
        "faults",
        "warnings",
    }
    assert summaries[0]["warnings"] == []
    assert "extras" in open_dataset(one)[0].infos
    assert summaries[0]["steps"] == open_dataset(one).total_steps


@pytest.mark.slow
def test_a_run_sends_no_packet_off_the_machine(tmp_path, network):
    if not network.sealed:
        cannot_run("watching for packets needs a network namespace, which needs root")
    before = network.packets_sent_out()
    Run(write_job(tmp_path), "--episodes=200", "--json", cwd=tmp_path).finish().summary  # noqa: B018
    assert network.packets_sent_out() == before
    # The counter does see a packet: this one goes to the dead end of the tests' own link.
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.sendto(b"", ("10.77.0.2", 9))
    wait_for(lambda: network.packets_sent_out() > before, "the probe to be counted")


def test_existing_data_is_never_overwritten(tmp_path):
    (tmp_path / "out/data").mkdir(parents=True)
    (precious := tmp_path / "out/data/main_data.hdf5").write_text("precious")
    result = Run(EXAMPLES / "panda-reach.yaml", "--output=out", cwd=tmp_path).finish()
    assert (result.status, precious.read_text()) == (2, "precious")
    assert (
        result.stderr
        == "gymfleet: out is not empty, and gymfleet never overwrites data; choose a new folder\n"
    )


@pytest.mark.parametrize(
    ("spec", "args", "expected"),
    [
        ({"replica": 1}, [], "job.yaml:8: spec.replica: unknown field; did you mean replicas?"),
        ({"\x1b[2J": 1}, [], r"spec.\x1b[2J: unknown field"),
        (
            {},
            [],
            "has no spec.collect, spec.evaluate or spec.driver, so it is a standing fleet; pass --episodes N",
        ),
        ({}, ["--episodes=0"], "argument --episodes: must be a whole number from 1"),
        ({}, ["--episodes=1", "--output=ftp://host/run"], "must be a path, or s3://bucket/folder"),
        ({}, ["--episodes=1", "--resume"], "--resume needs --output"),
        ({"replicas": 10_000}, ["--episodes=1"], "job.yaml:8: spec.replicas: 10,000 workers"),
        (
            {"rendering": {"mode": "xvfb"}},
            ["--episodes=1"],
            "job.yaml:9: spec.rendering.mode: this mode needs the Xvfb program; install",
        ),
        (
            {"env": {"id": "CartPol-v1"}},
            ["--episodes=1"],
            "job.yaml:7: spec.env.id: no env is registered as CartPol-v1; did you",
        ),
        pytest.param(
            {},
            ["--episodes=1", "--policy=sample_policy:home"],
            "--policy: no module named sample_policy; did you mean sample_policies?",
            marks=pytest.mark.slow,
        ),
        pytest.param(
            {"env": {"factory": "sample_envs:Echo"}},
            ["--episodes=1"],
            "spec.env: Minari cannot store a",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(tmp_path, leftovers, spec, args, expected):
    result = Run(
        write_job(tmp_path, **spec), *args, cwd=tmp_path, env={"PATH": str(GYMFLEET.parent)}
    ).finish()
    assert (result.status, result.stdout) == (2, "")
    assert expected in result.last_line
    assert "Traceback" not in result.stderr
    assert not leftovers()
    assert not (tmp_path / "runs").exists()


def test_an_envs_own_exception_fails_the_job_with_its_traceback(tmp_path, leftovers):
    result = Run(
        write_job(tmp_path, env={"factory": "sample_envs:raises"}), "--episodes=1", "--json", cwd=tmp_path
    ).finish()
    assert result.status == 1
    assert (
        json.loads(result.stdout)["error"]
        == "building the env raised RuntimeError: no licence for the simulator"
    )
    assert "sample_envs.py" in result.stderr
    assert not leftovers()
    [report] = tmp_path.glob("runs/*/faults/*.json")
    assert f"gymfleet replay {report.relative_to(tmp_path)}" in result.stderr
    again = Run(report, command="replay", cwd="/").finish()
    assert (again.status, again.stdout.rpartition(": ")[2]) == (1, "no licence for the simulator\n")
