"""garage's Trainer and wrappers. Its RaySampler is in ../test_trainers.py."""

import csv

import pytest

from tests.local.supervised import fleet_without_ray
from tests.samples.unruly_envs import BAD_STEP
from tests.support.jobs import unruly

pytestmark = pytest.mark.slow


def test_ppo_trains_on_a_normalized_env_through_a_fault(tmp_path):
    from garage import wrap_experiment
    from garage.envs import normalize
    from garage.sampler import LocalSampler
    from garage.torch.algos import PPO
    from garage.torch.policies import GaussianMLPPolicy
    from garage.torch.value_functions import GaussianMLPValueFunction
    from garage.trainer import Trainer

    from gymfleet.integrations.garage import FleetEnv

    @wrap_experiment(log_dir=str(tmp_path / "log"), archive_launch_repo=False)
    def train(ctxt=None):
        env = normalize(FleetEnv(fleet, 20))
        policy = GaussianMLPPolicy(env.spec)
        sampler = LocalSampler(policy, env, max_episode_length=20, n_workers=1)
        trainer = Trainer(ctxt)
        trainer.setup(PPO(env.spec, policy, GaussianMLPValueFunction(env.spec), sampler), env)
        trainer.train(n_epochs=1, batch_size=8)

    once = tmp_path / "once"
    once.touch()
    flat = {"wrappers": [{"factory": "gymnasium.wrappers:FlattenObservation"}]}
    with fleet_without_ray(1, env=unruly({"step *": "segfault"}, once=str(once)) | flat) as fleet:
        once.unlink()
        train()
    with (tmp_path / "log/progress.csv").open() as file:
        [epoch] = csv.DictReader(file)
    # One episode was cut short without terminating, and one ran to its end.
    assert (int(epoch["TotalEnvSteps"]), float(epoch["Evaluation/TerminationRate"])) == (BAD_STEP + 6, 0.5)
