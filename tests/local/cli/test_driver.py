"""`gymfleet run` for a job with `driver`."""

import importlib.util
import json
import signal

import pytest

from tests.local.commands import Run
from tests.support.jobs import write_job
from tests.support.waiting import wait_for
from tests.support.wheels import REQUIREMENTS, write_wheel

UNWINDS = """
import gymfleet, time
with gymfleet.connect():
    try:
        print("training")
        time.sleep(600)
    finally:
        print("unwound")
"""
HAS_ANOTHER_PATCH_VERSION = """
import ray, ray._private.utils
ray._private.utils.compute_version_info = lambda: (ray.__version__, "3.11.99")
ray.init()
print("joined" if any(name.startswith("gymfleet/") for name in ray.cluster_resources()) else "alone")
"""
SAVES_WHEN_STOPPED = """
import os, pathlib, signal, sys
saved = pathlib.Path(os.environ["GYMFLEET_OUTPUT"], "saved")
if saved.exists():
    sys.exit(7)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("training")
signal.sigwait([signal.SIGTERM])
saved.touch()
"""


@pytest.mark.slow
def test_the_command_runs_as_written_and_requirements_reach_all_but_the_simulators(tmp_path, leftovers):
    arguments = ["$HOME `id` *", "é; exit 1", ""]
    manifest = write_job(
        tmp_path / "my job",
        env={"factory": "sample_envs:Walk"},
        simulatorsPerReplica=2,
        requirements=REQUIREMENTS,
        driver={"command": ["python", "plain_driver.py", *arguments]},
    )
    write_wheel(manifest.parent)
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    result = Run(manifest, "--json", "--output=out", cwd=tmp_path, env=env).finish()
    assert result.summary == {"exit_status": 0, "output": "out", "error": None}
    assert json.loads((tmp_path / "out/found.json").read_text()) == {
        "arguments": arguments,
        "action": [0.25, 0.25],
        "in_simulators": [False, False],
    }
    assert "done" in result.stderr.splitlines()
    assert not importlib.util.find_spec("tiny")
    assert not leftovers()


@pytest.mark.slow
@pytest.mark.long
def test_a_stopped_command_may_save_and_its_exit_status_decides_the_next_run(tmp_path, leftovers):
    manifest = write_job(tmp_path, driver={"command": ["python", "-c", SAVES_WHEN_STOPPED]})
    run = Run(manifest, "--json", "--output=out", cwd=tmp_path)
    wait_for(lambda: "training" in run.stderr_so_far, "the command to start")
    run.process.send_signal(signal.SIGTERM)
    stopped = run.finish()
    assert (stopped.status, "--output out --resume" in stopped.stderr) == (130, True)
    assert not leftovers()

    refused = Run(manifest, "--output=out", cwd=tmp_path).finish()
    assert (refused.status, "out is not empty" in refused.last_line) == (2, True)
    resumed = Run(manifest, "--json", "--output=out", "--resume", cwd=tmp_path).finish()
    assert (resumed.status, json.loads(resumed.stdout)) == (
        1,
        {"exit_status": 7, "output": "out", "error": "spec.driver.command exited with status 7"},
    )


@pytest.mark.slow
@pytest.mark.long
def test_a_command_without_a_handler_unwinds_when_stopped_and_dumps_no_stack(tmp_path):
    script = UNWINDS
    run = Run(write_job(tmp_path, driver={"command": ["python", "-c", script]}), "--json", cwd=tmp_path)
    wait_for(lambda: "training" in run.stderr_so_far, "the command to start")
    run.process.send_signal(signal.SIGINT)
    said = run.finish().stderr
    assert ("unwound" in said, "SIGTERM received" in said) == (True, False)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (
            {"driver": {"command": ["python train.py"]}},
            "job.yaml:9: spec.driver.command: 'python train.py' is not a program that can be run; give each",
        ),
        (
            {"driver": {"command": ["python"]}, "requirements": ["--no-index", "absent"]},
            "spec.requirements: could not be installed: Could not find a version that satisfies the "
            "requirement absent",
        ),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(tmp_path, leftovers, spec, words):
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    result = Run(write_job(tmp_path, **spec), cwd=tmp_path, env=env).finish()
    assert (result.status, "Traceback" in result.stderr) == (2, False)
    assert words in result.last_line
    assert not leftovers()
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
@pytest.mark.long
def test_a_trainers_own_ray_init_accepts_another_patch_version_of_python(tmp_path):
    manifest = write_job(tmp_path, driver={"command": ["python", "-c", HAS_ANOTHER_PATCH_VERSION]})
    result = Run(manifest, cwd=tmp_path).finish()
    assert (result.status, "joined" in result.stdout + result.stderr) == (0, True), result
