"""RLlib trains a speaker and a listener of mpe2: `gymfleet run examples/train-rllib-agents.yaml`"""

from ray.rllib.algorithms.ppo import PPOConfig

import gymfleet
from gymfleet.integrations.rllib import configure

GOAL, MOST_STEPS = -45, 60_000  # a random team gets about -80

config = (
    PPOConfig()
    .multi_agent(
        policies={"speaker", "listener"},
        policy_mapping_fn=lambda agent, episode, **_: agent.partition("_")[0],
    )
    .env_runners(num_env_runners=2)
    .training(
        train_batch_size_per_learner=1000,
        minibatch_size=250,
        num_epochs=8,
        lr=3e-3,
        gamma=0.9,
        lambda_=0.8,
        vf_clip_param=1000,
    )
    .rl_module(model_config={"fcnet_hiddens": [32, 32], "vf_share_layers": False})
)

with gymfleet.connect() as fleet:
    algorithm = configure(config, fleet).build_algo()
    steps, mean_return = 0, float("-inf")
    while not mean_return >= GOAL and steps < MOST_STEPS:
        sampled = algorithm.train().get("env_runners", {})  # empty while every runner is being replaced
        steps = int(sampled.get("num_env_steps_sampled_lifetime", steps))
        mean_return = sampled.get("episode_return_mean", mean_return)
        print(f"steps {steps}, mean return {mean_return:.1f}")
    algorithm.stop()

raise SystemExit(0 if mean_return >= GOAL else f"the team's mean return did not reach {GOAL}")
