"""An env with an argument, an attribute and an option to vary, and a policy that plans four steps ahead."""

import os
import signal

import gymnasium
import numpy as np

STEPS = 6


class Slide(gymnasium.Env):
    """A puck is pushed towards a goal. It breaks beyond `wall`, and `**ignored` swallows misspelt names."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012
    action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, gain=0.5, size=1, wall=100.0, render_mode=None, **ignored):
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float64)
        self._gain, self._wall, self.render_mode = gain, wall, render_mode
        self.wind, self._goal = 0.0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._goal = (options or {}).get("goal", self._goal)  # it stays for later episodes
        self._offset = self.np_random.uniform(-1, 1) - self._goal
        self._steps = 0
        return self._observe(), {}

    def step(self, action):
        self._offset += self._gain * action[0] + self.wind + self.np_random.normal(0, 0.01)
        self._steps += 1
        if abs(self._offset) > self._wall:
            raise RuntimeError(f"the puck broke at {self._offset:.6f}")
        info = {"is_success": abs(self._offset) < 0.1}
        return self._observe(), -abs(self._offset), False, self._steps == STEPS, info

    def render(self):
        frame = np.zeros((32, 48, 3), np.uint8)
        frame[:, : int(np.clip(24 + 12 * self._offset, 1, 47))] = 255
        return frame

    def _observe(self):
        return np.full(self.observation_space.shape, self._offset)


def steering(strength=1.0, dies=None):
    """A factory. With `dies`, a path, the policy is killed once, when the puck is far away."""

    def act(observations):
        if dies and np.abs(observations).max() > 3 and not os.path.exists(dies):
            open(dies, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        return np.clip(-strength * observations[:, None, :1] * np.array([[1], [0.5], [0.3], [0.1]]), -1, 1)

    return act


def from_checkpoint(checkpoint):
    """A factory, whose file holds the strength."""
    with open(checkpoint) as file:
        return steering(float(file.read()))
