"""A game with lives, as it is and as it is wrapped for training."""

import gymnasium
import numpy as np


class Lives(gymnasium.Env):
    """Pays 10 a step, and loses one of three lives every fourth step."""

    observation_space = gymnasium.spaces.Box(0, 99, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=12, render_mode=None):
        self.length, self.render_mode, self.steps = length, render_mode, 0
        self.ale, self.dt = self, 0.125

    def lives(self):
        return 3 - self.steps // 4

    def reset(self, **_):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.float32([self.steps]), 10.0, self.steps == self.length, False, {}

    def render(self):
        return np.full((16, 16, 3), 10 * self.steps, np.uint8) + np.arange(16, dtype=np.uint8)[:, None]


class OnTorch(Lives):
    """Only the action that it allows succeeds."""

    def action_masks(self):
        return np.arange(2) == self.steps % 2

    def step(self, action):
        import torch

        is_allowed = self.action_masks()[action]
        observation, *outcome, _ = super().step(action)
        info = {"is_success": torch.tensor([is_allowed])}
        return torch.tensor(observation, dtype=torch.bfloat16), *map(torch.tensor, outcome), info


def for_training(render_mode=None):
    from stable_baselines3.common.atari_wrappers import ClipRewardEnv, EpisodicLifeEnv

    return ClipRewardEnv(EpisodicLifeEnv(OnTorch(render_mode=render_mode)))


def allowed(observations, context):
    return [np.argmax(info["action_masks"]) for info in context.info]


def endless_reward():
    """Its fault shows only below the clipper."""
    endless = gymnasium.wrappers.TransformReward(Lives(), lambda _: np.inf)
    return gymnasium.wrappers.ClipReward(endless, -1, 1)
