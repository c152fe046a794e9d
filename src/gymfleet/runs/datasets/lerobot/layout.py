"""The features of a LeRobot dataset, and its frame rate."""

import math
import numbers
from dataclasses import dataclass, replace
from typing import Any

from gymfleet.episodes.batches import ARRAY_SPACES
from gymfleet.episodes.leaves import Keys, leaves
from gymfleet.episodes.lerobot_features import Camera, assign, label_of, size_of
from gymfleet.errors import UsageError
from gymfleet.runs.datasets.formats import Warn
from gymfleet.spec.model import Spec
from gymfleet.spec.output import Lerobot
from gymfleet.wire.messages import Built
from gymfleet.wire.spaces import Space, restore_space

ACTION = "action"
OUTCOMES = {"next.reward": "float32", "next.done": "bool", "next.truncated": "bool", "next.success": "bool"}
_COUNTERS = dict.fromkeys(("frame_index", "episode_index", "index", "task_index"), "int64")
_FPS_FIELD = "spec.output.lerobot.fps"
_LEAST_FPS, _USUAL_FPS, _MOST_FPS = 1, 30, 1000
_SAY_RATE = "if that is not its rate of steps, give the env a `dt` in seconds, or set output.lerobot.fps"


@dataclass(frozen=True)
class Layout:
    """The source of each feature, by its name: a camera, or the leaves that the feature joins."""

    fps: float
    cameras: dict[str, Camera]
    joined: dict[str, list[Keys]]
    action_dtype: str


def layout_for(
    description: Built, spec: Spec, warn: Warn, stored_fps: float | None = None
) -> tuple[Layout, dict[str, Any]]:
    """Return the layout and the `features` of info.json. Raise UsageError for what LeRobot cannot hold."""
    settings = spec.results.lerobot or Lerobot()
    space, actions = restore_space(description.observation_space), restore_space(description.action_space)
    cameras, joined = assign(space, settings.features or {}, spec.rendering.observe, warn)
    moves = dict(leaves(actions))
    if not all(isinstance(leaf, ARRAY_SPACES) for leaf in moves.values()):
        raise UsageError(
            f"LeRobot cannot store actions of {actions!s:.200}; convert them with a wrapper", "spec.env"
        )
    is_whole = all(getattr(leaf.dtype, "kind", "") in "biu" for leaf in moves.values())
    fps = settings.fps or _rate_of_steps(description, stored_fps, warn)
    if cameras and fps % 1:
        warn(f"LeRobot cannot append to videos of {fps:g} fps; for that, set a whole output.lerobot.fps")
    layout = Layout(fps, cameras, joined, "int64" if is_whole else "float32")
    observed = dict(leaves(space))
    features = {name: _video_feature(camera, layout.fps) for name, camera in cameras.items()}
    features |= {
        name: _feature({k: observed[k] for k in own}, "state", "float32") for name, own in joined.items()
    }
    features[ACTION] = _feature(moves, ACTION, layout.action_dtype)
    scalars = OUTCOMES | {"timestamp": "float32"} | _COUNTERS
    features |= {name: {"dtype": it, "shape": [1], "names": None} for name, it in scalars.items()}
    return layout, features


def _rate_of_steps(description: Built, stored: float | None, warn: Warn) -> float:
    """The fps of a job that sets none. A dataset that exists keeps its own."""
    tasks = [replace(description, **own) for own in description.tasks.values()] or [description]
    rates = {_rounded(task.steps_per_second or task.metadata.get("render_fps")) for task in tasks}
    is_known = all(task.steps_per_second for task in tasks)
    found = " and ".join(sorted(f"{rate:g}" if rate else "an unknown number" for rate in rates))
    if stored:
        if is_known and rates != {stored}:
            warn(f"the dataset keeps its fps of {stored:g}, though the env takes {found:.100} steps a second")
        return stored
    if len(rates) > 1:
        raise UsageError(
            f"the tasks take {found:.100} steps a second, and a dataset has one rate; collect them apart, or "
            "set it",
            _FPS_FIELD,
        )
    rate = rates.pop()
    if rate and _LEAST_FPS <= rate <= _MOST_FPS:
        if not is_known:
            warn(f"the env does not say how long a step is, so fps is its render_fps, {rate:g}; {_SAY_RATE}")
        return rate
    if is_known:
        raise UsageError(
            f"the env takes {tasks[0].steps_per_second:g} steps a second, and a dataset's fps must be "
            f"from {_LEAST_FPS} to {_MOST_FPS:,}; set one to label the steps with",
            _FPS_FIELD,
        )
    warn(f"the env does not say how long a step is, so fps is {_USUAL_FPS}; {_SAY_RATE}")
    return _USUAL_FPS


def _rounded(rate: object) -> float | None:
    return round(float(rate), 3) if isinstance(rate, numbers.Real) and math.isfinite(rate) else None


def _feature(own: dict[Keys, Space], bare: str, dtype: str) -> dict[str, Any]:
    names = [
        f"{label_of(keys, bare)}.{number}" if size_of(leaf) > 1 else label_of(keys, bare)
        for keys, leaf in own.items()
        for number in range(size_of(leaf))
    ]
    return {"dtype": dtype, "shape": [len(names)], "names": names}


def _video_feature(camera: Camera, fps: float) -> dict[str, Any]:
    info = {
        "video.height": camera.height,
        "video.width": camera.width,
        "video.codec": "h264",
        "video.pix_fmt": camera.pixel_format,
        "video.fps": whole_if_exact(fps),
        "video.channels": 3,
        "has_audio": False,
        "is_depth_map": False,
    }
    shape, names = [camera.height, camera.width, 3], ["height", "width", "channels"]
    return {"dtype": "video", "shape": shape, "names": names, "info": info}


def whole_if_exact(rate: float) -> float:
    """A whole rate as an integer, which LeRobot's tools expect."""
    return int(rate) if rate == int(rate) else rate
