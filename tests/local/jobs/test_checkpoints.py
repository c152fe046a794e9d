"""The checkpoints of real trainers and formats, on a disk and in a bucket."""

import pickle
from pathlib import Path

import gymnasium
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
from tests.unit.policies.test_onnx_graphs import save_graph

pytestmark = [pytest.mark.slow, pytest.mark.long]
ENV = {"id": "Pendulum-v1", "maxEpisodeSteps": 20}
STEPS = (64, 128, 192)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder as Stable-Baselines3's own callback fills it, and each checkpoint's mean return."""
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


@pytest.fixture
def upload(network, tmp_path, monkeypatch):
    """A function that copies a folder into a bucket, and returns its URL."""

    def copy(folder):
        copy_files(Disk(folder), store_at(url := f"s3://{BUCKET}/run"))
        return url

    with network.opened():
        install_minio()
    with S3Server(tmp_path / "minio") as server:
        for name, value in server.variables.items():
            monkeypatch.setenv(name, value)
        bucket._client.cache_clear()
        yield copy


@pytest.mark.parametrize("place", ["disk", "bucket"])
def test_each_model_plays_with_the_statistics_of_its_step(trained, place, upload, tmp_path):
    folder, expected = trained
    pattern = f"{upload(folder) if place == 'bucket' else folder}/*"
    evaluate = {"episodes": 3, "policies": [{"name": "ppo", "checkpoints": pattern}]}
    job = write_job(tmp_path / "source", env=ENV, evaluate=evaluate)
    first, again = (
        Run(job, "--output=out", "--json", *flags, cwd=tmp_path).finish().summary
        for flags in ([], ["--resume"])
    )
    curve = first["curves"]["ppo"]
    assert (curve["steps"], curve["mean_return"]) == (list(STEPS), pytest.approx(expected, rel=1e-5))
    assert curve["best_on_new_episodes"]["episodes"] == 3
    assert (again["curves"], again["time"], again["warnings"]) == (first["curves"], {}, [])


def test_an_onnx_graph_comes_from_a_bucket_with_its_weights_and_leaves_no_copy(upload, tmp_path):
    (tmp_path / "run").mkdir()
    weights = {10: np.float32([[1], [0], [0]]), 20: np.float32([[0], [-1], [0]])}
    for step, own in weights.items():
        save_graph(tmp_path / f"run/policy-{step}.onnx", ["batch"], weights=own)
    evaluate = {"episodes": 1, "policies": [{"name": "ppo", "checkpoints": f"{upload(tmp_path / 'run')}/*"}]}
    job, copies = write_job(tmp_path / "source", env=ENV, evaluate=evaluate), "checkpoint-of-*"
    before = set(Path("/tmp").glob(copies))
    checked = Run(job, cwd=tmp_path, command="check").finish()
    assert "ppo@20: it loads" in checked.stdout, checked.stdout + checked.stderr
    curve = Run(job, "--output=out", "--json", cwd=tmp_path).finish().summary["curves"]["ppo"]
    plain, seed = gymnasium.make("Pendulum-v1", max_episode_steps=20), gymfleet.episode_seed(0, 0)
    expected = [plain_loop(plain, lambda rows, own=own: rows @ own, seed)[1] for own in weights.values()]
    assert curve["mean_return"] == pytest.approx(expected, rel=1e-5)
    assert set(Path("/tmp").glob(copies)) <= before
