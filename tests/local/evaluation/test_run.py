"""`gymfleet run` with `evaluate`, and `compare` and `film` on what it leaves."""

import json
import shutil
import signal

import pytest

import gymfleet
from tests.local.commands import Run
from tests.samples.scored_envs import Aim, reaching
from tests.support.episodes import read_table
from tests.support.frames import decoded
from tests.support.jobs import write_job
from tests.support.scores import plain_loop, plain_successes, policy
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
AIM = {"factory": "scored_envs:Aim"}
ENV = AIM | {"tasks": [{"name": "a"}, {"name": "b", "kwargs": {"key": "won"}, "success": {"key": "won"}}]}
POLICIES = [policy("far", 0.9, breaks_beyond=0.9), policy("near", 0.4, lets_go=True)]
EVALUATE = {"episodes": 12, "policies": POLICIES, "videos": 2, "metrics": ["distance.start", "frames"]}
OUTCOME = ("policy", "task", "task_episode", "seed", "length", "return", "success", "success_any", "fault")


def run(folder, *flags, env=ENV, **spec):
    return Run(write_job(folder, env=env, **spec), "--output=out", "--json", *flags, cwd=folder).finish()


def outcomes(folder):
    return {tuple(row[column] for column in OUTCOME) for row in read_table(folder / "out")}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluation")
    finished = run(folder, evaluate=EVALUATE | {"require": {"policy": "near", "minSuccessRate": 0.5}})
    return folder, finished, json.loads(finished.stdout)


def test_every_row_is_a_plain_loops_and_none_paid_for_rendering(first):
    folder, _, results = first
    table = read_table(folder / "out")
    assert [(row["policy"], int(row["episode"])) for row in table] == [
        (p, n) for p in ("far", "near") for n in range(24)
    ]
    for row in table:
        seed = gymfleet.episode_seed(0, int(row["task_episode"]), row["task"])
        distance = Aim().reset(seed=seed)[0][0]
        assert int(row["seed"]) == seed
        if row["policy"] == "far" and distance > 0.9:
            assert (row["fault"], row["success"], row["retries"]) == ("exception", "0", "2")
            continue
        act = reaching(0.9) if row["policy"] == "far" else reaching(0.4, lets_go=True)
        length, total, info = plain_loop(Aim(), act, seed)
        ever, last = distance < (0.9 if row["policy"] == "far" else 0.4), info["is_success"]
        assert (int(row["length"]), float(row["return"])) == (length, pytest.approx(total))
        verdicts = [int(row[column]) for column in ("success", "success_any", "success_last")]
        assert verdicts == [last if row["task"] == "a" else ever, ever, last]
        assert (float(row["distance.start"]), row["frames"]) == (distance, "0.0")
    far = results["policies"]["far"]
    assert far["faulted"] == 24 - far["successes"] == sum(bool(row["fault"]) for row in table) > 1


def test_an_unmet_requirement_gives_status_1_and_keeps_the_results(first):
    folder, finished, results = first
    assert finished.status == 1
    assert finished.last_line.startswith("gymfleet: the requirement is not met: near has a success rate of")
    assert results == json.loads((folder / "out/summary.json").read_text()) | {"error": results["error"]}
    assert [(it["better"], it["paired"]) for it in results["comparisons"]] == [("far", True)]
    assert not (folder / "out/trajectories").exists()
    info = json.loads((folder / "out/policies/far/eval_info.json").read_text())
    assert info["per_task"][0]["metrics"]["successes"] == plain_successes(0.9, 12, "a")
    assert info["overall"]["pc_success"] == 100 * results["policies"]["far"]["success_rate"]
    assert [(folder / "out" / path).exists() for path in info["overall"]["video_paths"]] == [True] * 4


