"""Maps a behaviour's sensors and actuators to Gymnasium's spaces."""

import re
from typing import Any

import numpy as np
from gymnasium import spaces

from gymfleet.simulator.problems import RecipeError
from gymfleet.simulator.unity.process import FIELD
from gymfleet.wire.spaces import Space

# Sensors with three axes that need no graphics, by their usual names.
_NOT_A_CAMERA = re.compile(r"grid|match.?3", re.IGNORECASE)


class Layout:
    """One behaviour's spaces, and the conversions to and from them."""

    def __init__(self, behavior: str, spec: Any, compressed: list[bool]) -> None:
        sensors, actions = spec.observation_specs, spec.action_spec
        self._continuous, self._branches = actions.continuous_size, list(actions.discrete_branches)
        if not (sensors and (self._continuous or self._branches)):
            raise RecipeError(
                FIELD, f"{behavior} has no {'actions' if sensors else 'sensors'}, which is not supported"
            )
        names = [sensor.name.replace("/", "_") for sensor in sensors]
        if len(set(names) - {"", "."}) < len(names):
            names = [f"{name or 'sensor'}_{number}" for number, name in enumerate(names)]
        self._names, self._is_image = names, compressed
        pictures = [name for name, sensor in zip(names, sensors, strict=True) if len(sensor.shape) == 3]
        self.cameras = [name for name in pictures if not _NOT_A_CAMERA.search(name)]
        boxes = [_box(sensor.shape, image) for sensor, image in zip(sensors, compressed, strict=True)]
        self.observation_space: Space = (
            boxes[0] if len(boxes) == 1 else spaces.Dict(list(zip(names, boxes, strict=True)))
        )
        self.action_space = self._action_space()

    def observation(self, steps: Any, row: int) -> Any:
        parts = [
            _as_image(batch[row]) if image else batch[row]
            for batch, image in zip(steps.obs, self._is_image, strict=True)
        ]
        return parts[0] if len(parts) == 1 else dict(zip(self._names, parts, strict=True))

    def picture(self, observation: Any, camera: str) -> Any:
        """The camera's picture in an observation, with its channels last."""
        frame = observation[camera] if isinstance(observation, dict) else observation
        return frame if frame.dtype == np.uint8 else np.moveaxis(frame, 0, -1)

    def info(self, steps: Any, row: int) -> dict[str, Any]:
        """An info with the action mask. Unity marks forbidden actions, and Gymnasium allowed ones."""
        if not self._branches:
            return {}
        if (forbidden := getattr(steps, "action_mask", None)) is None:
            return {"action_mask": np.ones(sum(self._branches), np.int8)}
        return {"action_mask": np.concatenate([~branch[row] for branch in forbidden]).astype(np.int8)}

    def batch(self, actions: list[Any], infos: list[dict[str, Any]]) -> tuple[Any, Any]:
        """Unity's continuous and discrete actions. None becomes zeros, or a branch's first allowed action."""
        continuous = np.zeros((len(actions), self._continuous), np.float32)
        discrete = np.zeros((len(actions), len(self._branches)), np.int32)
        for row, (action, info) in enumerate(zip(actions, infos, strict=True)):
            if isinstance(action, dict):
                continuous[row], discrete[row] = action["continuous"], action["discrete"]
            elif action is not None:
                (discrete if self._branches else continuous)[row] = action
            elif self._branches:
                masks = np.split(info["action_mask"], np.cumsum(self._branches)[:-1])
                discrete[row] = [mask.argmax() for mask in masks]
        return continuous, discrete

    def _action_space(self) -> Space:
        continuous = spaces.Box(-1, 1, (self._continuous,), np.float32)
        if not self._branches:
            return continuous
        discrete = spaces.MultiDiscrete(self._branches)
        if self._continuous:
            return spaces.Dict({"continuous": continuous, "discrete": discrete})
        return discrete if len(self._branches) > 1 else spaces.Discrete(self._branches[0])


def _box(shape: tuple[int, ...], is_image: bool) -> Space:
    if is_image:
        return spaces.Box(0, 255, (*shape[1:], shape[0]), np.uint8)
    return spaces.Box(-np.inf, np.inf, shape, np.float32)


def _as_image(channels_first: Any) -> Any:
    """Turns floats back into bytes, which is exact because the picture came as a PNG."""
    return np.rint(np.moveaxis(channels_first, 0, -1) * 255).astype(np.uint8)
