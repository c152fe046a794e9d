"""Which part of an observation becomes which feature of a LeRobot dataset."""

import math
import numbers
import re
from dataclasses import dataclass, replace
from typing import Any

from gymnasium import spaces

from gymfleet.episodes.batches import ARRAY_SPACES
from gymfleet.episodes.leaves import Keys, leaves
from gymfleet.errors import UsageError
from gymfleet.runs.datasets.formats import Warn
from gymfleet.simulator.lookup import suggestion
from gymfleet.simulator.rendering.proof import own_cameras
from gymfleet.spec.model import Spec
from gymfleet.spec.output import Lerobot
from gymfleet.wire.messages import Built
from gymfleet.wire.spaces import Space, restore_space

STATE, ACTION, _IMAGES = "observation.state", "action", "observation.images."
OUTCOMES = {"next.reward": "float32", "next.done": "bool", "next.truncated": "bool", "next.success": "bool"}
_COUNTERS = dict.fromkeys(("frame_index", "episode_index", "index", "task_index"), "int64")
_FEATURES_FIELD = "spec.output.lerobot.features"
_FPS_FIELD = "spec.output.lerobot.fps"
_LEAST_FPS, _USUAL_FPS, _MOST_FPS = 1, 30, 1000
_SAY_RATE = "if that is not its rate of steps, give the env a `dt` in seconds, or set output.lerobot.fps"
# A smaller array is more often a grid of symbols, which a lossy video would ruin.
_LEAST_SIDE = 32
# A larger leaf is no robot's state, and is joined only on request.
_MOST_NUMBERS = 4096


@dataclass(frozen=True)
class Camera:
    """A leaf that becomes a video. `channels` is its axis of colours, if it has one."""

    keys: Keys
    channels: int | None
    height: int
    width: int
    # The value that stands for white.
    white: float

    @property
    def is_large(self) -> bool:
        return min(self.height, self.width) >= _LEAST_SIDE

    @property
    def pixel_format(self) -> str:
        """The video's format. The usual yuv420p halves each side for colour, so it needs even sides."""
        return "yuv444p" if self.height % 2 or self.width % 2 else "yuv420p"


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
    cameras, joined = _assign(space, settings.features or {}, spec.rendering.observe, warn)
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


def _assign(
    space: Space, given: dict[str, str | list[str]], observe: str, warn: Warn
) -> tuple[dict[str, Camera], dict[str, list[Keys]]]:
    found = dict(leaves(space))
    pictures = {keys: camera for keys, leaf in found.items() if (camera := _as_camera(keys, leaf))}
    labels = {keys: _label(keys, "pixels" if keys in pictures else "state") for keys in found}
    cameras, joined, named = dict[str, Camera](), dict[str, list[Keys]](), set[Keys]()
    for name, wanted in given.items():
        wanted = [wanted] if isinstance(wanted, str) else wanted
        own = [keys for key in wanted for keys in _under(key, labels)]
        named.update(own)
        if not name.startswith("observation.image"):
            if others := [labels[keys] for keys in own if not isinstance(found[keys], ARRAY_SPACES)]:
                raise UsageError(f"{name} needs numbers, and {others[0]} holds none", _FEATURES_FIELD)
            if images := [labels[keys] for keys in own if keys in pictures and pictures[keys].is_large]:
                warn(f"{name} holds the image {images[0]} as numbers; for a video, call it {_IMAGES}NAME")
            joined[name] = own
        elif len(own) == 1 and own[0] in pictures:
            cameras[name] = pictures[own[0]]
        else:
            shapes = ", ".join(f"{labels[keys]} of shape {found[keys].shape}" for keys in own)
            raise UsageError(
                f"{name} needs one image, of 1 or 3 channels, and gets {shapes:.300}", _FEATURES_FIELD
            )
    seen = {camera.path for camera in own_cameras(space)} | {()}
    left_out = []
    for keys in (keys for keys in found if keys not in named):
        is_rendered = observe == "pixels" or (observe == "both" and keys[:1] == ("pixels",))
        camera = pictures.get(keys)
        if camera and (is_rendered or (keys in seen and camera.is_large)):
            name = _IMAGES + _file_name(labels[keys].removeprefix("pixels."))
            if cameras.setdefault(name, camera) is not camera:
                raise UsageError(f"two images would be {name}; name {labels[keys]} here", _FEATURES_FIELD)
        elif STATE in given or not isinstance(found[keys], ARRAY_SPACES):
            left_out.append(labels[keys])
        elif _count(found[keys]) > _MOST_NUMBERS:
            raise UsageError(
                f"{labels[keys]} in the observation has the shape {found[keys].shape}, which is no camera's "
                f"image, and too large for {STATE}; give it a feature here, or name the keys of {STATE} to "
                "leave it out",
                _FEATURES_FIELD,
            )
        else:
            joined.setdefault(STATE, []).append(keys)
    if left_out:
        warn(f"the LeRobot dataset has no feature for {', '.join(left_out):.200} in the observation")
    return cameras, joined


def _under(key: str, labels: dict[Keys, str]) -> list[Keys]:
    own = [keys for keys, label in labels.items() if f"{label}.".startswith(f"{key}.")]
    if not own:
        hint = suggestion(key, labels.values()) or f"; it has {', '.join(labels.values()):.300}"
        raise UsageError(f"the observation has no key {key:.100}{hint}", _FEATURES_FIELD)
    return own


def _as_camera(keys: Keys, leaf: Space) -> Camera | None:
    if not isinstance(leaf, spaces.Box) or not leaf.low.size or leaf.low.any():
        return None
    white, shape = float(leaf.high.max()), leaf.shape
    if not (white == 255 or (white == 1 and leaf.low.dtype.kind == "f")):
        return None
    if len(shape) == 2:
        return Camera(keys, None, shape[0], shape[1], white)
    if len(shape) == 3 and shape[2] in (1, 3):
        return Camera(keys, 2, shape[0], shape[1], white)
    return Camera(keys, 0, shape[1], shape[2], white) if len(shape) == 3 and shape[0] in (1, 3) else None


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
        f"{_label(keys, bare)}.{number}" if _count(leaf) > 1 else _label(keys, bare)
        for keys, leaf in own.items()
        for number in range(_count(leaf))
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


def _count(leaf: Space) -> int:
    return math.prod(leaf.shape or ())


def _label(keys: Keys, bare: str) -> str:
    return ".".join(map(str, keys)) or bare


def _file_name(label: str) -> str:
    """The label in characters that are safe in a path, since a video's feature names its folder."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", label)[:100]
