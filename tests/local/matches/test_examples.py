"""The examples with several agents, and teams."""

import re
import shutil
import sys

import numpy as np
import pytest
from mpe2 import simple_spread_v4, simple_tag_v4

import gymfleet
from gymfleet.spec.names import UNITY_PYTHON_VARIABLE
from tests.local.commands import Run
from tests.support.agent_datasets import open_kind, read_matches
from tests.support.episodes import assert_identical, read_table
from tests.support.frames import decoded
from tests.support.jobs import write_job
from tests.support.paths import EXAMPLES
from tests.support.unity import PLAYERS, assert_hybrid_dataset
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def assert_replays_in_tag(matches):
    env = simple_tag_v4.parallel_env()
    for index, agents in matches.items():
        episodes = {name: episode for name, (_, episode) in agents.items()}
        env.reset(seed=gymfleet.episode_seed(0, index))
        for step in range(25):
            observations, rewards, *_ = env.step({name: it.actions[step] for name, it in episodes.items()})
            assert_identical({name: it.observations[step + 1] for name, it in episodes.items()}, observations)
            assert {name: it.rewards[step] for name, it in episodes.items()} == rewards
        assert not env.agents


def test_tag_gives_each_side_its_policy_and_its_dataset(tmp_path):
    result = Run(EXAMPLES / "tag.yaml", "--episodes=8", "--output=out", "--json", cwd=tmp_path).finish()
    returns, output = result.summary["mean_returns"], tmp_path / "out"
    assert returns["adversary_0"] > 0 > returns["agent_0"]
    chasers, runners = open_kind(output, "adversary"), open_kind(output, "agent")
    assert [(len(it), it.observation_space.shape) for it in (chasers, runners)] == [(24, (16,)), (8, (14,))]
    assert {1, 2} <= {action for episode in chasers for action in episode.actions}
    for episode in chasers:
        left, right = (episode.observations[:-1][episode.actions == push, 12] for push in (1, 2))
        assert np.all(left <= 0)
        assert np.all(right >= 0)
    assert_replays_in_tag(read_matches(output))


@pytest.mark.long
@pytest.mark.usefixtures("leftovers")
def test_a_killed_collect_resumes_with_whole_matches_that_can_be_filmed(tmp_path):
    arguments, output = (EXAMPLES / "tag.yaml", "--output=out", "--json"), tmp_path / "out"
    run = Run(*arguments, "--episodes=100000", cwd=tmp_path)
    wait_for((output / "episodes.csv").exists, "the first commit")
    run.process.kill()
    run.finish()
    count = sum(it.read_text().count("\n") for it in output.glob("data/ledger/*.jsonl")) + 20
    assert (
        Run(*arguments, f"--episodes={count}", "--resume", cwd=tmp_path).finish().summary["episodes"] == count
    )
    assert list(read_matches(output)) == list(range(count))
    assert_replays_in_tag(read_matches(output))
    filmed = Run(
        output, count - 1, f"--source={EXAMPLES}", "--output=a.mp4", cwd=tmp_path, command="film"
    ).finish()
    assert filmed.status == 0, filmed.stderr
    assert len(decoded((tmp_path / "a.mp4").read_bytes())[0]) == 26


def test_a_scene_gives_each_behaviour_its_dataset(python_310, tmp_path):
    shutil.copy(PLAYERS[0], tmp_path)
    player = {"executable": PLAYERS[0].name, "args": ["--agents=4", "--goalies=1", "--actions=hybrid"]}
    collect = {"episodes": 30, "agents": {"Walker": {}, "Goalie": {"policy": "match_policies:stand"}}}
    job = write_job(tmp_path, env={"type": "unity", "unity": player}, envsPerSimulator=4, collect=collect)
    result = Run(
        job, "--output=out", "--json", cwd=tmp_path, env={UNITY_PYTHON_VARIABLE: python_310}
    ).finish()
    assert set(result.summary["mean_returns"]) == {"Walker?team=0", "Goalie?team=1"}
    assert list(read_matches(tmp_path / "out")) == list(range(30))
    assert_hybrid_dataset(open_kind(tmp_path / "out", "Walker"), reward=1)
    assert {it for episode in open_kind(tmp_path / "out", "Goalie") for it in episode.actions.flat} == {0.25}


def test_a_cooperative_env_is_scored_by_the_return_of_the_team(tmp_path):
    policies = [{"name": "random"}, {"name": "still", "policy": "match_policies:rest"}]
    env = {"type": "pettingzoo", "factory": "mpe2.simple_spread_v4:parallel_env"}
    job = write_job(tmp_path, env=env, evaluate={"seeds": [3, 4], "policies": policies})
    results = Run(job, "--output=out", "--json", cwd=tmp_path).finish().summary
    env, returns = simple_spread_v4.parallel_env(), []
    for seed in 3, 4:
        env.reset(seed=seed)
        returns.append(sum(sum(env.step(dict.fromkeys(env.agents, 0))[1].values()) for _ in range(25)))
    assert results["policies"]["still"]["mean_return"] == pytest.approx(np.mean(returns))
    assert results["comparisons"][0]["paired"]


@pytest.mark.long
def test_a_seat_may_be_a_team(tmp_path):
    policies = [{"name": "random"}, {"name": "still", "policy": "match_policies:rest"}]
    env = {"type": "pettingzoo", "factory": "mpe2.simple_adversary_v3:parallel_env"}
    evaluate = {"episodes": 5, "seats": ["agent_*", "adversary_*"], "policies": policies}
    result = Run(write_job(tmp_path, env=env, evaluate=evaluate), "--output=out", cwd=tmp_path).finish()
    assert re.search(
        r"RATING \(95%\).*AGAINST.*10 games cannot tell random from still", result.stdout, re.DOTALL
    )
    for game in read_table(tmp_path / "out"):
        seat = "first" if float(game["first_return"]) > float(game["second_return"]) else "second"
        assert game["winner"] == game[seat]
    refused = Run("out", cwd=tmp_path, command="compare").finish()
    assert (refused.status, "has matches" in refused.last_line) == (2, True)


@pytest.mark.parametrize(("rounds", "least_wins"), [(5, 140), pytest.param(40, 185, marks=pytest.mark.long)])
def test_the_last_policy_of_self_play_beats_the_first(tmp_path, rounds, least_wins):
    script = EXAMPLES / "self_play.py"
    result = Run(f"--rounds={rounds}", cwd=tmp_path, program=sys.executable, command=script).finish()
    assert result.status == 0, result.stderr
    assert int(re.search(r"last beats first: it won (\d+)", result.stdout)[1]) >= least_wins