def test_any_episode_can_be_filmed_afterwards_unless_it_then_goes_otherwise(first, tmp_path):
    folder, *_ = first
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    filmed = Run(tmp_path / "out", 23, "--policy=near", command="film", cwd="/").finish()
    assert filmed.stdout.strip() == str(path := tmp_path / "out/videos/near/b-0011.mp4"), filmed.stderr
    assert len(decoded(path.read_bytes())[0]) == 5
    code = tmp_path / "scored_envs.py"
    code.write_text(code.read_text().replace("self._action + self._distance", "0.0"))
    refused = Run("out", 0, "--policy=near", "--output=new.mp4", command="film", cwd=tmp_path).finish()
    assert (refused.status, (tmp_path / "new.mp4").exists()) == (1, False)
    assert "ran again with" in refused.last_line


def test_resuming_runs_only_what_is_new_and_refuses_changed_code(first, tmp_path):
    shutil.copytree(first[0], tmp_path, dirs_exist_ok=True)
    more = {"episodes": 13, "policies": [POLICIES[1], policy("new", 0.6)]}
    env = ENV | {"tasks": [{"name": "c"}, ENV["tasks"][1]]}
    results = run(tmp_path, "--resume", env=env, evaluate=more, replicas=2, envsPerSimulator=3).summary
    added = (tmp_path / "out/scores/episodes-1.jsonl").read_text()
    assert len(added.splitlines()) == (13 + 1) + 2 * 13
    assert {row for row in outcomes(first[0]) if row[:2] == ("near", "b")} < outcomes(tmp_path)
    assert results["policies"]["new"]["tasks"]["c"]["successes"] == sum(plain_successes(0.6, 13, "c"))

    changed = more | {"policies": [policy("new", 0.7)]}
    assert (
        "the policy new was scored with policyKwargs"
        in run(tmp_path, "--resume", env=env, evaluate=changed).last_line
    )
    manifest, before = write_job(tmp_path, env=env, evaluate=more), outcomes(tmp_path)
    with (tmp_path / "scored_envs.py").open("a") as file:
        file.write("STEPS = 5\n")
    refused = Run(manifest, "--output=out", "--resume", cwd=tmp_path).finish()
    assert (refused.status, refused.stdout, outcomes(tmp_path)) == (2, "", before)
    assert "scored_envs.py has changed" in refused.last_line


def test_a_collect_with_numbered_starts_is_compared_with_an_evaluation_as_paired(tmp_path):
    env = AIM | {
        "kwargs": {"key": "won"},
        "success": {"key": "won"},
        "resetAttributes": {"scene": "$episode"},
    }
    collect = {key: value for key, value in policy("", 0.045).items() if key != "name"} | {"episodes": 20}
    assert run(tmp_path, env=env, collect=collect).summary["success_rate"] == 5 / 20
    (tmp_path / "out").rename(tmp_path / "data set")
    run(tmp_path, env=env, evaluate={"episodes": 20, "policies": [policy("b", 0.145)]})
    compared = Run("data set", "out", "--report=both.html", command="compare", cwd=tmp_path).finish()
    assert compared.stdout.splitlines()[-1].startswith("b is better than data set, by 50.0 points"), (
        compared.stderr
    )
    assert "not paired" not in compared.stdout
    refused = Run("out", "--report=both.html", command="compare", cwd=tmp_path).finish()
    assert (refused.status, "never overwrites" in refused.last_line) == (2, True)
    assert "McNemar" in (tmp_path / "both.html").read_text()


@pytest.mark.long
def test_an_episode_of_a_collect_is_filmed_from_its_stored_actions(tmp_path):
    run(tmp_path, collect={"episodes": 4, "policy": "scored_envs:guessing"})
    filmed = Run("out", 3, command="film", cwd=tmp_path).finish()
    assert filmed.stdout.strip() == "out/videos/episode-0003.mp4", filmed.stderr


