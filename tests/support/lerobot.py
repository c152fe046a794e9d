"""Reads a LeRobot dataset by the format's rules alone, and compares it with a plain loop over `Arm`."""

import json
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from tests.samples.camera_envs import Arm, follow

CAMERAS = ("observation.images.top", "observation.images.wrist")
# H.264 keeps a flat colour within this. Neighbouring steps differ by 25.
_LOSS = 6


def read_info(folder, name="info"):
    return json.loads(Path(folder, f"data/meta/{name}.json").read_text())


def read_rows(folder):
    """As LeRobot's reader gives them, with frames as (height, width, 3)."""
    root, info = Path(folder, "data"), read_info(folder)
    rows, episodes = (
        [
            row
            for path in sorted(root.glob(f"{tables}/*/*.parquet"))
            for row in pq.read_table(path).to_pylist()
        ]
        for tables in ("data", "meta/episodes")
    )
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


def assert_rows_as_in_a_plain_loop(rows, seeds):
    for row, expected in zip(rows, plain_rows(seeds), strict=True):
        for key, value in expected.items():
            if key in CAMERAS:
                assert np.abs(np.array(row[key], int) - value)[24:, 24:].max() <= _LOSS
                assert np.array(row[key])[:8, :8].min() > 240
            else:
                np.testing.assert_array_equal(row[key], value, err_msg=key)
