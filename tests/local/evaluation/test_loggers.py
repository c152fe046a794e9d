"""Curves reach TensorBoard and W&B whole, sorted and once, however their points arrive."""

import io
import itertools
import json
import os
import re
import socket
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
import numpy as np
import psutil
import pytest
import tensorboard_data_server
from PIL import Image
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.context import RequestContext
from tensorboard.data import grpc_provider

from gymfleet.episodes.video import Video
from gymfleet.runs.evaluate.loggers.background import Background
from gymfleet.runs.evaluate.loggers.points import Point
from gymfleet.runs.evaluate.loggers.tensorboard import TensorBoard
from gymfleet.runs.evaluate.loggers.wandb import WeightsAndBiases
from gymfleet.spec.log import Wandb
from gymfleet.storage import bucket
from gymfleet.storage.disk import Disk
from gymfleet.storage.places import store_at
from tests.support.boards import board, curve, wandb_records, wandb_rows
from tests.support.s3 import BUCKET, S3Server, install_minio
from tests.support.waiting import wait_for
from tests.support.wandb_server import serving_wandb

TAG, KEY = "eval/mean_return", "0123456789abcdef0123456789abcdef01234567"


def points(steps, videos=None, plus=0):
    return [Point("ppo", step, {TAG: step + plus}, videos or {}) for step in sorted(steps)]


def film(output: Path, frames: int = 10) -> dict[str, str]:
    video = Video(50)
    for number in range(frames):
        video.add(np.full((300, 400, 3), number % 50 * 5, np.uint8))
    Disk(output).write("videos/a.mp4", video.finish())
    return {"videos/episode-0": "videos/a.mp4"}


@pytest.fixture
def scratch(tmp_path_factory):
    return lambda: Path(tempfile.mkdtemp(dir=tmp_path_factory.mktemp("scratch")))


@pytest.mark.parametrize("order", list(itertools.permutations([0, 10, 20, 30]))[::3])
def test_tensorboard_has_a_sorted_curve_in_any_order_and_across_resumes(tmp_path, scratch, order):
    run = tmp_path / "tensorboard/ppo"
    run.mkdir(parents=True)
    running = EventAccumulator(str(run))
    for count in range(1, 5):
        TensorBoard(Disk(tmp_path), scratch()).show(points(order[:count]))
        steps = sorted(order[:count])
        assert curve(run, TAG) == [(step, step) for step in steps]
        assert [it.step for it in running.Reload().Tensors(TAG)] == steps
    files = Disk(run).sizes()
    TensorBoard(Disk(tmp_path), scratch()).show(points(order))
    assert Disk(run).sizes() == files
    TensorBoard(Disk(tmp_path), scratch()).show(points(order, plus=1))
    assert curve(run, TAG) == [(step, step + 1) for step in sorted(order)]


def test_a_kill_before_old_files_are_emptied_leaves_no_doubles(tmp_path, scratch):
    run = tmp_path / "tensorboard/ppo"
    TensorBoard(Disk(tmp_path), scratch()).show(points([10, 30]))
    [old] = run.iterdir()
    content = old.read_bytes()
    TensorBoard(Disk(tmp_path), scratch()).show(points([10, 20, 30]))
    old.write_bytes(content)
    assert curve(run, TAG) == [(10, 10), (20, 20), (30, 30)]


@pytest.mark.slow
def test_tensorboards_files_go_into_a_bucket(network, tmp_path, scratch, monkeypatch):
    with network.opened():
        install_minio()
    with S3Server(tmp_path / "minio") as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        bucket._client.cache_clear()
        output = store_at(f"s3://{BUCKET}/out")
        for steps in [30], [10, 30], [10, 30, 40]:
            TensorBoard(output, scratch()).show(points(steps))
        sizes = output.sizes()
        for name in sizes:
            Disk(tmp_path).write(name, output.read(name))
    assert [bool(sizes[name]) for name in sorted(sizes)] == [False, True, True]
    assert curve(tmp_path / "tensorboard/ppo", TAG) == [(10, 10), (30, 30), (40, 40)]


def test_tensorboards_default_server_follows_steps_that_come_newest_first(tmp_path, scratch):
    logger, port = TensorBoard(Disk(tmp_path), scratch()), tmp_path / "port"
    logger.show(points([30]))
    options = [f"--logdir={tmp_path}/tensorboard", "--reload=1", "--host=127.0.0.1", "--port=0"]
    command = [tensorboard_data_server.server_binary(), *options, f"--port-file={port}", "--die-after-stdin"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL):
        wait_for(lambda: port.exists() and port.read_text().endswith("\n"), "TensorBoard's server")
        address = f"127.0.0.1:{int(port.read_text())}"
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            provider = grpc_provider.GrpcDataProvider(address, grpc_provider.make_stub(channel))

            def shown():
                runs = provider.read_scalars(
                    RequestContext(), experiment_id="", plugin_name="scalars", downsample=100
                )
                return [it.step for it in runs.get("ppo", {}).get(TAG, [])]

            wait_for(lambda: shown() == [30], "TensorBoard's server")
            logger.show(points([20, 30]))
            logger.show(points([10, 20, 30]))
            logger.show(points([10, 20, 30, 40]))
            wait_for(lambda: shown() == [10, 20, 30, 40], "TensorBoard's server")


