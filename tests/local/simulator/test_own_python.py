"""Simulators with requirements, an interpreter or an API of their own."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from gymfleet.errors import FleetError
from gymfleet.leasing.lease import SimulatorGone
from gymfleet.spec.names import SIMULATOR_PYTHON_VARIABLE
from gymfleet.wire.lease_messages import Reset, Step
from gymfleet.worker.simulator_python import prepare_python
from tests.local.commands import Run
from tests.local.supervised import fleet_without_ray, play, supervised
from tests.support.episodes import open_dataset
from tests.support.jobs import make_job, unruly, write_job
from tests.support.paths import EXAMPLES
from tests.support.wheels import NAME, write_wheel

pytestmark = pytest.mark.slow


def prepared(folder, **env):
    return prepare_python(make_job(env={"id": "CartPole-v1"} | env).spec.env, folder / "cache", folder)


def tiny_in(python):
    return subprocess.check_output([python, "-c", "import tiny; print(tiny.ACTION)"], text=True).strip()


def test_an_env_on_numpy_1_serves_a_trainer_on_numpy_2_and_the_second_run_needs_no_index(tmp_path, network):
    manifest, cache = EXAMPLES / "own-requirements.yaml", {"XDG_CACHE_HOME": str(tmp_path)}
    with network.opened():  # check starts no Ray
        assert json.loads(Run(manifest, "--json", command="check", cwd=tmp_path, env=cache).finish().stdout)[
            "ok"
        ]
    assert Run(manifest, "--output=out", "--json", cwd=tmp_path, env=cache).finish().summary["episodes"] == 20
    dataset = open_dataset(tmp_path / "out")
    ours = dataset.storage.metadata["gymfleet"]
    assert (ours["simulator_versions"]["numpy"], ours["versions"]["numpy"]) == ("1.23.5", np.__version__)
    assert dataset[0].infos["numpy"][1] == b"1.23.5"
    assert len(ours["source_hash"]) == 16


def test_an_env_may_pin_gymnasium_0_29(tmp_path, network):
    with network.opened():
        python = prepared(tmp_path, requirements=["gymnasium==0.29.1"])
    with fleet_without_ray(1, {SIMULATOR_PYTHON_VARIABLE: python}, rendering={"observe": "both"}) as fleet:
        assert fleet.description.versions["gymnasium"] == "0.29.1"
        envs = fleet.vector_env(1)
        envs.reset(seed=1)
        assert envs.step([0])[0]["pixels"].shape == (1, 400, 600, 3)


@pytest.mark.long
def test_a_private_index_is_honoured_and_a_failure_gives_pips_reason(tmp_path, monkeypatch):
    (tmp_path / "index/tiny").mkdir(parents=True)
    write_wheel(tmp_path / "index/tiny")
    (tmp_path / "index/tiny/index.html").write_text(f'<a href="{NAME}">{NAME}</a>')
    monkeypatch.setenv("PIP_INDEX_URL", (tmp_path / "index").as_uri())
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", (tmp_path / "index").as_uri())
    assert tiny_in(prepared(tmp_path, requirements=["tiny==1.0"])) == "0.25"
    with pytest.raises(FleetError, match=r"^spec.env.requirements: .*tiny==2 \(from versions: 1.0\)"):
        prepared(tmp_path, requirements=["tiny==2"])


@pytest.mark.long
def test_a_wheel_that_changed_is_installed_again_also_over_another_python(tmp_path, python_310):
    env = {"python": python_310, "requirements": ["--no-index", f"./{NAME}"]}
    write_wheel(tmp_path)
    first = prepared(tmp_path, **env)
    write_wheel(tmp_path, action=0.5)
    assert (tiny_in(first), tiny_in(prepared(tmp_path, **env))) == ("0.25", "0.5")
    assert Path(first).resolve() == Path(python_310).resolve()


@pytest.mark.long
def test_a_git_url_is_installed(tmp_path, network):
    (repository := tmp_path / "repository").mkdir()
    (repository / "tiny.py").write_text("ACTION = 7")
    (repository / "pyproject.toml").write_text('[project]\nname = "tiny"\nversion = "1"')
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "--message=tiny"]):
        subprocess.run([*git, *command], check=True)
    with network.opened():
        assert tiny_in(prepared(tmp_path, requirements=[f"git+{repository.as_uri()}"])) == "7"


@pytest.mark.parametrize(
    ("python", "words"), [("python2.9", "there is no program"), ("true", "not run as a Python")]
)
def test_an_interpreter_that_is_none_is_named(tmp_path, python, words):
    with pytest.raises(FleetError, match=f"^spec.env.python: .*{words}"):
        prepared(tmp_path, python=python)


@pytest.mark.parametrize(("trouble", "status"), [("exception", 1), ("segfault", -signal.SIGSEGV)])
def test_a_fault_under_python_3_10_replays_there(tmp_path, python_310, trouble, status):
    env = unruly({"step 5": trouble}) | {"python": python_310}
    with supervised({SIMULATOR_PYTHON_VARIABLE: python_310}, env=env) as worker:
        with pytest.raises(SimulatorGone) as gone:
            play(worker.lease(), seed=5)
        assert worker.supervisor.built.versions["python"] == "3.10.12" != sys.version[:7]
    write_job(tmp_path)
    result = Run(gone.value.fault.save(tmp_path), command="replay", cwd=tmp_path).finish()
    assert (result.status, f"in {python_310}\nNow step 3" in result.stderr) == (status, True)


@pytest.mark.parametrize(
    ("env", "ends"),
    [
        ({"factory": "gym_envs:Old"}, [(False, False), (False, False), (True, False)]),
        ({"factory": "gym_envs:Last"}, [(False, False), (False, False), (True, False)]),
        ({"id": "Old-v0", "imports": ["gym_envs"]}, [(False, False), (False, True)]),
    ],
)
def test_envs_for_gym_follow_seeds_and_end_as_they_should(env, ends):
    with supervised(env=env) as worker:
        simulator = worker.lease()
        assert simulator.run(Reset([0], [4]))[0][0] == np.float32(np.random.default_rng(4).random())
        assert [tuple(simulator.run(Step([0], [0]))[0][2:4]) for _ in ends] == ends


def test_an_old_env_draws_once_for_each_observation():
    with supervised(env={"factory": "gym_envs:Old"}, rendering={"observe": "pixels"}) as worker:
        simulator = worker.lease()
        simulator.run(Reset([0], [4]))
        one, other = (simulator.run(Step([0], [0]))[0] for _ in range(2))
    assert (other[0][0, 1].tolist(), other[4]["frames"] - one[4]["frames"]) == ([6, 8, 10], 1)
