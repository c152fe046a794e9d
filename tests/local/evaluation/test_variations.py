"""`vary` on a running fleet, against a plain loop."""

import html
import json
from pathlib import Path

import numpy as np
import pytest

import gymfleet
from tests.local.commands import Run
from tests.samples.varied_envs import STEPS, Slide, steering
from tests.support.episodes import read_table
from tests.support.frames import decoded
from tests.support.jobs import write_job

pytestmark = pytest.mark.slow
GAINS = {"light": 0.5, "heavy": 0.4}
EPISODES = 8
PD = {"policy": "varied_envs:steering", "policy_kwargs": {}, "chunk": 2}
CHANGING = {
    "kwargs.gain": [0.1],
    "attributes.wind": [1.5],
    "resetOptions.goal": [2],
    "policyKwargs.strength": [3],
    "chunk": [4],
    "actionDelay": [2],
    "actionNoise": [0.5],
    "observationNoise": [0.3],
}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return tmp_path_factory.mktemp("fleet")


@pytest.fixture(scope="module")
def fleet(source):
    env = {"factory": "varied_envs:Slide", "kwargs": {"wall": 20}}
    env["tasks"] = [{"name": "light"}, {"name": "heavy", "kwargs": {"gain": 0.4}}]
    spec = {"simulatorsPerReplica": 2, "envsPerSimulator": 2, "rendering": {"width": 48}}
    with gymfleet.launch(write_job(source, env=env, **spec)) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def first(fleet, tmp_path_factory):
    """Every kind of variation. The policy's process is killed in the wind."""
    folder = tmp_path_factory.mktemp("varied")
    policies = {"pd": PD | {"policy_kwargs": {"dies": str(folder / "died")}}}
    arguments = {"policies": policies, "episodes": EPISODES, "output": folder / "out", "videos": 1}
    return folder / "out", arguments, fleet.evaluate(**arguments, vary=CHANGING)


def plain_return(task, number, setting="", value=None):
    """The episode's return as docs/variations.md describes each kind."""
    change, seed = {setting: value}.get, gymfleet.episode_seed(0, number, task)
    env, act = Slide(change("kwargs.gain", GAINS[task])), steering(change("policyKwargs.strength", 1))
    env.wind = change("attributes.wind", 0)
    observation, _ = env.reset(seed=seed, options={"goal": change("resetOptions.goal", 0)})
    chosen, total = [], 0
    for step in range(STEPS):
        noise = np.random.default_rng([seed, 2, number, step]).standard_normal(1)
        if step == len(chosen):
            chosen += list(
                act((observation + change("observationNoise", 0) * noise)[None])[0][: change("chunk", 2)]
            )
        action = chosen[max(0, step - change("actionDelay", 0))] + change("actionNoise", 0) * noise
        observation, reward, *_ = env.step(action.clip(-1, 1))
        total += reward
    return total


def assert_as_a_plain_loop(rows):
    for row in rows:
        change = (row["setting"], json.loads(row["value"])) if row.get("setting") else ()
        expected = plain_return(row["task"], int(row["task_episode"]), *change)
        assert float(row["return"]) == pytest.approx(expected, rel=1e-12), row


def test_each_kind_equals_a_plain_loop_although_a_runner_is_killed(first):
    out, _, results = first
    table = read_table(out)
    assert_as_a_plain_loop(table)
    assert len({row["return"] for row in table}) == len(table) == 2 * EPISODES * (1 + len(CHANGING))
    assert (out.parent / "died").exists()
    assert [(it["setting"], [it["value"]]) for it in results["variations"]] == list(CHANGING.items())


def test_the_headline_knows_no_variation_and_the_simulators_keep_no_trace(fleet, first, tmp_path):
    out, _, results = first
    plain = fleet.evaluate({"pd": PD}, episodes=EPISODES, output=tmp_path)
    assert_as_a_plain_loop(read_table(tmp_path))
    plain["policies"]["pd"]["retries"] = results["policies"]["pd"]["retries"]
    for key in ("policies", "comparisons", "verdict"):
        assert results[key] == plain[key]
    assert [path.name for path in (out / "policies").iterdir()] == ["pd"]
    assert "hurts pd most" in results["what_hurts"][0]
    assert html.escape(results["what_hurts"][0]) in (out / "report.html").read_text()
    assert (out / "paper/variations.pdf").exists()


def test_a_variation_that_changes_nothing_has_a_difference_of_exactly_0(fleet):
    same = {
        "kwargs.wall": [20.0],
        "attributes.wind": [0],
        "reset_options.goal": np.zeros(1),
        "actionNoise": [0],
    }
    results = fleet.evaluate({"pd": PD}, episodes=EPISODES, vary=same)
    assert len(results["variations"]) == len(same)
    for it in results["variations"]:
        assert (it["difference"], it["p_adjusted"], it["changed_nothing"]) == (0, 1, True)
        assert it["mean_return"] == results["policies"]["pd"]["mean_return"]
    assert [it.split()[3] for it in results["warnings"]] == [
        "kwargs.wall",
        "attributes.wind",
        "resetOptions.goal",
    ]


