"""The record is of what the simulators and the policies have really loaded."""

import contextlib
import importlib
import os
import sys
import threading
from pathlib import Path

import msgpack
import numpy as np
import pytest
from websockets.sync.server import serve

import gymfleet
from gymfleet.leasing.workers import Workers
from gymfleet.runs.provenance import Provenance
from tests.local.commands import Run
from tests.support.jobs import write_job
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
COIN = """
import gymnasium as gym
WINS = int(open("side.txt").read())
class Coin(gym.Env):
    observation_space = action_space = gym.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        with open("visits.dat", "a") as visits:
            visits.write("1")
        return 0, {}
    def step(self, action):
        return 0, 0.0, True, False, {"is_success": action == WINS}
"""
MAPPED = """
import numpy as np
def act(rows):
    return np.full(len(rows), int(np.memmap("w" + ".dat", np.uint8)[0]))
def load(log):
    with open(log, "a") as file:
        file.write("loaded")
    return act
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("played")
    for name, text in {"coin.py": COIN, "mapped.py": MAPPED, "side.txt": "1", "w.dat": "\1"}.items():
        (path / name).write_text(text)
    with contextlib.chdir(path):
        yield path


@pytest.fixture(scope="module")
def fleet(folder):
    with gymfleet.launch({"env": {"factory": "coin:Coin"}}) as fleet:
        yield fleet


@contextlib.contextmanager
def edited(name, text):
    before = Path(name).read_text()
    Path(name).write_text(text)
    try:
        yield
    finally:
        Path(name).write_text(before)


@contextlib.contextmanager
def imported(name, text, folder):
    (folder / f"{name}.py").write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        yield importlib.import_module(name)
    del sys.modules[name]


def ones(rows):
    return np.ones(len(rows), int)


def rate(fleet, policy, output, **options):
    return fleet.evaluate({"p": policy}, episodes=8, output=output, **options)["policies"]["p"][
        "success_rate"
    ]


@pytest.mark.parametrize(
    ("name", "text"), [("side.txt", "0"), ("coin.py", f"{COIN}WINS = 0")], ids=["a setting", "the code"]
)
def test_an_edit_while_the_fleet_is_open_is_played_and_keeps_runs_apart(fleet, tmp_path, name, text):
    assert rate(fleet, "mapped:act", tmp_path / "before") == 1
    with edited(name, text):
        assert rate(fleet, "mapped:act", tmp_path / "after") == 0
        with pytest.raises(gymfleet.UsageError, match=f": {name} has changed"):
            rate(fleet, "mapped:act", tmp_path / "before", resume=True)
    refused = Run("before", "after", command="compare", cwd=tmp_path).finish()
    assert (refused.status, f"differ in {name}, so" in refused.last_line) == (2, True)
    allowed = Run("before", "after", "--changed", "--json", command="compare", cwd=tmp_path).finish()
    assert any(f"differ in {name}, so" in warning for warning in allowed.summary["warnings"])


def test_a_mapped_checkpoint_passes_no_gate_on_its_old_scores_and_a_log_is_no_change(fleet, tmp_path):
    (log := tmp_path / "loads.dat").write_text("earlier")
    policy, out = {"policy": "mapped:load", "policy_kwargs": {"log": log}}, tmp_path / "out"
    gate = {"episodes": 8, "output": out, "require": {"min_success_rate": 1}}
    assert fleet.evaluate({"p": policy}, **gate)["requirement"]["met"]
    resumed = fleet.evaluate({"p": policy, "more": ones}, resume=True, episodes=9, output=out)
    assert not [warning for warning in resumed["warnings"] if "changed" in warning]
    assert fleet.evaluate({"p": policy}, resume=True, **gate)["requirement"]["message"].startswith("p has")
    with edited("mapped.py", f"{MAPPED}# mended"):
        results = fleet.evaluate({"p": policy}, resume="changed", **gate)
        assert results["requirement"] == {
            "met": False,
            "message": "p has scores from before mapped.py changed; use a new folder",
        }
    with edited("w.dat", "\0"), pytest.raises(gymfleet.UsageError, match=r"w\.dat .*changed"):
        fleet.evaluate({"p": policy}, resume=True, **gate)


def test_a_log_that_the_first_run_makes_blocks_no_resume_of_an_older_result(fleet, tmp_path):
    policy = {"policy": "mapped:load", "policy_kwargs": {"log": tmp_path / "loads.dat"}}
    assert rate(fleet, policy, tmp_path / "scores") == 1
    assert fleet.collect(**policy, episodes=1, output=tmp_path / "data")["episodes"] == 1
    for record in (tmp_path / "scores/scores/evaluation.json", tmp_path / "data/job.json"):
        record.write_text(record.read_text().replace('"digest":', '"files": null, "digest":'))
    assert rate(fleet, policy, tmp_path / "scores", resume=True) == 1
    assert fleet.collect(**policy, episodes=2, output=tmp_path / "data", resume=True)["episodes"] == 2


def test_a_file_counts_once_it_is_opened_and_so_does_a_folder_that_is_searched(fleet, tmp_path):
    def newest(place):
        with open(os.path.join(place[::-1], max(os.listdir(place[::-1])))) as file:
            side = int(file.read())
        return lambda rows: np.full(len(rows), side)

    (saved := tmp_path / "saved").mkdir()
    (saved / "1.pt").write_text("1")
    # Backwards, so that no argument names the folder.
    policy = {"policy": newest, "policy_kwargs": {"place": str(saved)[::-1]}}
    Path("progress.csv").write_text("of a trainer")
    assert rate(fleet, policy, tmp_path / "out") == 1
    Path("progress.csv").write_text("of a trainer that goes on")
    assert rate(fleet, policy, tmp_path / "out", resume=True) == 1
    with edited(saved / "1.pt", "0"), pytest.raises(gymfleet.UsageError, match=r"1\.pt has changed"):
        rate(fleet, policy, tmp_path / "out", resume=True)
    (saved / "2.pt").write_text("0")
    with pytest.raises(gymfleet.UsageError, match="saved has changed"):
        rate(fleet, policy, tmp_path / "out", resume=True)


def test_an_imported_policy_plays_and_resumes_with_the_callers_state(fleet, tmp_path):
    text = "import numpy as np\nclass Net:\n    side = 1\ndef act(rows): return np.full(len(rows), Net.side)"
    with imported("trained", text, tmp_path) as model:
        model.Net.side = 0
        assert rate(fleet, model.act, tmp_path / "out") == rate(
            fleet, model.act, tmp_path / "out", resume=True
        )
        assert rate(fleet, model.act, None) == 0
        model.Net.side = 1
        with pytest.raises(gymfleet.UsageError, match="the state of the policy p has changed"):
            rate(fleet, model.act, tmp_path / "out", resume=True)


def test_a_servers_new_weights_are_noticed_and_its_count_of_callers_is_not(fleet, tmp_path):
    greeting = {"model": {"step": 100}, "callers": 0, "pid": 1}

    def answer(connection):
        greeting["callers"] += 1
        connection.send(msgpack.packb(greeting))
        for _ in connection:
            connection.send(msgpack.packb({"actions": 1}))

    with serve(answer, "127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever).start()
        policy = {"server": {"protocol": "openpi", "url": f"ws://127.0.0.1:{server.socket.getsockname()[1]}"}}
        assert rate(fleet, policy, tmp_path) == 1
        greeting["pid"] = 2
        assert rate(fleet, policy, tmp_path, resume=True) == 1
        greeting["model"]["step"] = 200
        with pytest.raises(
            gymfleet.UsageError, match=r"model\.step in the greeting of the policy p has changed"
        ):
            rate(fleet, policy, tmp_path, resume=True)


def test_on_a_cluster_a_worker_reads_the_files_and_knows_its_image(fleet, tmp_path, monkeypatch):
    take = Provenance.take

    def as_on_a_cluster(provenance, workers, *rest):
        take(provenance, Workers(workers.namespace, workers.job), *rest)

    monkeypatch.setattr(Provenance, "take", as_on_a_cluster)
    assert rate(fleet, "mapped:act", tmp_path) == 1
    record = tmp_path / "scores/code.json"
    record.write_text(record.read_text().replace('"the image": "', '"the image": "0'))
    with edited("w.dat", "\0"), pytest.raises(gymfleet.UsageError, match=r"the image, w\.dat have changed"):
        rate(fleet, "mapped:act", tmp_path, resume=True)


@pytest.mark.long
def test_the_env_that_launch_is_given_has_its_modules_state(folder, tmp_path):
    with imported("other_coin", COIN, tmp_path) as module:
        module.WINS = 0
        with gymfleet.launch(env=module.Coin) as fleet:
            assert rate(fleet, ones, tmp_path / "out") == 0
        module.WINS = 1
        with gymfleet.launch(env=module.Coin) as fleet, pytest.raises(gymfleet.UsageError, match="was given"):
            rate(fleet, ones, tmp_path / "out", resume=True)


@pytest.mark.long
def test_a_file_that_the_env_adds_to_blocks_no_resume_after_a_kill(tmp_path, leftovers):
    for name, text in {"coin.py": COIN, "side.txt": "1", "visits.dat": "of earlier runs"}.items():
        (tmp_path / name).write_text(text)
    job = write_job(tmp_path, env={"factory": "coin:Coin"}, collect={"episodes": 10**6})
    run = Run(job, "--output=out", cwd=tmp_path)
    wait_for(lambda: list(tmp_path.glob("out/data/ledger/*")), "a commit", 120)
    run.process.kill()
    run.finish()
    wait_for(lambda: not leftovers(), "the workers to end")
    recorded = (tmp_path / "out/data/code.json").read_text()
    assert '"visits.dat": "written"' in recorded
    lines = sum(len(path.read_text().splitlines()) for path in tmp_path.glob("out/data/ledger/*"))
    resumed = Run(job, "--output=out", "--resume", f"--episodes={lines + 5}", "--json", cwd=tmp_path).finish()
    assert resumed.summary["episodes"] == lines + 5
