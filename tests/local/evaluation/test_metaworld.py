"""The README's example, made small."""

import contextlib
import re
import types

import gymnasium
import numpy as np
import pytest
import yaml

from tests.local.commands import Run
from tests.support.episodes import read_table
from tests.support.frames import decoded
from tests.support.paths import EXAMPLES, ROOT

pytestmark = pytest.mark.slow


def plain_episode(env, act, task, goal, seed):
    env.get_wrapper_attr("toggle_sample_tasks_on_reset")(False)
    env.unwrapped.set_task(env.get_wrapper_attr("tasks")[goal])
    observation, _ = env.reset()
    context = types.SimpleNamespace(task=[task], rng=[np.random.default_rng([seed, 1])])
    rewards, ended = [], False
    while not ended:
        [action] = act({"state": observation[None].copy()}, context)
        observation, reward, terminated, truncated, info = env.step(action)
        rewards.append(reward)
        ended = terminated or truncated
    return len(rewards), pytest.approx(sum(rewards)), int(info["success"])


@pytest.mark.filterwarnings("ignore")
def test_its_numbers_are_a_plain_loops_and_its_videos_are_upright(tmp_path, xvfb):
    source, job = yaml.safe_load_all((EXAMPLES / "evaluate-metaworld.yaml").read_text())
    env, evaluate = job["spec"]["env"], job["spec"]["evaluate"]
    env["only"], evaluate["policies"] = ["push"], evaluate["policies"][:2]
    job["spec"] |= {
        "simulatorsPerReplica": 1,
        "rendering": {"quality": "fast", "width": 64, "height": 64},
    }
    (tmp_path / "job.yaml").write_text(yaml.safe_dump_all([source, job]))
    assert (
        Run("job.yaml", "--episodes=3", "--videos=1", "--output=out", "--json", cwd=tmp_path)
        .finish()
        .summary["videos"]
    )

    experts = {}
    exec(source["data"]["experts.py"], experts)
    noises = {policy["name"]: policy["policyKwargs"]["noise"] for policy in evaluate["policies"]}
    made = gymnasium.make("Meta-World/MT1", env_name="push-v3", seed=42, terminate_on_success=True)
    with contextlib.closing(made):
        for row in read_table(tmp_path / "out"):
            act = experts["load"](noises[row["policy"]])
            scored = int(row["length"]), float(row["return"]), int(row["success"])
            assert scored == plain_episode(made, act, "push", int(row["task_episode"]), int(row["seed"]))

    frame = decoded(next((tmp_path / "out/videos").rglob("*.mp4")).read_bytes())[0][0].astype(int)
    rows_of_the_red_arm = np.nonzero(frame[..., 0] > 2 * frame[..., 1] + 20)[0]
    assert rows_of_the_red_arm.mean() < 32


@pytest.mark.long
def test_the_whole_example_prints_the_readmes_table_and_any_episode_can_be_filmed(tmp_path, xvfb):
    printed = Run(EXAMPLES / "evaluate-metaworld.yaml", "--output=out", cwd=tmp_path).finish().stdout
    shown = re.search(r"```text\n(POLICY.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    table, verdicts = shown.split("\n\n")  # the lines about time stand between them
    assert table in printed
    assert verdicts in printed
    filmed = Run("out", 11, "--policy=calm", command="film", cwd=tmp_path).finish()
    assert filmed.stdout.strip() == "out/videos/calm/push-0001.mp4", filmed.stderr
