"""PushT by name, against a plain loop on gym-pusht."""

import gymnasium
import numpy as np
import pytest

import gymfleet
from gymfleet.simulator.benchmarks.env import View
from gymfleet.simulator.benchmarks.pusht import PushT
from tests.support.episodes import read_table

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def fleet():
    with gymfleet.launch({"env": {"benchmark": "pusht", "maxEpisodeSteps": 40}}) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def push():
    def push(observations):
        """Four steps through the block, which it finds by its grey. So every pixel of it counts."""
        chunks = []
        for frame, pusher in zip(observations["pixels"]["top"], observations["state"], strict=True):
            rows, columns = np.nonzero(np.abs(frame.astype(int) - [143, 163, 184]).sum(-1) < 60)
            block = np.array([columns.mean(), rows.mean()]) * 512 / 96
            chunks.append([pusher + (block - pusher) * share for share in (0.5, 0.8, 1.1, 1.2)])
        return np.clip(chunks, 0, 512).astype(np.float32)

    return push


def plain_episode(policy, seed):
    """Returns the frames and the rewards."""
    env = gymnasium.make("gym_pusht:gym_pusht/PushT-v0", obs_type="pixels_agent_pos", max_episode_steps=40)
    observation, _ = env.reset(seed=seed)
    frames, rewards, chunk, ended = [observation["pixels"]], [], [], False
    while not ended:
        batch = {"pixels": {"top": observation["pixels"][None]}, "state": observation["agent_pos"][None]}
        chunk = chunk or list(policy(batch)[0])
        observation, reward, terminated, truncated, _ = env.step(chunk.pop(0))
        frames.append(observation["pixels"])
        rewards.append(reward)
        ended = terminated or truncated
    return frames, rewards


def test_an_evaluation_plays_the_protocols_seeds_as_a_plain_loop_does(fleet, push, tmp_path):
    fleet.evaluate({"push": {"policy": push, "chunk": 4}}, episodes=4, output=tmp_path)
    rows = read_table(tmp_path)
    assert [int(row["seed"]) for row in rows] == [1000, 1001, 1002, 1003]
    returns = [sum(plain_episode(push, int(row["seed"]))[1]) for row in rows]
    assert [float(row["return"]) for row in rows] == pytest.approx(returns, rel=1e-12)
    assert any(returns)
    assert "was set to 4 for push." in (tmp_path / "paper/tables.md").read_text()


def test_another_first_seed_is_a_departure(fleet):
    results = fleet.evaluate({"random": "random"}, episodes=1, first_seed=7)
    assert "it has other seeds, such as 7 instead of 1000" in results["protocol"]["departures"]


def test_a_samplers_frames_are_gym_pushts(fleet, push):
    with fleet.sampler(push, chunk=4) as sampler:
        for episode in sampler.episodes(2):
            frames, _ = plain_episode(push, episode.seed)
            np.testing.assert_array_equal(episode.observations["pixels"]["top"], frames)


def test_an_episodes_first_video_frame_shows_nothing_of_the_episode_before():
    env = PushT(View())
    env.reset(seed=0)
    first = env.render()
    env.step(np.float32([100, 100]))
    env.reset(seed=0)
    np.testing.assert_array_equal(env.render(), first)


@pytest.mark.long
def test_its_frames_and_its_physics_can_be_varied(fleet, push, tmp_path):
    vary, policies = (
        {"observationNoise": [0.02], "kwargs.block_cog": [(0, 0)]},
        {"push": {"policy": push, "chunk": 4}},
    )
    results = fleet.evaluate(policies, episodes=2, vary=vary, output=tmp_path, videos=1)
    assert [it["changed_nothing"] for it in results["variations"]] == [False, False]
    # Filming leaves out an episode whose start or return then differs.
    assert not [warning for warning in results["warnings"] if "videos" in warning]
    assert len(list(tmp_path.glob("videos/push_*/*.mp4"))) == 1
