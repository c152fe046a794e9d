"""`gymfleet check` keeps to its time, and says what that has left out."""

import json
import re
import time

import pytest

from gymfleet.cli.diagnose.budget import Budget
from gymfleet.cli.diagnose.repeatability import Repeatability
from gymfleet.cli.diagnose.simulator import SEED, start_simulator
from tests.local.commands import Run
from tests.support.jobs import make_job, write_job
from tests.support.paths import SAMPLES

pytestmark = pytest.mark.slow


def slow(**kwargs):
    return {"factory": "slow_envs:Slow", "kwargs": kwargs}


def check(folder, *arguments, **spec):
    result = Run(write_job(folder, **spec), "--json", *arguments, command="check", cwd=folder).finish()
    report = json.loads(result.stdout)
    return result, report, {it["name"]: f"{it['status']}: {it['detail']}" for it in report["checks"]}


def number_in(text, before):
    return float(re.search(rf"([\d,.]+) {before}", text)[1].replace(",", ""))


def test_the_basics_outlast_the_budget_are_timed_apart_and_the_rest_is_skipped(tmp_path):
    env = slow(build=3, reset=1, step=0.02, steps=5) | {"tasks": [{"name": "a"}, {"name": "b"}]}
    result, report, found = check(tmp_path, "--seconds=1", env=env)
    assert (result.status, report["ok"], report["complete"]) == (0, True, False)
    # With resets, it would be under 5.
    assert 15 < number_in(found["speed"], "steps a second") <= 50
    assert 1000 <= number_in(found["reset"], "ms") < 2000
    assert 3 <= number_in(found["build"], "s$") < 7
    skipped = [name for name, text in found.items() if text == "skip: not checked: the 1 s ran out"]
    assert skipped == ["files", "seeds", "history", "frame", "memory", "tasks"]
    assert ", ".join(skipped) in result.last_line
    assert re.search(r"waiting for \d+ s: build: ", result.stderr)


def test_a_check_that_would_outlast_the_budget_is_stopped_and_says_where(tmp_path, leftovers):
    collect = {"episodes": 1, "policy": "slow_envs:slow_policy", "policyKwargs": {"seconds": 300}}
    started = time.monotonic()
    _, report, found = check(tmp_path, "--seconds=20", env=slow(), collect=collect)
    assert time.monotonic() - started < 60
    assert found["policy"] == "part: cut short: the 20 s ran out while loading and calling the policy"
    assert (found["files"][:4], report["complete"]) == ("skip", False)
    assert not leftovers()


def test_a_step_that_hangs_past_the_budget_still_fails(tmp_path):
    spec = {"env": slow(step=300), "health": {"stepTimeoutSeconds": 2}}
    result, _, found = check(tmp_path, "--seconds=1", **spec)
    assert result.status == 1
    assert found["step"].startswith("fail: step() did not return")


def test_an_env_is_built_only_where_that_proves_something(tmp_path):
    # Resets this slow leave the memory check some of its episodes to play.
    env = slow(reset=0.7, steps=1, log=str(tmp_path / "log")) | {"tasks": [{"name": "a"}, {"name": "b"}]}
    _, report, _ = check(tmp_path, env=env)
    assert report["complete"]
    # The trial and the simulator in use, two more for seeds, one for frames, and each task.
    assert len((tmp_path / "log").read_text().split()) == 7


def test_tries_that_would_starve_later_checks_are_cut_short_and_do_not_pass(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(SAMPLES))
    job = make_job(env=slow(reset=0.25, steps=1, is_random=False))
    with start_simulator(job) as used:
        first = used.run(SEED)
        [seeds] = Repeatability(job, used, first, Budget(10)).seeds()
        [history] = Repeatability(job, used, first, Budget(1), repeats=True).history()
    assert (seeds.status, history.status) == ("part", "part")
    assert history.detail.startswith("cut short after 1 of 3 tries")
