"""FleetEvalCallback, with a tiny PPO."""

import contextlib
import csv
import pickle
import shutil

import pytest

import gymfleet
from gymfleet.errors import UsageError
from tests.support.boards import curve

pytestmark = pytest.mark.slow


def tiny_ppo(envs):
    from stable_baselines3 import PPO

    return PPO(
        "MlpPolicy", envs, n_steps=16, batch_size=16, n_epochs=1, policy_kwargs={"net_arch": [4]}, seed=0
    )


def test_checkpoints_are_scored_beside_training_and_logged_on_their_own_steps(fleet, tmp_path):
    from stable_baselines3.common.logger import configure
    from stable_baselines3.common.vec_env import VecNormalize

    from gymfleet.integrations.sb3 import FleetEvalCallback, FleetVecEnv

    callback = FleetEvalCallback(fleet, tmp_path, every=32, episodes=4)
    with contextlib.closing(VecNormalize(FleetVecEnv(fleet, 2))) as envs:
        model = tiny_ppo(envs)
        model.set_logger(configure(str(tmp_path / "logs"), ["csv", "tensorboard"]))
        model.learn(96, callback=callback)
        with pytest.raises(UsageError, match="another training"):
            model.learn(96, callback=FleetEvalCallback(fleet, tmp_path))
    scored = callback.results["curves"]["model"]
    assert scored["steps"] == [32, 64, 96]
    expected = [
        (step, pytest.approx(it)) for step, it in zip((32, 64, 96), scored["mean_return"], strict=True)
    ]
    assert curve(tmp_path / "logs", "eval/mean_reward") == expected
    assert [step for step, _ in curve(tmp_path / "logs", "time/fps")] == [32, 64, 96]
    rows = list(csv.DictReader((tmp_path / "logs/progress.csv").read_text().splitlines()))
    logged = [it for it in rows if it["eval/mean_reward"]]
    assert [(int(it["time/total_timesteps"]), float(it["eval/mean_reward"])) for it in logged] == expected
    assert rows.index(logged[0]) == 3  # training had not waited for the first result

    best, statistics = tmp_path / "best_model.zip", tmp_path / "best_vecnormalize.pkl"
    assert best.read_bytes() == (tmp_path / f"checkpoints/model_{scored['best_step']}_steps.zip").read_bytes()
    assert pickle.loads(statistics.read_bytes()).obs_rms.count == pytest.approx(
        scored["best_step"] + 2, abs=0.1
    )
    kept = {"policy": best, "policy_kwargs": {"vec_normalize": statistics}}
    again = fleet.evaluate({"kept": kept}, episodes=4)["policies"]["kept"]
    assert again["mean_return"] == pytest.approx(max(scored["mean_return"]))


@pytest.mark.long
def test_a_file_that_changes_beside_the_training_ends_no_evaluation(tmp_path, monkeypatch):
    from gymfleet.integrations.sb3 import FleetEvalCallback

    monkeypatch.chdir(tmp_path)
    with gymfleet.launch(env="CartPole-v1", simulators=1) as fleet:
        model, callback = tiny_ppo("CartPole-v1"), FleetEvalCallback(fleet, "out", every=16, episodes=2)
        for plot in "first", "second":
            (tmp_path / "plot.png").write_text(plot)
            model.learn(16, callback=callback, reset_num_timesteps=False)
        assert callback.results["curves"]["model"]["steps"] == [16, 32]
        shutil.rmtree("out/checkpoints")  # the scores would still count
        with pytest.raises(UsageError, match="another training"):
            model.learn(16, callback=callback)


def test_training_that_holds_every_simulator_ends_and_keeps_its_checkpoints(fleet, tmp_path, caplog):
    from gymfleet.integrations.sb3 import FleetEvalCallback, FleetVecEnv

    with pytest.raises(TypeError, match="takes no video"):
        FleetEvalCallback(fleet, tmp_path, video=1)
    with contextlib.closing(FleetVecEnv(fleet, 4)) as envs:
        model = tiny_ppo(envs).learn(64, callback=FleetEvalCallback(fleet, tmp_path, every=64))
    assert model.num_timesteps == 64
    assert "other users hold all 2 simulators" in caplog.text
    assert (tmp_path / "checkpoints/model_64_steps.zip").exists()
