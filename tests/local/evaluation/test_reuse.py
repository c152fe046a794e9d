"""Policies of the same code follow one another in the same runners, and score as they would alone."""

import json

import numpy as np
import pytest

import gymfleet
from gymfleet.sampling.pool import RunnerPool
from tests.local.commands import Run
from tests.support.episodes import read_table
from tests.support.jobs import write_job

pytestmark = pytest.mark.slow

ENV = """
import gymnasium

class Marked(gymnasium.Wrapper):
    '''Its rewards tell how many episodes this env has begun.'''

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.resets = 0

    def reset(self, **arguments):
        self.resets += 1
        return super().reset(**arguments)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.resets, *rest
"""
POLICY = """
import json, os, signal, sys
import numpy as np, psutil
import helper

_weights = None

def load(path, log, before=""):
    with open(log, "a") as file:
        print(json.dumps([os.getpid(), psutil.Process().memory_info().rss >> 20]), file=file)
    exec(before, globals())

    def act(rows):
        global _weights
        if _weights is None:
            _weights = np.load(path)
        return (np.sign(rows @ _weights + helper.noise()) > 0).astype(int)

    return act
"""
ACTOR = """
import os, torch

def acting(net, log):
    def act(rows):
        with log.open("a") as file:
            print(os.getpid(), file=file)
        return net(torch.as_tensor(rows) * 9).argmax(1).numpy()

    return act
"""
LATE = """
import glob, os, time

def await_loads(number, count):
    while sum(str(number) in open(path).read() for path in glob.glob("*.loads")) < count:
        time.sleep(0.01)

def load(number):
    with open(f"{os.getpid()}.loads", "a") as file:
        print(number, file=file)
    try:
        number or os.mkdir("first")
    except FileExistsError:  # the second process loads the first policy until the other has the last
        await_loads(3, 1)

    def act(rows):
        await_loads(number, 2 if number in (0, 3) else 1)
        return [0] * len(rows)

    return act
"""
HELPER = "import numpy as np\ndef noise(): return np.random.normal() / 20"
WEIGHTS = {"good": [0, 0, 1, 0], "bad": [0, 0, -1, -1]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reuse")
    for name, text in {"marked": ENV, "cached": POLICY, "helper": HELPER, "torch_actor": ACTOR}.items():
        (folder / f"{name}.py").write_text(text)
    for name, weights in WEIGHTS.items():
        np.save(folder / f"{name}.npy", weights)
    return folder


@pytest.fixture(scope="module")
def fleet(folder):
    with gymfleet.launch(write_job(folder, env={"factory": "marked:Marked"})) as fleet:
        yield fleet


@pytest.fixture
def play(fleet, tmp_path):
    """Evaluates pairs of weights and code to run at loading. Returns the results, and what each load saw."""

    def play(*pairs, **arguments):
        log = tmp_path / "loads.log"
        policies = {
            f"p{n}": {
                "policy": "cached:load",
                "policy_kwargs": {"path": f"{weights}.npy", "log": str(log), "before": before},
            }
            for n, (weights, before) in enumerate(pairs)
        }
        results = fleet.evaluate(policies, episodes=4, **arguments)
        loads = [json.loads(line) for line in log.read_text().splitlines()]
        log.unlink()
        return list(results["policies"].values()), *zip(*loads, strict=True)

    return play


def test_scores_are_those_alone_despite_cached_weights_draws_and_an_env_with_marks(play, tmp_path):
    [alone], _, _ = play(("good", ""))
    [bad, good, again], pids, _ = play(("bad", ""), ("good", ""), ("bad", ""), output=tmp_path / "out")
    assert (good, again) == (alone, bad)
    assert good["mean_length"] > 2 * bad["mean_length"]
    assert len(pids) == 3
    assert len(set(pids)) == 1
    [record] = json.loads((tmp_path / "out/scores/code.json").read_text())
    for policy, weights in ("p0", "bad.npy"), ("p1", "good.npy"):
        used = record["used by"][f"the policy {policy}"]
        assert {name for name in used if name.endswith((".py", ".npy"))} == {
            "cached.py",
            "helper.py",
            weights,
        }


def test_a_runner_that_is_slow_to_start_is_passed_on_and_skips_the_policies_that_it_has_missed(tmp_path):
    (tmp_path / "late.py").write_text(LATE)
    with gymfleet.launch(write_job(tmp_path, simulatorsPerReplica=2)) as fleet:
        policies = {f"p{n}": {"policy": "late:load", "policy_kwargs": {"number": n}} for n in range(4)}
        results = fleet.evaluate(policies, episodes=4)
    assert [it["episodes"] for it in results["policies"].values()] == [4] * 4
    by_process = [path.read_text().split() for path in tmp_path.glob("*.loads")]
    assert sorted(by_process) == [["0", "1", "2", "3"], ["0", "3"]]


@pytest.mark.long
def test_the_command_reuses_its_runner_and_a_policy_that_hangs_there_fails_alone(folder, tmp_path):
    def named(name, before):
        kwargs = {"path": str(folder / "good.npy"), "log": "loads.log", "before": before}
        return {"name": name, "policy": "cached:load", "policyKwargs": kwargs}

    (tmp_path / "cached.py").write_text(POLICY)
    (tmp_path / "helper.py").write_text(HELPER)
    policies = [named("a", ""), named("b", ""), named("hangs", "signal.pause()"), named("c", "")]
    spec = {"evaluate": {"episodes": 3, "policies": policies}, "health": {"policyTimeoutSeconds": 1}}
    Run(write_job(tmp_path, **spec), "--output=out", cwd=tmp_path).finish()
    a, b, hangs, c = json.loads((tmp_path / "out/summary.json").read_text())["policies"].values()
    assert a == b == c
    assert "did not return within 1 s" in hangs["error"]
    pids = [json.loads(line)[0] for line in (tmp_path / "loads.log").read_text().splitlines()]
    assert [pids.index(pid) for pid in pids] == [0, 0, 0, 3, 4]


def test_a_patch_does_not_reach_the_next_policy(play):
    [first, patched, after], pids, _ = play(("good", ""), ("good", "np.sign = lambda x: -x"), ("good", ""))
    assert after == first != patched
    assert pids[0] == pids[1] != pids[2]


@pytest.mark.parametrize(("home", "processes"), [("large", 1), ("json.large", 2)])
def test_a_large_model_is_freed_before_the_next_loads(play, home, processes):
    _, pids, megabytes = play(("good", f"{home} = np.ones(2**26)"), ("good", ""))
    assert megabytes[1] < megabytes[0] + 50
    assert len(set(pids)) == processes


@pytest.mark.parametrize("failure", ["1 / 0", "os.kill(os.getpid(), signal.SIGKILL)"])
def test_a_policy_that_fails_only_in_a_used_process_gets_a_new_one_and_no_blame(play, failure):
    once = f"if hasattr(json, 'seen'): {failure}\njson.seen = 1"
    [first, second], pids, _ = play(("good", once), ("good", once))
    assert first == second
    assert pids[0] == pids[1] != pids[2]


def test_a_policy_that_sets_a_variable_gets_a_process_whose_libraries_have_yet_to_read_it(play):
    _, pids, _ = play(("good", ""), ("good", "os.environ['MKL_CBWR'] = 'COMPATIBLE'"))
    assert pids[0] != pids[-1]


def test_a_policy_that_cannot_load_costs_the_next_nothing(play):
    with pytest.warns(UserWarning, match="the policy p1 has no result.*ZeroDivisionError"):
        [first, broken, last], _, _ = play(("good", ""), ("good", "1 / 0"), ("good", ""))
    assert (first, first["error"], broken["episodes"]) == (last, None, 0)


def test_torch_checkpoints_and_callables_share_runners_only_with_their_own_kind(
    fleet, folder, tmp_path, monkeypatch
):
    import torch
    from stable_baselines3 import PPO

    monkeypatch.syspath_prepend(folder)
    from torch_actor import acting

    policies = {}
    for seed in range(2):
        PPO("MlpPolicy", "CartPole-v1", seed=seed).save(tmp_path / f"{seed}.zip")
        policies[f"zip{seed}"] = tmp_path / f"{seed}.zip"
    for seed in range(2):
        policies[f"net{seed}"] = acting(
            torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.Dropout()), tmp_path / "pids"
        )
    scores, started, start = [], [], RunnerPool._new_runner
    monkeypatch.setattr(RunnerPool, "_new_runner", lambda pool: started.append(pool) or start(pool))
    for name, order in ("forward", list(policies)), ("backward", list(policies)[::-1]):
        fleet.evaluate({it: policies[it] for it in order}, episodes=3, output=tmp_path / name)
        scores.append(sorted(tuple(row.values()) for row in read_table(tmp_path / name)))
        [record] = json.loads((tmp_path / name / "scores/code.json").read_text())
        assert all(f"the package torch of the policy {it}" in record for it in policies)
    assert scores[0] == scores[1]
    assert len(set((tmp_path / "pids").read_text().split())) == 2
    assert len(started) == 4
