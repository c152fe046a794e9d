"""Stable-Baselines3's PPO on CartPole, with a checkpoint: `gymfleet run examples/train-sb3.yaml`"""

import os
from pathlib import Path

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecMonitor

import gymfleet
from gymfleet.integrations.sb3 import FleetVecEnv

GOAL, MOST_STEPS, STEPS_A_ROUND = 150, 200_000, 1024

torch.set_num_threads(1)  # more only slow a network this small
checkpoint = Path(os.environ["GYMFLEET_OUTPUT"], "ppo.zip")

with gymfleet.connect() as fleet:
    envs = FleetVecEnv(fleet, 8)  # instead of make_vec_env("CartPole-v1", 8)
    monitored = VecMonitor(envs)
    if checkpoint.exists():
        model = PPO.load(checkpoint, monitored)
        print(f"resuming after {model.num_timesteps} steps")
    else:
        model = PPO(
            "MlpPolicy", monitored, n_steps=64, batch_size=256, learning_rate=1e-3, gamma=0.98, gae_lambda=0.8
        )

    mean_return = 0.0
    while mean_return < GOAL and model.num_timesteps < MOST_STEPS:
        model.learn(STEPS_A_ROUND, reset_num_timesteps=False)
        # Renamed into place, so that an eviction cannot leave half a checkpoint.
        model.save(draft := checkpoint.with_name("draft.zip"))
        draft.replace(checkpoint)
        mean_return = np.mean([episode["r"] for episode in model.ep_info_buffer][-20:])
        faults = envs.vector_env.fault_counts.total()
        print(f"steps {model.num_timesteps}, faults {faults}, mean return {mean_return:.1f}")

raise SystemExit(0 if mean_return >= GOAL else f"the mean return did not reach {GOAL}")
