"""Envs and a model whose time is a sleep, so that many fit on few cores."""

import fcntl
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

STEP_SECONDS, CALL_SECONDS, EPISODE_STEPS, JOINTS = 0.010, 0.040, 100, 7
FRAME, CAMERA_STEP_SECONDS = (224, 224, 3), 0.050


class SlowArm(gymnasium.Env[Any, Any]):
    action_space = spaces.Box(-1, 1, (JOINTS,))
    observation_space = spaces.Dict(state=spaces.Box(-1, 1, (JOINTS,)))

    def __init__(self) -> None:
        self._observation = {"state": np.zeros(JOINTS, np.float32)}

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
        print(started, len(observations["state"]), file=calls)
        fcntl.flock(calls, fcntl.LOCK_UN)
        return np.zeros_like(observations["state"])

    return act


class UnevenCamera(gymnasium.Env[Any, Any]):
    """Episodes of 20 steps and more, 100 on average. Each step is logged in the folder `log`."""

    dt = CAMERA_STEP_SECONDS
    action_space = spaces.Box(-1, 1, (JOINTS,))
    observation_space = spaces.Dict(
        state=spaces.Box(-1, 1, (JOINTS,)), top=spaces.Box(0, 255, FRAME, np.uint8)
    )

    def __init__(self, log: str) -> None:
        noise = np.random.default_rng(0).integers(0, 4, (2 * FRAME[0], *FRAME[1:]))
        self._scene = (np.arange(2 * FRAME[0])[:, None, None] // 2 + noise).astype(np.uint8)
        self._log = Path(log, str(os.getpid())).open("a", buffering=1)  # noqa: SIM115

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps, self._last = 0, 20 + int(self.np_random.exponential(80))
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        started = time.monotonic()
        time.sleep(CAMERA_STEP_SECONDS)
        self._steps += 1
        print(started, time.monotonic(), self._steps, file=self._log)
        return self._observe(), 0.0, False, self._steps == self._last, {}

    def _observe(self) -> dict[str, Any]:
        top = self._steps % FRAME[0]
        return {"state": np.zeros(JOINTS, np.float32), "top": self._scene[top : top + FRAME[0]]}
