"""Leaves out the frames that nobody reads, where that can change nothing else."""

import copy
import inspect
import random
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from gymfleet.simulator.backends.engine import Env
from gymfleet.simulator.layers import layers_of
from gymfleet.simulator.process_state import seed_global_generators
from gymfleet.simulator.rendering.camera import Camera, ObservePixels
from gymfleet.simulator.rendering.proof import is_picture
from gymfleet.wire.spaces import Space
from gymfleet.wire.values import encode

# The libraries' wrappers whose `step` hands the observation on, and neither reads nor keeps it.
_BLIND = {
    "gymnasium": (
        *("Wrapper", "ActionWrapper", "RewardWrapper", "TimeLimit", "OrderEnforcing"),
        *("PassiveEnvChecker", "RecordEpisodeStatistics", "NormalizeReward"),
    ),
    "stable_baselines3": ("Monitor",),
    "gymfleet": ("_OnlyLimit",),
}
# The modules whose `render` only draws. Drawing in software is too slow to try that at every start.
_ONLY_DRAW = (
    *("gymnasium.core", "gymnasium.wrappers.common"),
    *("gymnasium.envs.mujoco.mujoco_env", "panda_gym.envs.core"),
)
# A quick env is compared for more steps than the least.
_LEAST_STEPS, _MOST_STEPS, _SECONDS = 4, 200, 0.2


class FrameSkipper:
    """Steps an env with `draw_frames` off, in each layer that has it and whose frames no wrapper can see."""

    def __init__(self, env: Env, must_render: bool) -> None:
        self.switches: list[Any] = []
        self.obstacle = ""
        """Why a layer that could skip frames must draw them all."""
        switch_on(env)
        watcher = None
        for layer in layers_of(env):
            if _has_switch(layer):
                if must_render:
                    self.obstacle = "the env's episodes change when render() is left out, or do not repeat"
                elif watcher:
                    self.obstacle = f"the wrapper {watcher} can see them"
                else:
                    self.switches.append(layer)
            if not (watcher or _is_blind(layer)):
                watcher = type(layer).__name__
        skips_own = any(not isinstance(layer, ObservePixels) for layer in self.switches)
        self._blanks = _blank_pictures(env.observation_space) if skips_own else None

    def step(self, env: Env, action: Any) -> Any:
        try:
            for layer in self.switches:
                layer.draw_frames = False
            return env.step(action)
        finally:
            for layer in self.switches:
                layer.draw_frames = True

    def blanked(self, observation: Any) -> Any:
        """The observation with valid pictures for the skipped ones, so that the rest can be checked."""
        return _replaced(observation, self._blanks)


def switch_on(env: Env) -> None:
    """Has every layer of a new env draw, whatever its `draw_frames` began as."""
    for layer in filter(_has_switch, layers_of(env)):
        layer.draw_frames = True


def only_draws(camera: Camera, reset: Callable[[], object]) -> bool:
    """Whether an env that is rendered only after its last step ends as one that is rendered after each.

    Some `render` methods move particles, draw random numbers, or run the physics forward.
    """
    layers = layers_of(camera.env)
    if all(getattr(getattr(it, "render", None), "__module__", None) in _ONLY_DRAW for it in layers):
        return True
    try:
        record = _play(camera, reset)
        return record == _play(camera, reset, unread_steps=len(record) - 1)
    except Exception:  # the trial or an episode reports it, with its step
        return False


def _play(camera: Camera, reset: Callable[[], object], unread_steps: int = 0) -> list[bytes]:
    """Plays so many steps without their frames, or else as many as there is time for with them."""
    actions = copy.deepcopy(camera.action_space)
    actions.seed(0)
    seed_global_generators(0)
    reset()
    record = []
    until = time.monotonic() + _SECONDS
    for number in range(unread_steps or _MOST_STEPS):
        if not unread_steps and number >= _LEAST_STEPS and time.monotonic() > until:
            break
        if not (unread_steps and number):
            camera.render()
        observation, reward, terminated, truncated, info = camera.step(actions.sample())
        # The rest of an info may hold a clock or a counter.
        success = [value for key, value in info.items() if "success" in str(key)]
        record.append(encode([observation, reward, terminated, truncated, success], repr))
        if terminated or truncated:
            break
    frame = camera.render()
    return [*record, encode([frame, camera.np_random.random(), np.random.random(), random.random()])]


def _has_switch(layer: Any) -> bool:
    """Whether the layer itself has `draw_frames`. The old gym's wrappers pass on any attribute."""
    is_own = inspect.getattr_static(layer, "draw_frames", None) is not None
    return is_own and isinstance(layer.draw_frames, bool)


def _is_blind(layer: Any) -> bool:
    author = next(kind for kind in type(layer).__mro__ if "step" in vars(kind))
    library = author.__module__.partition(".")[0]
    return isinstance(layer, ObservePixels) or author.__name__ in _BLIND.get(library, ())


def _blank_pictures(space: Space, path: tuple[Any, ...] = ()) -> Any:
    """A valid value for a picture, a dict of such for a space with parts, and otherwise None."""
    if isinstance(space, (spaces.Dict, spaces.Tuple)):
        parts = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
        return {key: _blank_pictures(part, (*path, key)) for key, part in parts}
    return space.low if isinstance(space, spaces.Box) and is_picture(space, path) else None


def _replaced(value: Any, blanks: Any) -> Any:
    if not isinstance(blanks, dict):
        return value if blanks is None else blanks
    if isinstance(value, Mapping):
        return {key: _replaced(part, blanks.get(key)) for key, part in value.items()}
    if isinstance(value, (tuple, list)):
        return tuple(_replaced(part, blanks.get(at)) for at, part in enumerate(value))
    return value
