"""Runs whose output is in a real S3 server."""

import contextlib
import json
import secrets

import pytest

import gymfleet
from gymfleet.errors import FolderBusy, StoreUnreachable
from gymfleet.storage.bucket import _client
from gymfleet.storage.places import store_at
from tests.local.commands import Run, descendants
from tests.samples.camera_envs import Arm
from tests.support.datasets import episode, folder_at, write, writing
from tests.support.episodes import assert_dataset_replays, read_table
from tests.support.jobs import write_job
from tests.support.lerobot import assert_rows_as_in_a_plain_loop, read_rows
from tests.support.s3 import BUCKET, S3Server, install_minio
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
ARM = {"factory": "camera_envs:Arm", "instruction": {"info": "words"}}
COLLECT = {"policy": "camera_envs:follow"}


@pytest.fixture(scope="module")
def server(network, tmp_path_factory):
    with network.opened():
        install_minio()
    with S3Server(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def url(server, monkeypatch):
    for name, value in server.variables.items():
        monkeypatch.setenv(name, value)
    _client.cache_clear()
    return f"s3://{BUCKET}/runs/{secrets.token_hex(4)}"


def fetched(url, folder):
    finished = Run(url, folder, cwd=folder.parent, command="fetch").finish()
    assert finished.status == 0, finished.stderr
    return folder


@pytest.mark.parametrize(
    ("variable", "place", "expected"),
    [
        ({}, "s3://no-such-bucket/run", "bucket does not exist"),
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, None, "SignatureDoesNotMatch"),
        ({"AWS_ACCESS_KEY_ID": "wrong"}, None, "InvalidAccessKeyId"),
        ({"AWS_ENDPOINT_URL": "127.0.0.1:9000"}, None, "AWS_ENDPOINT_URL must be http://"),
        ({}, "s4://results/run", "must be a path, or s3://bucket/folder"),
    ],
)
def test_a_wrong_bucket_or_key_fails_before_anything_starts(url, tmp_path, variable, place, expected):
    job = write_job(tmp_path, collect={"episodes": 1})
    finished = Run(job, "--output", place or url, cwd=tmp_path, env=variable).finish()
    assert (finished.status, "Starting" in finished.stderr) == (2, False)
    assert expected in finished.last_line


def test_a_server_that_is_not_there_is_told_from_a_refusal(url, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
    with pytest.raises(StoreUnreachable, match=r"127\.0\.0\.1:9"):
        folder_at(url)


def test_a_second_run_is_refused_while_the_first_lives(url, monkeypatch):
    monkeypatch.setattr("gymfleet.storage.ownership.RENEW_SECONDS", 0.1)
    with writing(url) as writer:
        writer.add(episode(0))
        with pytest.raises(FolderBusy):
            folder_at(url, resume="asked")
        writer.add(episode(1))
    write(url, [episode(2)], resume="asked")
    assert store_at(url).read("episodes.csv").count(b"\n") == 4


def test_collect_evaluate_compare_and_fetch_work_on_a_bucket(url, tmp_path):
    job = write_job(tmp_path, env=ARM, simulatorsPerReplica=2, rendering={"width": 48})
    with gymfleet.launch(job) as fleet:
        summary = fleet.collect(COLLECT["policy"], episodes=12, output=f"{url}/demos/", format="lerobot")
        arguments = {"output": f"{url}/test", "videos": 1, "trajectories": True}
        fleet.evaluate({"follow": COLLECT["policy"]}, episodes=6, **arguments)
        fleet.evaluate({"follow": COLLECT["policy"]}, episodes=12, resume=True, **arguments)
    assert summary["dataset"] == f"{url}/demos"
    seeds = [gymfleet.episode_seed(0, index) for index in range(12)]
    assert_rows_as_in_a_plain_loop(read_rows(fetched(f"{url}/demos", tmp_path / "demos")), seeds)
    evaluation = fetched(f"{url}/test", tmp_path / "test")
    assert_dataset_replays(Arm(), evaluation / "trajectories/follow", 12)
    assert "data:video/mp4" in (evaluation / "report.html").read_text()
    compared = Run(f"{url}/demos", f"{url}/test", "--json", cwd=tmp_path, command="compare").finish().summary
    assert [(it["paired"], it["episodes"], it["p_value"]) for it in compared["comparisons"]] == [
        (True, 12, 1)
    ]


@pytest.mark.long
@pytest.mark.parametrize("kind", ["minari", "lerobot"])
def test_nothing_is_lost_or_doubled_when_a_worker_the_server_and_the_driver_are_killed(
    url, server, tmp_path, kind
):
    env, output = ARM | {"kwargs": {"seconds": 0.1}}, {"url": url, "format": kind}
    job = write_job(tmp_path, env=env, replicas=2, collect=COLLECT | {"episodes": 130}, output=output)

    def committed():
        with contextlib.suppress(OSError):
            return store_at(url).impatient().read("episodes.csv").count(b"\n") - 1
        return 0

    def await_more():
        before = committed()
        wait_for(lambda: committed() > before + 3, "more episodes", 120)

    run = Run(job, cwd=tmp_path)
    await_more()
    descendants("gymfleet.agent")[0].kill()
    await_more()
    server.kill()
    wait_for(lambda: "has been waiting" in run.stderr_so_far, "the driver to tell of the outage", 120)
    server.start()
    await_more()
    run.process.kill()
    run.finish()
    assert committed() < 130
    assert Run(job, "--resume", "--json", cwd=tmp_path).finish().summary["episodes"] == 130
    out = fetched(url, tmp_path / "out")
    if kind == "minari":
        assert_dataset_replays(Arm(), out, 130)
    else:
        assert_rows_as_in_a_plain_loop(
            read_rows(out), [gymfleet.episode_seed(0, index) for index in range(130)]
        )
    lines = [line for path in out.glob("data/ledger/*") for line in path.read_text().splitlines()]
    named = {out / "data" / name for line in lines for name in json.loads(line)["files"]}
    assert named == {
        path
        for suffix in ("parts/*", "videos/*/*/*", "**/chunk-*/*.parquet")
        for path in out.glob(f"data/{suffix}")
    }
    assert len(lines) == len(read_table(out)) == 130
