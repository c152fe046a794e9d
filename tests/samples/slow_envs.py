"""An env and a policy that take their time, as LIBERO and a large model do."""

import time

import gymnasium
import numpy as np


class Slow(gymnasium.Env):
    """Takes that many seconds for each call. `log` names a file that gets a line for each build."""

    observation_space = gymnasium.spaces.Box(-1, 1, (2,), np.float64)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, build=0.0, reset=0.0, step=0.0, steps=220, is_random=True, log=None):
        if log:
            with open(log, "a") as file:
                file.write("build\n")
        time.sleep(build)
        self._reset, self._step, self._steps, self._is_random = reset, step, steps, is_random

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        time.sleep(self._reset)
        self._left = self._steps
        return self._observe(), {}

    def step(self, action):
        time.sleep(self._step)
        self._left -= 1
        return self._observe(), 0.0, False, not self._left, {}

    def _observe(self):
        return self.np_random.uniform(-1, 1, 2) if self._is_random else np.zeros(2)


def slow_policy(seconds):
    time.sleep(seconds)
    return lambda rows: np.zeros(len(rows), int)
