"""The package works when installed away from the checkout, with only what it declares."""

import shutil
import subprocess
import sys

import gymnasium
import pytest

from tests.local.commands import Run
from tests.support import conda
from tests.support.episodes import assert_dataset_replays
from tests.support.panda import assert_reach_dataset_replays
from tests.support.paths import EXAMPLES, ROOT

pytestmark = pytest.mark.slow
EVALUATE = """
import gymfleet, gymnasium
with gymfleet.launch(env=lambda: gymnasium.make("CartPole-v1")) as fleet:
    results = fleet.evaluate({"a": lambda rows: (rows[:, 2] > 0).astype(int)}, episodes=3)
print(results["policies"]["a"]["episodes"])
"""


def call(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that uncommitted changes are tested too."""
    copy = tmp_path_factory.mktemp("repository")
    for name in call("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for args in (["init"], ["add", "."], [*identity, "commit", "-m", "Everything"]):
        call("git", *args, cwd=copy)
    return copy


def install(folder, requirement, python=sys.executable):
    # uv, because pip takes minutes over these dependencies. `make setup` and the images use pip.
    uv = [sys.executable, "-m", "uv"]
    call(*uv, "venv", "--python", python, folder / "venv")
    pins = ROOT / "constraints.txt"
    call(*uv, "pip", "install", "--python", folder / "venv/bin/python", "--constraint", pins, requirement)
    return folder / "venv/bin/gymfleet"


def test_from_a_wheel(repository, tmp_path, network):
    with network.opened():
        call(sys.executable, "-m", "build", "--installer=uv", "--outdir", tmp_path, repository)
        [wheel] = tmp_path.glob("*.whl")
        program = install(tmp_path, f"{wheel}[pybullet]")
    manifest = shutil.copy(EXAMPLES / "panda-reach.yaml", tmp_path)
    summary = Run(manifest, "--episodes=4", "--json", cwd=tmp_path, program=program).finish().summary
    assert_reach_dataset_replays(tmp_path / summary["dataset"], 4)


def test_a_callable_is_evaluated_on_the_newest_python(repository, tmp_path, network):
    with network.opened():
        install(tmp_path, repository, conda.environment("python-3.13", ["python=3.13"]) / "bin/python")
    assert call(tmp_path / "venv/bin/python", "-c", EVALUATE, cwd=tmp_path).split()[-1] == "3"


@pytest.mark.long
def test_from_a_git_url_with_no_extra(repository, tmp_path, network):
    with network.opened():
        program = install(tmp_path, f"git+{repository.as_uri()}")
    manifest = shutil.copy(EXAMPLES / "cartpole-fleet.yaml", tmp_path)
    summary = Run(manifest, "--episodes=20", "--json", cwd=tmp_path, program=program).finish().summary
    assert_dataset_replays(gymnasium.make("CartPole-v1"), tmp_path / summary["dataset"], 20)
    missing = Run(EXAMPLES / "panda-reach.yaml", cwd=tmp_path, program=program).finish()
    assert missing.status == 2
    assert "no module named pybullet; install gymfleet's extra pybullet" in missing.last_line


@pytest.mark.long
@pytest.mark.parametrize("version", ["3.12", "3.13"])
def test_make_demo_and_a_callable_on_a_newer_python(repository, tmp_path, network, version):
    clone = tmp_path / "clone"
    call("git", "clone", repository, clone)
    with network.opened():
        create = ["micromamba", "create", "--quiet", "--yes", "--channel=conda-forge"]
        call(*create, f"--prefix={tmp_path}/python", f"python={version}")
        call("make", "setup", f"PYTHON={tmp_path}/python/bin/python", cwd=clone)
    call("make", "demo", cwd=clone)
    assert_dataset_replays(gymnasium.make("CartPole-v1"), next(clone.glob("runs/*")), 200)
    assert call(clone / ".venv/bin/python", "-c", EVALUATE).split()[-1] == "3"
