"""garage's Trainer and wrappers. Its RaySampler is in ../integrations/test_trainers.py."""

import csv

import pytest

from tests.local.supervised import fleet_without_ray
from tests.samples.unruly_envs import BAD_STEP
from tests.support.jobs import unruly

pytestmark = pytest.mark.slow


@pytest.fixture
def fleet(tmp_path):
    """Its first episode crashes."""
    once = tmp_path / "once"
    once.touch()
    flat = {"wrappers": [{"factory": "gymnasium.wrappers:FlattenObservation"}]}
    with fleet_without_ray(1, env=unruly({"step *": "segfault"}, once=str(once)) | flat) as fleet:
        once.unlink()
        yield fleet


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("DefaultWorker", {}),
        ("VecWorker", {"n_envs": 1}),
        ("FragmentWorker", {"n_envs": 1, "timesteps_per_call": 9}),
    ],
)
def test_each_kind_of_worker_goes_on_after_a_fault(fleet, kind, arguments):
    import garage.sampler
    from garage.torch.policies import GaussianMLPPolicy

    from gymfleet.integrations.garage import FleetEnv

    env, worker = (
        FleetEnv(fleet, 20),
        {"worker_class": getattr(garage.sampler, kind), "worker_args": arguments},
    )
    sampler = garage.sampler.LocalSampler(
        GaussianMLPPolicy(env.spec), env, max_episode_length=20, n_workers=1, **worker
    )
    episodes = sampler.obtain_samples(0, 9, None).split()
    assert [(int(each.lengths[0]), each.step_types[-1].name) for each in episodes] == [
        (BAD_STEP, "TIMEOUT"),
        (6, "TERMINAL"),
    ]


def test_ppo_trains_on_a_normalized_env_through_a_fault(fleet, tmp_path):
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

    train()
    with (tmp_path / "log/progress.csv").open() as file:
        [epoch] = csv.DictReader(file)
    # One episode was cut short without terminating, and one ran to its end.
    assert (int(epoch["TotalEnvSteps"]), float(epoch["Evaluation/TerminationRate"])) == (BAD_STEP + 6, 0.5)
