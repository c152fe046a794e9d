"""Run by a Python that has the real lerobot. It saves what that returns for every row of a dataset."""

import pickle
import sys

from lerobot.datasets import LeRobotDataset

root, backend, target = sys.argv[1:]
dataset = LeRobotDataset("local/test", root=root, video_backend=backend, return_uint8=True)
windows = LeRobotDataset(
    "local/test", root=root, video_backend=backend, delta_timestamps={"action": [0, 1 / dataset.fps]}
)
rows = [
    {key: it if isinstance(it, str) else it.numpy().tolist() for key, it in dataset[index].items()}
    | {"is_pad": windows[index]["action_is_pad"].tolist()}
    for index in range(len(dataset))
]
with open(target, "wb") as file:
    pickle.dump((rows, dataset.meta.stats["action"]["mean"].tolist()), file)
