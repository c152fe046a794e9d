"""The checkpoints of real trainers and formats, on a disk and in a bucket."""

import pickle

import numpy as np
import pytest

import gymfleet
from gymfleet.storage import bucket
from gymfleet.storage.disk import Disk
from gymfleet.storage.places import copy_files, store_at
from tests.local.commands import Run
from tests.support.jobs import write_job
from tests.support.s3 import BUCKET, S3Server, install_minio
from tests.support.scores import plain_loop

pytestmark = [pytest.mark.slow, pytest.mark.long]
ENV = {"id": "Pendulum-v1", "maxEpisodeSteps": 20}
STEPS = (64, 128, 192)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder as Stable-Baselines3's own callback fills it, and each checkpoint's mean return."""
    import gymnasium
    from stable_baselines3 import PPO
    from stable_baselines3.common.callbacks import CheckpointCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    folder = tmp_path_factory.mktemp("trained") / "run"
    env = VecNormalize(make_vec_env("Pendulum-v1", seed=0))
    model = PPO("MlpPolicy", env, n_steps=32, batch_size=32, learning_rate=0.01, seed=0)
    model.learn(STEPS[-1], CheckpointCallback(64, str(folder), save_vecnormalize=True))

    def mean_return(step):
        saved = PPO.load(folder / f"rl_model_{step}_steps.zip")
        statistics = pickle.loads((folder / f"rl_model_vecnormalize_{step}_steps.pkl").read_bytes())

        def act(rows):
            return saved.predict(statistics.normalize_obs(rows), deterministic=True)[0]

        plain = gymnasium.make("Pendulum-v1", max_episode_steps=20)
        return np.mean([plain_loop(plain, act, gymfleet.episode_seed(0, n))[1] for n in range(3)])

    return folder, [mean_return(step) for step in STEPS]


@pytest.mark.parametrize("place", ["disk", "bucket"])
def test_each_model_plays_with_the_statistics_of_its_step(trained, place, network, tmp_path, monkeypatch):
    folder, expected = trained
    with network.opened():
        install_minio()
    with S3Server(tmp_path / "minio") as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        bucket._client.cache_clear()
        if place == "bucket":
            copy_files(Disk(folder), store_at(f"s3://{BUCKET}/run"))
            folder = f"s3://{BUCKET}/run"
        evaluate = {"episodes": 3, "policies": [{"name": "ppo", "checkpoints": f"{folder}/*"}]}
        job = write_job(tmp_path / "source", env=ENV, evaluate=evaluate)
        first, again = (
            Run(job, "--output=out", "--json", *flags, cwd=tmp_path).finish().summary
            for flags in ([], ["--resume"])
        )
    curve = first["curves"]["ppo"]
    assert (curve["steps"], curve["mean_return"]) == (list(STEPS), pytest.approx(expected, rel=1e-5))
    assert curve["best_on_new_episodes"]["episodes"] == 3
    assert (again["curves"], again["time"], again["warnings"]) == (first["curves"], {}, [])
