"""A renderer that fails mostly raises nothing, and gives frames of one colour. So frames are looked at."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from gymfleet.simulator.validity import Invalid
from gymfleet.wire.messages import Recipe

# A game may open on a blank screen, and a slow scene may take some steps to move by a pixel.
MOST_FRAMES = 30


def is_flat(frame: Any) -> bool:
    return bool((frame == frame[0, 0]).all())


def prove_frames(frames: Iterator[Any], recipe: Recipe, key: str | None = None) -> str | None:
    """Takes as few as it needs. Returns a warning if none differs, and raises if all are flat.

    `key` names the part of the observation that they are, unless they are those of `render()`.
    """
    first = np.array(next(frames))  # the env may draw the next into the same array
    has_picture, changes = recipe.allow_flat_frames or not is_flat(first), False
    for frame in itertools.islice(frames, MOST_FRAMES - 1):
        has_picture = has_picture or not is_flat(frame)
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
