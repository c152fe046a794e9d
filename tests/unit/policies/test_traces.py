"""What a policy may leave in a process, and whether another may then follow it. Each case has a process."""

import shutil
import subprocess
import sys

import msgpack
import pytest

PROGRAM = """
import sys
from gymfleet.policies.traces import Traces

traces = Traces()
for _ in range(2):
    import mine
    mine.load()
    del mine
    if left := traces.clear():
        break
print(left)
"""


def left_by(folder, *lines):
    body = "".join(f"    {line}\n" for line in lines)
    (folder / "mine.py").write_text(f"import os, sys, numpy as np\nkept = []\ndef load():\n{body}")
    done = subprocess.run([sys.executable, "-c", PROGRAM], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_the_next_policy_finds_no_globals_paths_or_variables_of_the_one_before(tmp_path):
    (tmp_path / "helper.py").write_text("calls = []")
    lines = [
        "import helper, fractions",
        "assert not (kept or helper.calls or 'MINE' in os.environ or 'mine' in sys.path)",
        "kept.append(np.ones(2**25)), helper.calls.append(1), sys.path.append('mine')",
        "os.environ['MINE'] = '1'",
    ]
    assert left_by(tmp_path, *lines) == "None"


@pytest.mark.parametrize(
    ("line", "left"),
    [
        ("import json; json.hook = load", "code of mine"),
        ("np.maximum = np.minimum", "a library's settings"),
        ("import builtins; builtins.weights = np.ones(3)", "a library's settings"),
        ("np.seterr(all='raise')", "a library's settings"),
        ("os.chdir('/')", "a library's settings"),
        ("import json; json.weights = np.ones(2**25)", "memory"),
        ("import subprocess; kept.append(subprocess.Popen(['cat'], stdin=os.pipe()[0]))", "a process"),
        ("import mujoco", "native code"),
    ],
)
def test_what_cannot_be_cleared_is_named(tmp_path, line, left):
    assert left_by(tmp_path, line) == left


def test_a_shared_library_of_the_users_stays_loaded(tmp_path):
    shutil.copy(msgpack._cmsgpack.__file__, tmp_path / "own.so")
    assert left_by(tmp_path, "import ctypes; ctypes.CDLL('./own.so')") == "native code"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "left"),
    [
        ("assert torch.is_grad_enabled(); torch.set_grad_enabled(False)", "None"),
        ("torch.optim.Adam(kept[0].parameters())", "None"),
        ("torch.set_default_dtype(torch.float64)", "a library's settings"),
        ("torch.set_num_threads(torch.get_num_threads() + 1)", "a library's settings"),
        ("torch.nn.functional.relu = torch.nn.functional.elu", "a library's settings"),
        ("sys.net = kept[0]", "a network"),
    ],
)
def test_torch_stays_unless_the_policy_has_changed_it(tmp_path, line, left):
    assert left_by(tmp_path, "import torch; kept.append(torch.nn.Linear(2, 2))", line) == left


@pytest.mark.slow
def test_stable_baselines_stays_although_its_imports_set_variables(tmp_path):
    lines = "from stable_baselines3 import PPO", "import sb3_contrib", "PPO('MlpPolicy', 'CartPole-v1')"
    assert left_by(tmp_path, *lines) == "None"


@pytest.mark.slow
def test_a_module_that_torch_only_looks_for_is_still_the_policys(tmp_path):
    (tmp_path / "tvm.py").write_text("calls = []")
    lines = "import torch._dynamo, tvm", "assert not tvm.calls", "tvm.calls.append(1)"
    assert left_by(tmp_path, *lines) == "None"


@pytest.mark.slow
def test_a_variable_that_torch_may_have_read_is_not_undone_by_removing_it(tmp_path):
    assert (
        left_by(tmp_path, "os.environ['MKL_CBWR'] = 'COMPATIBLE'", "import torch") == "a library's settings"
    )