def test_a_video_becomes_a_small_animation_of_the_same_length(tmp_path, scratch):
    TensorBoard(Disk(tmp_path), scratch()).show(points([7], film(tmp_path, frames=300)))
    [image] = board(tmp_path / "tensorboard/ppo").Images("videos/episode-0")
    gif = Image.open(io.BytesIO(image.encoded_image_string))
    assert (image.step, gif.size) == (7, (256, 192))
    assert gif.n_frames * gif.info["duration"] == 6000


def log_to_wandb(output, scratch, *updates, **settings):
    logger = WeightsAndBiases(Wandb(project="robots", **settings), "job", Disk(output), scratch())
    try:
        for update in updates:
            logger.show(update)
        logger.finish()
    finally:
        logger.close()


@pytest.mark.slow
def test_wandb_gets_one_run_with_each_figure_once_on_its_own_step(tmp_path, scratch, monkeypatch):
    monkeypatch.setenv("WANDB_API_KEY", f"{KEY}\n")
    killed = WeightsAndBiases(Wandb(project="robots", offline=True), "job", Disk(tmp_path), scratch())
    killed.show(points([30]))
    killed.close()
    videos = film(tmp_path)
    log_to_wandb(tmp_path, scratch, points([10, 30]), points([10, 20, 30], videos), offline=True)
    [run] = tmp_path.glob("wandb/offline-run-*")
    rows = wandb_rows(run)
    scored = [(row["checkpoint_step"], row["ppo/mean_return"]) for row in rows if "ppo/mean_return" in row]
    assert scored == [(30, 30), (10, 10), (20, 20)]
    filmed = {row["checkpoint_step"]: row.get("ppo/videos/episode-0.path") for row in rows}
    assert {(run / "files" / filmed[step]).read_bytes() for step in (10, 20, 30)} == {
        (tmp_path / "videos/a.mp4").read_bytes()
    }
    records = wandb_records(run)
    assert ("*", "checkpoint_step") in [(it.metric.glob_name, it.metric.step_metric) for it in records]
    [about] = [it.run for it in records if it.HasField("run")]
    assert (about.project, about.display_name) == ("robots", "job")
    assert about.run_id == json.loads((tmp_path / "wandb/rows.jsonl").read_text().splitlines()[0])
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]

    log_to_wandb(tmp_path, scratch, points([10]), points([10], plus=2), points([10], plus=1), offline=True)
    [other] = set(tmp_path.glob("wandb/offline-run-*")) - {run}
    assert [row["ppo/mean_return"] for row in wandb_rows(other)] == [11]


class Refusing(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.dumps({"errors": [{"message": f"{KEY} is no key"}]}).encode()
        self.send_response(401)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def in_background(output, scratch, port):
    settings = Wandb(project="robots", url=f"http://127.0.0.1:{port}")
    logger = Background("W&B", WeightsAndBiases(settings, "job", Disk(output), scratch()))
    logger.show(points([1]))
    return logger


@pytest.fixture
def keyed(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.mark.slow
@pytest.mark.usefixtures("keyed")
def test_a_server_that_refuses_gives_a_warning_without_the_key(tmp_path, scratch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with in_background(tmp_path, scratch, server.server_port) as logger:
            logger.end()
            warning = logger.wait(120)
        server.shutdown()
    assert warning.startswith("W&B may lack results")
    assert re.search(r"(?i)401|key|auth", warning), warning
    assert KEY not in warning
    assert not [file for file in tmp_path.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]


@pytest.mark.slow
@pytest.mark.usefixtures("keyed")
def test_a_server_that_hangs_is_given_up_and_leaves_no_process(tmp_path, scratch):
    before = set(psutil.Process(os.getpid()).children(recursive=True))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(120)
        with in_background(tmp_path, scratch, silent.getsockname()[1]) as logger, silent.accept()[0]:
            started = set(psutil.Process(os.getpid()).children(recursive=True)) - before
            logger.end()
            assert "did not finish in time" in logger.wait(0)
    assert started
    assert not [process for process in started if process.is_running()]


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.usefixtures("keyed")
def test_a_server_gets_each_row_once_across_resumes_and_none_in_a_trainers_run(
    tmp_path, scratch, monkeypatch
):
    monkeypatch.setenv("WANDB_RUN_ID", "trainer")
    with serving_wandb() as (url, runs):
        for steps in [30], [10, 30], [10, 30], [10, 20, 30]:
            log_to_wandb(tmp_path, scratch, points(steps), url=url)
    [(run, rows)] = runs.items()
    assert [(it["checkpoint_step"], it["ppo/mean_return"]) for it in rows] == [(30, 30), (10, 10), (20, 20)]
    assert run != "trainer"
