"""Turns an env's observations into those that a Stable-Baselines3 model was trained on."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from gymfleet.wire.spaces import Space

# Older envs write the largest float32 where newer ones write infinity.
_UNBOUNDED = 1e30


class FrameStack:
    """Does for one episode what VecFrameStack does for one env."""

    def __init__(self, count: int, space: Any) -> None:
        from stable_baselines3.common.vec_env.stacked_observations import StackedObservations

        self.space: Space = StackedObservations(1, count, space).stacked_observation_space
        self._count = count
        self._is_channels_first = {
            key: StackedObservations.compute_stacking(count, part)[0] for key, part in parts_of(space).items()
        }

    def push(self, stacked: Any, observation: Any, key: str | None = None) -> Any:
        """The next stack, with the newest frame last. Before an episode's first, `stacked` is None."""
        if isinstance(observation, dict):
            return {key: self.push(stacked and stacked[key], part, key) for key, part in observation.items()}
        axis = 0 if self._is_channels_first[key] else -1
        if stacked is None:
            older = [np.zeros_like(observation)] * (self._count - 1)
        else:
            older = np.split(stacked, self._count, axis)[1:]
        return np.concatenate([*older, observation], axis)


def parts_of(value: Any) -> dict[Any, Any]:
    """The parts of a dict, or else the value under None. Stable-Baselines3 allows no deeper nesting."""
    return dict(value.items()) if isinstance(value, dict | spaces.Dict) else {None: value}


def normalised_space(space: Space, statistics: Any) -> Space:
    """The space behind VecNormalize, which changes only images, into floats."""
    from stable_baselines3.common.preprocessing import is_image_space

    saved = parts_of(statistics.observation_space)
    parts = {key: saved[key] if is_image_space(part) else part for key, part in parts_of(space).items()}
    return parts[None] if None in parts else spaces.Dict(parts)


def channels_first(space: Space) -> Space:
    """The space with its images channels-first, as a model stores it. `predict` turns the images itself."""
    from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first

    if isinstance(space, spaces.Dict):
        return spaces.Dict({key: channels_first(part) for key, part in space.items()})
    if isinstance(space, spaces.Box) and is_image_space(space) and not is_image_space_channels_first(space):
        return spaces.Box(0, 255, (space.shape[2], *space.shape[:2]), np.uint8)
    return space


def are_alike(one: Any, other: Any, bounds: bool = True) -> bool:
    """Whether two spaces are equal, ignoring a Box's dtype, and unless `bounds` is set, its bounds."""
    if isinstance(one, spaces.Dict) and isinstance(other, spaces.Dict):
        return set(one) == set(other) and all(are_alike(one[key], other[key], bounds) for key in one)
    if not (isinstance(one, spaces.Box) and isinstance(other, spaces.Box)):
        return bool(one == other)
    ends = [np.array([box.low, box.high], float).clip(-_UNBOUNDED, _UNBOUNDED) for box in (one, other)]
    return one.shape == other.shape and (not bounds or np.allclose(ends[0], ends[1]))


def was_normalised(saved: Mapping[str, Any]) -> bool | None:
    """Whether a model was trained behind VecNormalize. None if its file does not show that.

    The file has the last observation that the model saw, and an "original" one. An on-policy model has that
    only behind VecNormalize. An off-policy model has the same step's there, and otherwise the step's before.
    """
    if saved.get("_last_original_obs") is None:
        return False
    if "buffer_size" not in saved:
        return True
    seen, original = parts_of(saved["_last_obs"]), parts_of(saved["_last_original_obs"])
    verdicts = {
        _part_was_normalised(space, seen[key], original[key])
        for key, space in parts_of(saved["observation_space"]).items()
    }
    if True in verdicts:
        return True
    return None if None in verdicts else False


def _part_was_normalised(space: Space, seen: Any, original: Any) -> bool | None:
    # VecNormalize gives float32, and leaves no number but 0 as it was.
    if not isinstance(space, spaces.Box) or seen.dtype != np.float32:
        return False
    if original.dtype != np.float32:
        return True
    if ((seen == original) & (seen != 0)).any():
        return False
    is_inside = [bool(((it >= space.low) & (it <= space.high)).all()) for it in (seen, original)]
    return True if is_inside == [False, True] else None


def statistics_beside(model: Path) -> Path | None:
    """Finds VecNormalize's file in the model's folder. A file of which only the name was sent is empty."""
    for path in sorted(model.parent.glob("*.pkl")):
        with contextlib.suppress(OSError), path.open("rb") as file:
            start = file.read(256)
            if not start or b"VecNormalize" in start:
                return path
    return None
