"""RLlib's PPO on CartPole: `gymfleet run examples/train-rllib.yaml`"""

import os

from ray.rllib.algorithms.ppo import PPOConfig

import gymfleet
from gymfleet.integrations.rllib import configure

GOAL, MOST_STEPS = 150, 200_000

config = (
    PPOConfig()
    .env_runners(num_env_runners=2)
    .training(
        train_batch_size_per_learner=1024,
        minibatch_size=256,
        num_epochs=8,
        lr=1e-3,
        gamma=0.98,
        lambda_=0.8,
        vf_clip_param=1000,
    )
    .rl_module(model_config={"fcnet_hiddens": [64, 64], "vf_share_layers": False})
    .reporting(metrics_num_episodes_for_smoothing=20)
)

with gymfleet.connect() as fleet:
    algorithm = configure(config, fleet).build_algo()  # instead of config.environment("CartPole-v1")
    steps, mean_return = 0, 0.0
    while not mean_return >= GOAL and steps < MOST_STEPS:
        sampled = algorithm.train().get("env_runners", {})  # empty while every runner is being replaced
        steps = int(sampled.get("num_env_steps_sampled_lifetime", steps))
        mean_return = sampled.get("episode_return_mean", mean_return)
        print(f"steps {steps}, mean return {mean_return:.1f}")
    algorithm.save_to_path(os.environ["GYMFLEET_OUTPUT"])
    algorithm.stop()

raise SystemExit(0 if mean_return >= GOAL else f"the mean return did not reach {GOAL}")
