"""Shared and served policies, chunks and instructions, through `run` and `check`."""

import json

import av
import pytest

import gymfleet
from tests.local.commands import Run
from tests.samples.unruly_envs import BAD_STEP
from tests.support.episodes import open_dataset, read_table
from tests.support.jobs import unruly, write_job
from tests.support.planned import assert_as_planned

pytestmark = pytest.mark.slow
TOLD = {"factory": "sample_envs:Told", "instruction": {"attribute": "mission"}}
KEY = "sk-0123456789"
SERVER = {"protocol": "openpi", "command": ["python", "policy_servers.py", "openpi"], "port": 8123}


def findings(folder, **spec):
    result = Run(write_job(folder, **spec), "--json", command="check", cwd=folder).finish()
    return {finding["name"]: finding for finding in json.loads(result.stdout)["checks"]}


def test_a_served_collect_keeps_instructions_says_where_time_went_and_never_shows_the_key(
    tmp_path, leftovers
):
    server = SERVER | {"adapter": "model_policies:adapter", "keySecret": "key"}
    server["command"] = [*server["command"], "raises", str(tmp_path / "failed")]
    job = write_job(tmp_path, env=TOLD, collect={"episodes": 6, "server": server, "chunk": 3})
    result = Run(job, "--output=out", "--verbose", cwd=tmp_path, env={"GYMFLEET_SERVER_KEY": KEY}).finish()
    assert result.status == 0, result.stderr
    assert "in the policy" in result.stdout
    assert_as_planned(dataset := open_dataset(tmp_path / "out"), 6, chunk=3)
    about = dataset.storage.get_episode_metadata(range(6))
    assert [it["instruction"] for it in about] == [f"walk {len(episode)} steps" for episode in dataset]
    files = [path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert not any(KEY.encode() in text for text in [*files, (result.stdout + result.stderr).encode()])
    assert not leftovers()


@pytest.mark.long
def test_a_resume_is_refused_once_a_shared_policys_weights_have_changed(tmp_path):
    (weights := tmp_path / "gain.txt").write_text("0.5")
    collect = {"episodes": 2, "policy": "model_policies:scaled", "policyKwargs": {"path": "gain.txt"}}
    job = write_job(tmp_path, env=TOLD, collect=collect | {"shared": {}})
    assert Run(job, "--output=out", "--json", cwd=tmp_path).finish().summary["time"]["mean_batch_size"] == 1
    weights.write_text("0.7")
    result = Run(job, "--output=out", "--episodes=4", "--resume", cwd=tmp_path).finish()
    assert "gain.txt has changed" in result.last_line


def test_a_fault_inside_a_chunk_is_scored_to_the_step_before_it_and_replays(tmp_path):
    spec = {
        "env": unruly({f"step {gymfleet.episode_seed(0, 1)}": "nan"}),
        "envsPerSimulator": 2,
        "health": {"maxFailedEpisodes": 1},
    }
    job = write_job(tmp_path, collect={"episodes": 4, "chunk": 5}, **spec)
    assert Run(job, "--output=out", "--json", cwd=tmp_path).finish().summary["failed_episodes"] == 1
    assert [int(line["length"]) for line in read_table(tmp_path / "out")] == [6, BAD_STEP - 1, 6, 6]
    replayed = Run(max((tmp_path / "out/faults").iterdir()), command="replay", cwd=tmp_path).finish()
    assert "nan" in replayed.stdout + replayed.stderr


@pytest.mark.long
def test_a_chunk_is_filmed_step_by_step(tmp_path):
    job = write_job(tmp_path, envsPerSimulator=2, collect={"episodes": 3, "videos": 2, "chunk": 7})
    assert Run(job, "--output=out", "--json", cwd=tmp_path).finish().summary["videos"] == 2
    for episode, path in zip(
        open_dataset(tmp_path / "out"), sorted((tmp_path / "out/videos").iterdir()), strict=False
    ):
        with av.open(path) as video:
            assert sum(1 for _ in video.decode(video=0)) == len(episode) + 1


def test_check_tries_a_server_and_the_instruction(tmp_path, leftovers):
    found = findings(tmp_path, env=TOLD, collect={"episodes": 1, "server": SERVER, "chunk": 5})
    assert found["instruction"]["detail"].startswith("'walk ")
    assert "must have shape (at least 5, 2), not (4, 2)" in found["policy"]["detail"]
    assert not leftovers()
