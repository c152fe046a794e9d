"""An ordinary Stable-Baselines3 trainer, which knows nothing of gymfleet. evaluate.yaml scores it."""

from pathlib import Path

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback

torch.set_num_threads(1)  # more only slow a network this small
folder = Path(__file__).parent / "runs/ppo"
model = PPO("MlpPolicy", "CartPole-v1", n_steps=500, batch_size=250, learning_rate=3e-3, seed=0)
model.learn(10_000, CheckpointCallback(1000, str(folder), name_prefix="model"))
