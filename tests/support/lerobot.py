"""LeRobot's Python; and for its datasets, episodes of `Arm`, a reader by the format's rules, a plain loop."""

import functools
import json
import subprocess
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from gymfleet import Episode
from gymfleet.episodes.batches import stack
from gymfleet.wire.spaces import describe_space
from tests.samples.camera_envs import Arm, follow
from tests.support import conda
from tests.support.datasets import described
from tests.support.jobs import make_job
from tests.support.paths import ROOT

CAMERAS = ("observation.images.top", "observation.images.wrist")
# H.264 keeps a flat colour within this. Neighbouring steps differ by 25.
_LOSS = 6
ARM = replace(
    described(Arm.observation_space),
    action_space=describe_space(Arm.action_space),
    metadata=Arm.metadata,
    steps_per_second=20.0,
)


@functools.cache
def lerobot_prefix():
    """A Python 3.12 with lerobot and this checkout. It takes 6 GB with its torch, and stays between runs."""
    # Each install names torch, or the newest torchvision would replace it.
    torch = "torch==2.13.0"
    installs = [torch], [torch, "lerobot[training]==0.7.1"]
    prefix = conda.environment("lerobot-training-0.7.1", ["python=3.12", "pip", "ffmpeg"], *installs)
    ours = [torch, "lerobot[diffusion]", "pytest", "pytest-timeout", f"--editable={ROOT}[lerobot,pusht]"]
    subprocess.run([prefix / "bin/pip", "install", "--quiet", *ours], check=True)
    return prefix


def job_with(**lerobot):
    return make_job(collect={"episodes": 5}, output={"format": "lerobot", "lerobot": lerobot})


def options(resume="never"):
    return {"job": job_with(robotType="arm"), "description": ARM, "resume": resume}


def played(index):
    env = Arm()
    observation, first = env.reset(seed=index)
    steps, done = [], False
    observations = [observation]
    while not done:
        action = follow(observations[-1])
        observation, reward, done, _, info = env.step(action)
        observations.append(observation)
        steps.append((action, reward, info))
    actions, rewards, infos = zip(*steps, strict=True)
    observed = stack(env.observation_space, observations, "")
    return Episode(
        index,
        index,
        observed,
        np.array(actions),
        np.array(rewards),
        True,
        False,
        [first, *infos],
        instruction=first["words"],
    )


def read_info(folder, name="info"):
    return json.loads(Path(folder, f"data/meta/{name}.json").read_text())


def read_tables(folder, name):
    """The rows of all tables in `data` or `meta/episodes`."""
    paths = sorted(Path(folder, "data", name).glob("*/*.parquet"))
    return [row for path in paths for row in pq.read_table(path).to_pylist()]


def read_rows(folder):
    """As LeRobot's reader gives them, with frames as (height, width, 3)."""
    root, info = Path(folder, "data"), read_info(folder)
    rows, episodes = read_tables(folder, "data"), read_tables(folder, "meta/episodes")
    tasks, rows, videos = pd.read_parquet(root / "meta/tasks.parquet"), rows[: info["total_frames"]], {}
    assert [row["index"] for row in rows] == list(range(info["total_frames"]))
    assert rows[-1]["episode_index"] == info["total_episodes"] - 1
    for row in rows:
        episode = episodes[row["episode_index"]]
        assert (
            episode["dataset_from_index"] + row["frame_index"] == row["index"] < episode["dataset_to_index"]
        )
        row["task"] = tasks.iloc[row["task_index"]].name
        for key in (key for key, feature in info["features"].items() if feature["dtype"] == "video"):
            numbers = {name: episode[f"videos/{key}/{name}"] for name in ("chunk_index", "file_index")}
            path = root / info["video_path"].format(video_key=key, **numbers)
            if path not in videos:
                with av.open(path) as video:
                    videos[path] = [(it.time, it.to_ndarray(format="rgb24")) for it in video.decode(video=0)]
            time = episode[f"videos/{key}/from_timestamp"] + row["timestamp"]
            [row[key]] = [frame for shown, frame in videos[path] if abs(shown - time) < 1e-4]
    return rows


def plain_rows(seeds, reach=0.5):
    env, rows = Arm(reach), []
    for episode, seed in enumerate(seeds):
        (observation, first), done, step = env.reset(seed=seed), False, 0
        while not done:
            action = follow({"joints": observation["joints"]})
            row = {"episode_index": episode, "frame_index": step, "task": first["words"], "action": action}
            row |= {"observation.state": observation["joints"].astype(np.float32)}
            row |= {key: observation[key.rpartition(".")[2]] for key in CAMERAS}
            observation, reward, done, _, info = env.step(action)
            rows.append(row | {"next.reward": reward, "next.done": done, "next.success": info["is_success"]})
            step += 1
    return rows


def assert_rows_as_in_a_plain_loop(rows, seeds, loss=_LOSS):
    for row, expected in zip(rows, plain_rows(seeds), strict=True):
        for key, value in expected.items():
            if key in CAMERAS:
                assert np.abs(np.array(row[key], int) - value)[24:, 24:].max() <= loss
                assert np.array(row[key])[:8, :8].min() > 246 - loss
            else:
                np.testing.assert_array_equal(row[key], value, err_msg=key)
