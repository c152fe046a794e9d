"""Envs for both of gym's APIs."""

import gym
import numpy as np


class Old(gym.Env):
    observation_space = gym.spaces.Box(0, 10, (1,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, last=3):
        self.last, self.frames = last, 0

    def seed(self, seed=None):
        self._rng = np.random.default_rng(seed)

    def reset(self):
        self._steps, self._start = 0, self._rng.random()
        return np.float32([self._start])

    def step(self, action):
        self._steps += 1
        return np.float32([self._start + self._steps]), 1.0, self._steps == self.last, {"frames": self.frames}

    def render(self, mode="human"):
        self.frames += 1
        return np.uint8(np.arange(48).reshape(4, 4, 3) * self._steps) if mode == "rgb_array" else None


class Last(Old):
    def reset(self, *, seed=None, options=None):
        self.seed(seed)
        return super().reset(), {}

    def step(self, action):
        observation, reward, done, info = super().step(action)
        return observation, reward, done, False, info


gym.register("Old-v0", entry_point="gym_envs:Old", max_episode_steps=2, kwargs={"last": 5})
