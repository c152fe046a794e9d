"""Real training libraries, as the `driver` of `gymfleet run`."""

import contextlib
import json
import re

import psutil
import pytest

from tests.local.commands import Run, descendants
from tests.support.jobs import write_job
from tests.support.paths import EXAMPLES
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def rounds(run):
    return re.findall(r"^steps (\d+),.*mean return (\S+)$", run.stderr_so_far, re.MULTILINE)


@pytest.mark.parametrize("name", ["sb3", "rllib", "fragments"])
@pytest.mark.long
def test_the_example_learns_while_its_simulators_are_killed(name, tmp_path, leftovers):
    env = {"XDG_CACHE_HOME": str(tmp_path)}
    run = Run(EXAMPLES / f"train-{name}.yaml", "--json", "--verbose", cwd=tmp_path, env=env)
    seen = 0
    while run.process.poll() is None:
        wait_for(lambda: len(rounds(run)) > seen or run.process.poll() is not None, "a round", 300, 0.02)  # noqa: B023
        seen = len(rounds(run)) + 1
        for simulator in descendants("gymfleet.simulator")[:1]:
            with contextlib.suppress(psutil.NoSuchProcess):
                simulator.kill()
    [(_, first), *_, (_, last)] = rounds(run)
    finished = run.finish()
    assert finished.summary["exit_status"] == 0
    assert float(first) < 50 < 150 <= float(last)
    assert (
        len(re.findall(r"crash in simulator \d: the simulator was killed by signal 9", finished.stderr)) >= 2
    )
    output = tmp_path / finished.summary["output"]
    assert bool(list(output.iterdir())) == (name != "fragments")
    if name == "rllib":
        from ray.rllib.core.rl_module import RLModule

        module = RLModule.from_checkpoint(output / "learner_group/learner/rl_module/default_policy")
        assert module.action_space.n == 2


@pytest.mark.long
def test_two_rllib_algorithms_share_a_fleet_under_tune(tmp_path):
    spec = {"env": {"factory": "sample_envs:Walk"}, "simulatorsPerReplica": 4, "envsPerSimulator": 2}
    manifest = write_job(tmp_path, **spec, driver={"command": ["python", "rllib_trials.py"]})
    assert Run(manifest, "--json", "--output=out", cwd=tmp_path).finish().summary
    trials = json.loads((tmp_path / "out/witnesses.json").read_text())
    assert [(trial["learner"], any(trial["local_envs"]), len(trial["runners"])) for trial in trials] == [
        (None, False, 2)
    ] * 2
    runners = [runner for trial in trials for runner in trial["runners"]]
    assert all(runner["simulators"] == [runner["worker"]] * 2 == ["worker 0"] * 2 for runner in runners)
    # The trials' seeds are consecutive, as those of neighbouring runners are.
    assert len({seed for runner in runners for seed in runner["seeds"]}) == 8


@pytest.mark.long
def test_panda_gym_under_garages_ray_sampler(tmp_path):
    env = {"type": "pybullet", "id": "PandaReach-v3", "imports": ["panda_gym"]}
    manifest = write_job(
        tmp_path, env=env, simulatorsPerReplica=2, driver={"command": ["python", "garage_sampling.py"]}
    )
    assert Run(manifest, "--json", "--output=out", cwd=tmp_path).finish().summary
    result = json.loads((tmp_path / "out/result.json").read_text())
    assert "Not connected to physics server" in result["plain"]
    assert "ray.shutdown() has ended this fleet's connection" in result["afterwards"]
    episodes = result["episodes"]
    assert len({tuple(episode["goal"]) for episode in episodes}) == 6
    assert {tuple(episode["keys"]) for episode in episodes} == {("fault", "is_success")}
    assert [(e["length"], e["end"], e["fault"]) for e in episodes] == [
        (50, "TIMEOUT", ""),
        (5, "TIMEOUT", "crash"),
        (50, "TIMEOUT", ""),
    ] * 2
