"""A slow start says what it is waiting for."""

import re

import pytest

from gymfleet.worker.requirements import installing
from tests.local.commands import Run
from tests.local.supervised import supervised
from tests.support.jobs import write_job
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
TASKS = [{"name": "near"}, {"name": "far"}]
# A package whose metadata takes long to get, with no index and no build tools.
PYPROJECT = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n"
BACKEND = "import time\ntime.sleep(300)\n"


def test_a_starting_simulator_tells_each_stage_and_task():
    env = {"factory": "slow_envs:Slow", "kwargs": {"build": 0.5, "reset": 0.5, "step": 0.5}, "tasks": TASKS}
    seen = {}
    with supervised(env=env) as worker:

        def is_built():
            seen[worker.supervisor.activity] = None
            return worker.supervisor.built

        wait_for(is_built, "the simulator", period=0.02)
    calls = ("importing and building the env", "resetting the env", "stepping the env")
    trial = [f"trying task {task}: {call}" for task in ("1 of 2, near", "2 of 2, far") for call in calls]
    expected = ["starting a simulator", *trial, "building the envs for use"]
    assert [activity for activity in seen if activity in expected] == expected


def test_a_run_tells_of_a_slow_env_and_a_slow_policy_on_stderr(tmp_path):
    env = {"factory": "slow_envs:Slow", "tasks": [TASKS[0], TASKS[1] | {"kwargs": {"build": 8}}]}
    collect = {"episodes": 1, "policy": "slow_envs:slow_policy", "policyKwargs": {"seconds": 8}}
    job = write_job(tmp_path, env=env, collect=collect)
    result = Run(job, "--output=out", "--json", cwd=tmp_path).finish()
    assert result.summary["episodes"] == 1
    assert re.search(r"waiting for \d+ s: trying task 2 of 2, far: importing and building", result.stderr)
    assert re.search(r"waiting for \d+ s: loading the policy", result.stderr)


def test_an_install_is_announced_while_it_runs(tmp_path):
    (tmp_path / "heavy").mkdir()
    (tmp_path / "heavy/pyproject.toml").write_text(PYPROJECT)
    (tmp_path / "heavy/backend.py").write_text(BACKEND)
    job = write_job(tmp_path, env={"id": "CartPole-v1", "requirements": ["--no-index", "./heavy"]})
    run = Run(job, command="check", cwd=tmp_path, env={"XDG_CACHE_HOME": str(tmp_path / "cache")})
    try:
        said = "s: installing spec.env.requirements: --no-index, ./heavy"
        wait_for(lambda: said in run.stderr_so_far, lambda: run.stderr_so_far)
    finally:
        run.process.terminate()
        run.finish()


def test_an_announced_install_shows_no_password():
    said = installing("spec.requirements", ["torch", "mine @ git+https://me:secret@example.com/mine"])
    assert said == "installing spec.requirements: torch, mine @ URL"
