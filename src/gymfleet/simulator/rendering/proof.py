"""Checks that frames show something. A renderer that fails mostly raises nothing, and draws one colour."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from gymfleet.simulator.validity import Invalid
from gymfleet.wire.messages import Recipe
from gymfleet.wire.spaces import Space

# A game may open on a blank screen, and a slow scene may take some steps to move by a pixel.
MOST_FRAMES = 30
# Smaller arrays are more often grids of symbols.
_LEAST_SIDE = 8
_COLOURS = (3, 4)
_CAMERA = re.compile(r"cam|rgb|image|img|pixel|frame|gr[ae]y|screen|view", re.IGNORECASE)
_OTHER_PICTURE = re.compile(r"mask|seg|depth|normal|cloud", re.IGNORECASE)
# Pictures that can rightly be of one colour.
_NO_CAMERA = re.compile(r"mask|seg|depth|label|occupancy|map|grid|tactile|touch|empty", re.IGNORECASE)


def _is_flat(frame: Any) -> bool:
    return bool((frame == frame[0, 0]).all())


def prove_frames(frames: Iterator[Any], recipe: Recipe, key: str | None = None) -> str | None:
    """Raises if all frames are flat, and returns a warning if none differs. Takes as few as it needs.

    `key` names the part of the observation that holds the frames, unless they come from `render()`.
    """
    first = np.array(next(frames))  # the env may draw the next into the same array
    has_picture = recipe.allow_flat_frames or not _is_flat(first)
    changes = False
    for frame in itertools.islice(frames, MOST_FRAMES - 1):
        has_picture = has_picture or not _is_flat(frame)
        changes = changes or not np.array_equal(frame, first)
        if has_picture and changes:
            return None
    where = f" in {key}" if key else ""
    if not has_picture:
        cure = "try rendering.mode egl or xvfb, and check" if recipe.rendering_mode == "none" else "check"
        raise Invalid(
            f"each of {MOST_FRAMES} frames{where} was all one colour, {first[0, 0].tolist()} at first; "
            f"{cure} the env's camera. If the scene really is flat, set rendering.allowFlatFrames"
        )
    steps = f"{MOST_FRAMES - 1} steps of random actions"
    return f"the env's frame{where} did not change in {steps}; check its camera"


@dataclass(frozen=True)
class OwnCamera:
    """A picture that an env puts into its observations by itself."""

    path: tuple[Any, ...]
    # Where the channels are: -1, -3, or None if it has no such axis.
    channels: int | None

    @property
    def name(self) -> str:
        return "observation" + "".join(f"[{key!r}]" for key in self.path)

    def picture(self, observation: Any) -> Any:
        """The picture in an observation, with its channels last. From a stack, the latest is taken."""
        for key in self.path:
            observation = observation[key]
        array = np.asarray(observation)
        array = array[..., None] if self.channels is None else np.moveaxis(array, self.channels, -1)
        return array[(-1,) * (array.ndim - 3)]


def own_cameras(space: Space, path: tuple[Any, ...] = ()) -> Iterator[OwnCamera]:
    """Finds cameras in a space: colour pictures unless their key says otherwise, grey ones if it says so."""
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        for key, inner in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from own_cameras(inner, (*path, key))
        return
    keys = " ".join(map(str, path))
    if not _holds_brightness(space) or _NO_CAMERA.search(keys):
        return
    shape = space.shape or ()
    is_named = bool(_CAMERA.search(keys))
    for channels, sides in ((-1, shape[-3:-1]), (-3, shape[-2:])):
        is_picture = len(shape) in (3, 4) and min(sides) >= _LEAST_SIDE
        if is_picture and (shape[channels] in _COLOURS or (is_named and shape[channels] == 1)):
            yield OwnCamera(path, channels)
            return
    if is_named and len(shape) == 2 and min(shape) >= _LEAST_SIDE:
        yield OwnCamera(path, None)


def is_picture(space: Space, path: tuple[Any, ...]) -> bool:
    """Whether the space is a picture of any kind, also of depth or segments. `path` has its keys."""
    if not isinstance(space, spaces.Box) or len(space.shape) < 2:
        return False
    keys = " ".join(map(str, path))
    is_named = _CAMERA.search(keys) or _OTHER_PICTURE.search(keys)
    return bool(is_named or space.dtype == np.uint8 or any(own_cameras(space, path)))


def _holds_brightness(space: Space) -> bool:
    if not isinstance(space, spaces.Box) or not space.low.size or space.low.any():
        return False
    return bool((space.high == 255).all() or (space.low.dtype.kind == "f" and (space.high == 1).all()))