def test_the_worst_variation_is_filmed_and_any_other_can_be(first, source, tmp_path):
    out, _, results = first
    worst = min(results["variations"], key=lambda it: it["difference"])
    assert len(list(out.glob(f"videos/pd_{worst['setting']}*/*.mp4"))) == 2
    flags = "--policy=pd+actionNoise=0.5", f"--source={source}", f"--output={tmp_path / 'it.mp4'}"
    # Filming fails unless the episode ends with the return that was scored.
    filmed = Run(out, 3, *flags, command="film", cwd=tmp_path).finish()
    assert filmed.status == 0, filmed.stderr
    assert len(decoded((tmp_path / "it.mp4").read_bytes())[0]) == STEPS + 1


def test_a_resumed_run_plays_only_a_new_value(fleet, first):
    out, arguments, before = first

    def lines():
        return sum(len(path.read_text().splitlines()) for path in out.glob("scores/episodes*"))

    earlier = lines()
    results = fleet.evaluate(**arguments, vary={"resetOptions.goal": [2.0, -1]}, resume=True)
    assert lines() == earlier + 2 * EPISODES
    assert [it["value"] for it in results["variations"] if it["setting"] == "resetOptions.goal"] == [2, -1]
    assert len(results["variations"]) == len(before["variations"]) + 1
    assert_as_a_plain_loop(read_table(out))


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({"kwargs.gains": [1]}, "the env has no argument gains; did you mean gain"),
        ({"attributes.wnid": [1]}, "no such attribute; did you mean wind"),
        ({"resetOptions.goals": [1]}, "reads no option goals; did you mean goal"),
        ({"policyKwargs.strenght": [1]}, "the policy pd has no argument strenght; did you mean strength"),
        ({"kwargs.size": [1, 2]}, "kwargs.size=2 in the task light: it turns the observation space"),
    ],
)
def test_what_the_env_or_the_policy_lacks_is_refused_before_any_episode(fleet, tmp_path, vary, message):
    with pytest.raises(gymfleet.UsageError, match=message):
        fleet.evaluate({"pd": PD}, episodes=1, vary=vary, output=tmp_path / "out")
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.long
def test_a_value_that_breaks_the_simulator_is_a_result_whose_report_replays(fleet, source, tmp_path):
    results = fleet.evaluate({"pd": PD}, episodes=1, vary={"kwargs.gain": [500]}, output=tmp_path)
    assert (results["variations"][0]["faulted"], results["policies"]["pd"]["faulted"]) == (2, 0)
    report = min(Path(tmp_path, "faults").iterdir())
    fault = gymfleet.Fault.read(report)
    assert "with kwargs.gain=500" in fault.headline
    replayed = Run(report, f"--source={source}", command="replay", cwd=tmp_path).finish()
    assert f"It failed again: exception: {fault.message}" in replayed.stdout + replayed.stderr


@pytest.mark.long
def test_a_shared_policy_is_varied_and_a_value_that_it_cannot_take_costs_no_other(fleet, tmp_path):
    vary = {"chunk": [9, 1], "policyKwargs.strength": [3], "observationNoise": [0.3]}
    with pytest.warns(UserWarning, match=r"pd\+chunk=9 has no result"):
        results = fleet.evaluate(
            {"pd": PD | {"shared": True}}, episodes=3, vary=vary, output=tmp_path, parallel_policies=2
        )
    assert [(it["episodes"], bool(it["error"])) for it in results["variations"]] == [(0, True)] + [
        (6, False)
    ] * 3
    assert_as_a_plain_loop(read_table(tmp_path))


@pytest.mark.long
def test_only_the_best_checkpoint_is_varied_on_the_episodes_that_did_not_choose_it(fleet, tmp_path):
    for step, strength in (1, "0"), (2, "1"):
        (tmp_path / f"gain-{step}.txt").write_text(strength)
    run = PD | {"policy": "varied_envs:from_checkpoint", "checkpoints": tmp_path / "gain-*.txt"}
    results = fleet.evaluate({"pd": run}, episodes=4, vary={"actionDelay": [0, 2]}, output=tmp_path / "out")
    same, late = results["variations"]
    assert (late["policy"], same["difference"], list(results["policies"])) == ("pd@2", 0, ["pd@1", "pd@2"])
    assert late["as_written"]["mean_return"] == results["curves"]["pd"]["best_on_new_episodes"]["mean_return"]
    rows = [row for row in read_table(tmp_path / "out") if row["setting"]]
    assert {int(row["task_episode"]) for row in rows} == {4, 5, 6, 7}
    assert_as_a_plain_loop(rows)


@pytest.mark.long
def test_a_variation_stops_when_its_difference_is_sure(fleet):
    vary = {"attributes.wind": [1.5, 0]}
    windy, calm = fleet.evaluate({"pd": PD}, episodes=60, stop="whenSure", vary=vary)["variations"]
    assert windy["significant"]
    assert windy["episodes"] == windy["as_written"]["episodes"] < calm["episodes"] == 120
    assert calm["difference"] == 0
