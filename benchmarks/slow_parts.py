"""An env and a model whose time is a sleep, so that many fit on few cores."""

import fcntl
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

STEP_SECONDS, CALL_SECONDS, EPISODE_STEPS, JOINTS = 0.010, 0.040, 100, 7
_FRAME = (224, 224, 3)


class SlowArm(gymnasium.Env[Any, Any]):
    """Its frames are a gradient with a little noise, which PNG shrinks about as it does a rendered scene."""

    action_space = spaces.Box(-1, 1, (JOINTS,))

    def __init__(self, cameras: int = 0) -> None:
        noise = np.random.default_rng(0).integers(0, 4, _FRAME)
        frame = (np.arange(_FRAME[0])[:, None, None] + noise).astype(np.uint8)
        frames = {f"camera{number}": frame for number in range(cameras)}
        self._observation = {"state": np.zeros(JOINTS, np.float32), **frames}
        self.observation_space = spaces.Dict(
            {"state": spaces.Box(-1, 1, (JOINTS,))}
            | dict.fromkeys(frames, spaces.Box(0, 255, _FRAME, np.uint8))
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        return self._observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        time.sleep(STEP_SECONDS)
        self._steps += 1
        return self._observation, 0.0, False, self._steps == EPISODE_STEPS, {}


def load_model(folder: str) -> Callable[[Any], Any]:
    """All copies take turns, as on one GPU. `folder` gets a line for each copy, and one for each call."""
    with Path(folder, "copies").open("a") as copies:
        print("loaded", file=copies)
    calls = Path(folder, "calls").open("a", buffering=1)  # noqa: SIM115

    def act(observations: Any) -> Any:
        fcntl.flock(calls, fcntl.LOCK_EX)
        started = time.monotonic()
        time.sleep(CALL_SECONDS)
        print(started, time.monotonic(), len(observations["state"]), file=calls)
        fcntl.flock(calls, fcntl.LOCK_UN)
        return np.zeros_like(observations["state"])

    return act
