"""Finds the parts of an observation or a request, and names them in errors."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gymfleet.errors import PolicyError

_ON_THE_ARM = ("wrist", "hand", "gripper")


def frames_and_state(observation: Any) -> tuple[dict[str, Any], Any]:
    """A benchmark's frames by camera, those on the arm last, and its state or None."""
    if isinstance(observation, Mapping) and observation.keys() <= {"pixels", "state"}:
        frames, state = observation.get("pixels", {}), observation.get("state")
        has_frames = isinstance(frames, Mapping) and all(map(is_frame, frames.values()))
        if has_frames and (state is None or is_vector(state)):
            return {name: frames[name] for name in sorted(frames, key=is_on_the_arm)}, state
    raise PolicyError(
        "a server needs server.adapter once a wrapper has changed the layout of a benchmark's observation; "
        f"this one has {contents(observation)}"
    )


def leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Each value in nested dicts and tuples, with its path."""
    if isinstance(value, Mapping | tuple):
        for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves(part, f"{name}/{key}" if name else str(key))
    else:
        yield name, value


def contents(value: Any) -> str:
    """The path, type and shape of each part, without its data."""
    listed = ", ".join(f"{name or 'one value'} ({_kind(part)})" for name, part in leaves(value))
    return f"{listed or 'nothing':.800}"


def is_frame(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.shape[2:] == (3,)


def is_vector(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.ndim == 1


def is_on_the_arm(camera: str) -> bool:
    return any(word in camera.lower() for word in _ON_THE_ARM)


def _kind(value: Any) -> str:
    return f"{value.dtype} {list(value.shape)}" if isinstance(value, np.ndarray) else type(value).__name__
