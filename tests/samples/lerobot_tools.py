"""Run by a Python that has the real lerobot. It edits the dataset in FOLDER/out, and saves the results' rows.

The tools that work in place get the copies beside it. With `old`, the dataset's episode 1 is made up.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
from lerobot.configs.video import RGBEncoderConfig
from lerobot.datasets import LeRobotDataset, dataset_tools

folder = Path(sys.argv[1])
COUNTERS = ("timestamp", "frame_index", "episode_index", "index", "task_index")


def root(name):
    return folder / name / "data"


def opened(name, backend="pyav"):
    return LeRobotDataset("local/test", root=root(name), video_backend=backend, return_uint8=True)


def rows_of(dataset):
    rows = (dataset[index] for index in range(len(dataset)))
    return [{key: it if isinstance(it, str) else it.numpy() for key, it in row.items()} for row in rows]


def record_two_episodes(dataset):
    """LeRobot's own writer repeats the first two of ours."""
    for row in (row for row in rows_of(opened("out")) if row["episode_index"] < 2):
        frame = {key: np.atleast_1d(row[key]) for key in dataset.features if key not in COUNTERS}
        frame |= {key: np.moveaxis(row[key], 0, 2) for key in dataset.meta.video_keys}
        dataset.add_frame(frame | {"task": row["task"]})
        if row["next.done"]:
            dataset.save_episode(parallel_encoding=False)
    dataset.finalize()


def merge(names, target):
    dataset_tools.merge_datasets([opened(name) for name in names], "local/test", root(target))


def trim(name, keeps, target):
    dataset = opened(name)
    unwanted = [index for index in range(dataset.num_episodes) if not keeps(index)]
    dataset_tools.delete_episodes(dataset, unwanted, root(target))


def edit_a_new_dataset():
    record_two_episodes(LeRobotDataset.resume("local/test", root("appended")))
    dataset_tools.reencode_dataset(opened("re-encoded"), RGBEncoderConfig())
    dataset_tools.modify_tasks(opened("relabelled"), episode_tasks={0: "reach spot 1"})
    dataset_tools.recompute_stats(opened("measured"))
    trim("out", lambda index: index % 2, "trimmed")
    ours, h264 = opened("out"), RGBEncoderConfig(vcodec="h264")
    features = {
        key: {it: feature[it] for it in ("dtype", "shape", "names")} for key, feature in ours.features.items()
    }
    record_two_episodes(
        LeRobotDataset.create("local/test", ours.fps, features, root=root("native"), rgb_encoder=h264)
    )
    merge(["out", "native", "out"], "merged")
    trim("merged", lambda index: index > 0, "merged and trimmed")
    return "appended", "re-encoded", "trimmed", "merged", "merged and trimmed"


def edit_an_old_dataset():
    merge(["out", "out"], "merged")
    trim("merged", lambda index: index % 4 != 1, "mended")
    dataset_tools.reencode_dataset(opened("out"), RGBEncoderConfig())
    return ["mended"]


edited = edit_an_old_dataset() if sys.argv[2:] else edit_a_new_dataset()
found = {
    (name, backend): rows_of(opened(name, backend)) for name in edited for backend in ("pyav", "torchcodec")
}
(folder / "rows").write_bytes(pickle.dumps(found))