@pytest.mark.long
def test_the_numbers_are_the_same_with_four_workers_amid_kills_and_after_a_resume(first, tmp_path, leftovers):
    env = ENV | {"kwargs": {"seconds": 0.1}}
    manifest = write_job(tmp_path, env=env, evaluate=EVALUATE | {"parallelPolicies": 2}, replicas=4)
    running, lines = Run(manifest, "--output=out", cwd=tmp_path), tmp_path / "out/scores/episodes.jsonl"
    wait_for(lambda: lines.exists() and lines.read_text(), "a score")
    for process in leftovers():
        if "gymfleet.simulator" in process.cmdline()[-3:] or process.name().startswith("ray::Runner"):
            process.kill()
    count = len(lines.read_text().splitlines())
    wait_for(lambda: len(lines.read_text().splitlines()) > count + 8, "more scores")
    running.process.send_signal(signal.SIGKILL)
    assert (running.finish().status, len(lines.read_text().splitlines()) < 48) == (-9, True)
    wait_for(lambda: not leftovers(), "the fleet to end")
    results = Run(manifest, "--output=out", "--resume", "--json", cwd=tmp_path).finish().summary
    assert outcomes(tmp_path) == outcomes(first[0])
    assert results["comparisons"] == first[2]["comparisons"]
    assert results["faults"].keys() - {"exception"}


@pytest.mark.long
def test_an_env_that_ignores_its_seed_is_not_paired_and_not_filmed(tmp_path):
    env, policies = AIM | {"kwargs": {"seeded": False, "key": ""}}, [policy("a", 0), policy("b", 1)]
    results = run(tmp_path, env=env, evaluate={"episodes": 20, "policies": policies, "videos": 1}).summary
    [it] = results["comparisons"]
    assert (it["paired"], it["better"], it["success_difference"], results["videos"]) == (False, "b", None, 0)
    assert "began with another observation" in results["warnings"][0]
    assert not list((tmp_path / "out").rglob("*.mp4"))


@pytest.mark.long
def test_a_policy_that_could_not_load_is_mended_and_resumed(tmp_path):
    (tmp_path / "mine.py").write_text("def act(rows): return [1] * len(rows\n")
    evaluate = {"episodes": 5, "policies": [policy("a", 0.5), {"name": "mine", "policy": "mine:act"}]}
    failed = run(tmp_path, env=AIM, evaluate=evaluate)
    assert (failed.status, json.loads(failed.stdout)["policies"]["a"]["episodes"]) == (1, 5)
    assert "the policy mine failed" in failed.last_line
    (tmp_path / "mine.py").write_text("def act(rows): return [1] * len(rows)\n")
    assert run(tmp_path, "--resume", env=AIM, evaluate=evaluate).summary["policies"]["mine"]["successes"] == 5


@pytest.mark.long
def test_a_run_in_which_every_episode_faults_fails(tmp_path):
    evaluate = {
        "episodes": 2,
        "policies": [policy("a", 0.5, breaks_beyond=0)],
        "require": {"minSuccessRate": 0},
    }
    failed = run(tmp_path, env=AIM, evaluate=evaluate)
    assert (failed.status, json.loads(failed.stdout)["requirement"]["met"]) == (1, False)
    assert "in every episode, so there is no result" in failed.last_line


@pytest.mark.long
def test_videos_from_python_need_a_camera(tmp_path):
    with (
        gymfleet.launch(write_job(tmp_path, env=AIM)) as fleet,
        pytest.raises(gymfleet.UsageError, match="set rendering"),
    ):
        fleet.evaluate({"a": "random"}, episodes=1, videos=1, output=tmp_path / "o")
    assert not (tmp_path / "o").exists()


@pytest.mark.long
def test_a_misspelt_attribute_is_refused(tmp_path):
    env = AIM | {"resetAttributes": {"sceen": "$episode"}}
    refused = run(tmp_path, env=env, evaluate={"episodes": 5, "policies": [policy("a", 0.5)]})
    assert refused.status == 2
    assert "resetAttributes.sceen: the env has no such attribute; did you mean scene?" in refused.last_line


@pytest.mark.long
def test_a_fault_in_a_numbered_start_is_replayed_from_that_start(tmp_path):
    env = AIM | {"kwargs": {"brittle_at": 2}, "resetOptions": {"scene": "$episode"}}
    results = run(tmp_path, env=env, evaluate={"seeds": [7] * 3, "policies": [policy("a", 0.015)]}).summary
    assert [results["policies"]["a"][key] for key in ("successes", "faulted")] == [2, 1]
    replayed = Run(next((tmp_path / "out/faults").iterdir()), command="replay", cwd=tmp_path).finish()
    assert "It failed again" in replayed.stdout
