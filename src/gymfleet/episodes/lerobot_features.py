"""Which part of an observation is which of LeRobot's features, for datasets and checkpoints alike."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from gymfleet.episodes.batches import ARRAY_SPACES
from gymfleet.episodes.leaves import Keys, leaves
from gymfleet.errors import UsageError
from gymfleet.simulator.lookup import suggestion
from gymfleet.simulator.rendering.proof import own_cameras
from gymfleet.wire.spaces import Space

STATE, _IMAGES = "observation.state", "observation.images."
_FEATURES_FIELD = "spec.output.lerobot.features"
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

    def as_rgb(self, frame: Any) -> Any:
        """One frame as bytes of the shape (height, width, 3)."""
        frame = frame[..., None] if self.channels is None else np.moveaxis(frame, self.channels, 2)
        if frame.dtype != np.uint8 or self.white != 255:
            frame = np.rint(np.clip(frame * (255 / self.white), 0, 255)).astype(np.uint8)
        return np.ascontiguousarray(frame if frame.shape[2] == 3 else frame.repeat(3, axis=2))


def assign(
    space: Space, given: Mapping[str, str | list[str]], observe: str, warn: Callable[[str], object]
) -> tuple[dict[str, Camera], dict[str, list[Keys]]]:
    """Return the cameras and the leaves that each other feature joins, by name. `given` names some itself."""
    found = dict(leaves(space))
    pictures = {keys: camera for keys, leaf in found.items() if (camera := _as_camera(keys, leaf))}
    labels = {keys: label_of(keys, "pixels" if keys in pictures else "state") for keys in found}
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
        elif size_of(found[keys]) > _MOST_NUMBERS:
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


def size_of(leaf: Space) -> int:
    return math.prod(leaf.shape or ())


def label_of(keys: Keys, bare: str) -> str:
    return ".".join(map(str, keys)) or bare


def _file_name(label: str) -> str:
    """The label in characters that are safe in a path, since a video's feature names its folder."""
    return re.sub(r"[^A-Za-z0-9_.-]", "_", label)[:100]
