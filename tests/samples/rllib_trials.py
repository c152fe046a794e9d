"""A driver: two algorithms at once under Tune, each with evaluation. Notes where everything ran."""

import json
import os

import psutil
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.callbacks.callbacks import RLlibCallback

import gymfleet
from gymfleet.integrations.rllib import configure

OUTPUT = os.environ["GYMFLEET_OUTPUT"]


def worker_of(pid):
    return psutil.Process(pid).environ().get("GYMFLEET_WORKER")


def about_runner(runner):
    envs = runner.env.unwrapped
    return {
        "worker": worker_of(os.getpid()),
        "simulators": [worker_of(pid) for pid in envs.call("pid")],
        "seeds": envs.np_random_seed,
    }


class Witness(RLlibCallback):
    def on_train_result(self, *, algorithm, result, **_):
        groups = algorithm.env_runner_group, algorithm.eval_env_runner_group
        result["witness"] = json.dumps(
            {
                "learner": worker_of(os.getpid()),
                "local_envs": [
                    group.local_env_runner.env is not None for group in groups if group.local_env_runner
                ],
                "runners": [
                    r for g in groups for r in g.foreach_env_runner(about_runner, local_env_runner=False)
                ],
            }
        )
        open(f"{OUTPUT}/trained {algorithm.config.seed}", "w").close()
        result["both"] = sum(name.startswith("trained") for name in os.listdir(OUTPUT)) == 2


with gymfleet.connect() as fleet:
    config = (
        PPOConfig()
        .env_runners(num_env_runners=0)
        .training(train_batch_size_per_learner=32, minibatch_size=32, num_epochs=1)
        .evaluation(evaluation_interval=1, evaluation_duration=1)
        .debugging(seed=tune.grid_search([10, 11]))
        .callbacks(Witness)
    )
    # Neither stops until the other has trained, so they must run at the same time.
    run = tune.RunConfig(
        storage_path=OUTPUT,
        stop={"both": True},
        verbose=0,
        checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
    )
    results = tune.Tuner("PPO", param_space=configure(config, fleet), run_config=run).fit()
    with open(f"{OUTPUT}/witnesses.json", "w") as file:
        json.dump([json.loads(result.metrics["witness"]) for result in results], file)
