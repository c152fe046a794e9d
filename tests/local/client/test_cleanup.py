"""However a run ends, nothing of it is left."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import pytest
import ray

import gymfleet
from gymfleet import Fault
from gymfleet.sampling.pool import RunnerPool
from tests.local.commands import Run, descendants
from tests.samples.sample_envs import Walk
from tests.support.episodes import assert_dataset_replays, open_dataset, read_table
from tests.support.jobs import write_job
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def start(tmp_path, variables=None, **spec):
    manifest = write_job(
        tmp_path, env={"factory": "sample_envs:Forking"}, collect={"episodes": 10**6}, **spec
    )
    run = Run(manifest, "--output=out", cwd=tmp_path, env=variables)
    wait_for(lambda: descendants("time.sleep(3600)"), "the env's own helper process")
    [manager] = descendants("gymfleet.client.local.manager")
    return run, manager, Path(manager.cmdline()[-1])


def wait_for_episodes(tmp_path):
    table = tmp_path / "out/episodes.csv"
    wait_for(lambda: table.exists() and len(table.read_text().splitlines()) > 1, "episodes on disk")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_an_interrupted_run_keeps_its_episodes(tmp_path, leftovers, number):
    run, _, scratch = start(tmp_path)
    wait_for_episodes(tmp_path)
    os.killpg(run.process.pid, number)
    result = run.finish()
    assert (result.status, result.last_line) == (130, "gymfleet: interrupted")
    assert "Traceback" not in result.stderr
    assert not leftovers()
    assert not scratch.exists()
    count = len(open_dataset(tmp_path / "out"))
    assert count > 0
    assert_dataset_replays(Walk(), tmp_path / "out", count)


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name
)
def test_stopped_while_starting(tmp_path, leftovers, number):
    run, _, scratch = start(tmp_path)
    os.killpg(run.process.pid, number)
    result = run.finish()
    assert result.status == (-number if number == signal.SIGKILL else 130)
    assert "Traceback" not in result.stderr
    wait_for(lambda: not leftovers(), lambda: f"the end of {leftovers()}", timeout=60)
    assert not scratch.exists()


@pytest.mark.usefixtures("xvfb")
@pytest.mark.long
def test_a_run_outlives_its_display_and_when_killed_itself_can_be_resumed(tmp_path, leftovers):
    run, _, scratch = start(tmp_path, rendering={"mode": "xvfb"}, health={"probePeriodSeconds": 0.2})
    wait_for_episodes(tmp_path)
    [display], [simulator] = descendants("Xvfb"), descendants("gymfleet.simulator")
    display.kill()
    [report, *_] = wait_for(lambda: sorted(tmp_path.glob("out/faults/*.json")), "a fault report")
    assert "has stopped or restarted" in Fault.read(report).message
    wait_for(lambda: "1" in {line["retries"] for line in read_table(tmp_path / "out")}, "the episode's retry")
    assert descendants("Xvfb")
    assert not simulator.is_running()

    resume = ("job.yaml", "--output=out", "--resume", "--json")
    assert "another run is writing to out" in Run(*resume, cwd=tmp_path).finish().last_line
    os.killpg(run.process.pid, signal.SIGKILL)
    run.finish()
    wait_for(lambda: not leftovers(), lambda: f"the end of {leftovers()}", timeout=60)
    assert not scratch.exists()

    count = len(open_dataset(tmp_path / "out")) + 20
    summary = Run(*resume, f"--episodes={count}", cwd=tmp_path).finish().summary
    assert_dataset_replays(Walk(), tmp_path / "out", count)
    dataset = open_dataset(tmp_path / "out")
    assert (summary["episodes"], summary["steps"]) == (count, dataset.total_steps)
    assert summary["mean_return"] == pytest.approx(sum(e.rewards.sum() for e in dataset) / count)
    assert summary["faults"]["lost"] >= 1
    assert Run(*resume, f"--episodes={count}", cwd=tmp_path).finish().summary == summary


@pytest.mark.long
def test_a_run_whose_ray_head_dies_fails_and_keeps_its_episodes(tmp_path, leftovers):
    # Ray itself ends a client that has lost its head, by default after a minute.
    run, _, _ = start(tmp_path, {"RAY_gcs_rpc_server_reconnect_timeout_s": "5"})
    wait_for_episodes(tmp_path)
    [head] = descendants("gcs/gcs_server")
    head.kill()
    assert run.finish().status == 1
    wait_for(lambda: not leftovers(), lambda: f"the end of {leftovers()}", timeout=60)
    assert_dataset_replays(Walk(), tmp_path / "out", len(open_dataset(tmp_path / "out")))


def test_closing_a_fleet_ends_its_collect_with_an_error_and_keeps_the_dataset(tmp_path, monkeypatch):
    is_calling, is_closed, new_runner = Event(), Event(), RunnerPool._new_runner

    def call_ray_slowly(pool, _):
        is_calling.set()
        is_closed.wait(3)
        new_runner(pool)

    with ThreadPoolExecutor(1) as threads:
        with gymfleet.launch(env="CartPole-v1") as fleet:
            collecting = threads.submit(fleet.collect, episodes=10**6, output=tmp_path)
            wait_for(lambda: (tmp_path / "episodes.csv").exists(), "a commit")
            monkeypatch.setattr(RunnerPool, "_resize", call_ray_slowly)
            assert is_calling.wait(60)
        is_closed.set()
        with pytest.raises(gymfleet.FleetError, match="is closed"):
            collecting.result(60)
    assert not ray.is_initialized()
    assert [(tmp_path / name).exists() for name in ("summary.json", ".owner")] == [True, False]
