"""What a run on a real simulator leaves for a paper. No Ray is started."""

import base64
import json
import re
import shutil
from unittest import mock

import numpy as np
import pytest
from gym_pusht.envs import PushTEnv

from gymfleet.cli.cluster import bring_home
from gymfleet.spec.load import from_object
from gymfleet.spec.status import EvaluationStatus, Status
from gymfleet.storage.disk import Disk
from tests.local.commands import Run
from tests.local.in_process import workers_in_process
from tests.samples.state_policies import sweeping
from tests.support.datasets import run_at
from tests.support.episodes import read_table
from tests.support.frames import decoded
from tests.support.jobs import job_body
from tests.support.paths import ROOT
from tests.support.scores import policy

pytestmark = pytest.mark.slow
AIM = {"factory": "scored_envs:Aim"}


def play(folder, resume="never", **spec):
    with workers_in_process(**spec) as workers, run_at(folder, from_object(job_body(**spec)), resume) as run:
        if run.needs_workers:
            run.play(workers)
    return run.outcome


def test_an_evaluation_of_the_release_resumes_with_groups_and_is_regrouped(tmp_path):
    out = shutil.copytree(ROOT / "tests/stored/evaluation-1", tmp_path / "out")
    tasks = [{"name": "a", "group": "old"}, {"name": "b", "group": "old"}, {"name": "c", "group": "new"}]
    evaluate = {"episodes": 3, "policies": [policy("near", 0.3), policy("far", 0.8)]}
    far = play(out, "changed", env=AIM | {"tasks": tasks}, evaluate=evaluate).result["policies"]["far"]
    assert (far["groups"]["old"]["successes"], far["groups"]["new"]) == (5, far["tasks"]["c"])
    info = json.loads((out / "policies/far/eval_info.json").read_text())
    assert [(it["task_group"], it["task_id"]) for it in info["per_task"]] == [
        ("old", 0),
        ("old", 1),
        ("new", 0),
    ]
    assert (list(info["per_group"]), info["per_group"]["old"]["n_success"]) == (["old", "new"], 5)
    assert sum(it["n_success"] for it in info["per_task"][:2]) == 5

    compared = Run("out", "--paper=paper", command="compare", cwd=tmp_path).finish()
    assert "SUCCESS BY GROUP" in compared.stdout, compared.stderr
    # Each command ends the file with warnings of its own.
    ours, theirs = ((it / "paper/tables.tex").read_text().split("\nWarning: ")[0] for it in (tmp_path, out))
    assert ours == theirs
    assert Run("out", "--paper=paper", command="compare", cwd=tmp_path).finish().status == 2

    fetched = mock.Mock()
    with mock.patch("gymfleet.cli.cluster.fetch"):
        bring_home(mock.Mock(status=Status(evaluate=EvaluationStatus())), Disk(out), fetched)
    assert "SUCCESS BY GROUP" in fetched.text.call_args_list[0].args[0]

    scores = {path: path.read_bytes() for path in out.glob("scores/episodes*")}
    assert (out / "paper/groups.pdf").exists()
    plain = AIM | {"tasks": [{"name": task["name"]} for task in tasks]}
    assert play(out, "asked", env=plain, evaluate=evaluate).result["policies"]["far"]["groups"] == {}
    assert {path: path.read_bytes() for path in out.glob("scores/episodes*")} == scores
    assert not (out / "paper/groups.pdf").exists()


def test_pusht_has_the_highest_coverage_of_a_plain_loop_and_states_its_departures(tmp_path):
    policies = [{"name": "sweep", "policy": "state_policies:sweeping"}]
    env = {"benchmark": "pusht", "maxEpisodeSteps": 40}
    outcome = play(tmp_path, env=env, evaluate={"episodes": 3, "policies": policies})
    rows, plain, lasts = read_table(tmp_path), PushTEnv(), []
    for row in rows:
        state, coverages = plain.reset(seed=int(row["seed"]))[0], []
        for _ in range(40):
            state, *_, info = plain.step(sweeping({"state": state[None, :2]})[0])
            coverages.append(info["coverage"])
        assert float(row["max(coverage)"]) == pytest.approx(max(coverages))
        lasts.append(coverages[-1])
    assert lasts != pytest.approx([float(row["max(coverage)"]) for row in rows])
    protocol = outcome.result["protocol"]
    departures = ["it has 3 episodes instead of 50", "env.maxEpisodeSteps is 40 instead of 300"]
    assert (protocol["benchmark"], protocol["departures"]) == ("pusht", departures)
    report, tables = ((tmp_path / name).read_text() for name in ("report.html", "paper/tables.md"))
    assert all(departure in text for departure in departures for text in (outcome.table, report, tables))
    assert f"pymunk {protocol['versions']['pymunk']}" in tables


def test_the_report_of_a_lerobot_dataset_shows_each_episode_from_its_camera(tmp_path):
    collect = {"policy": "state_policies:hitting_near", "episodes": 6}
    env = AIM | {"resetOptions": {"scene": "$episode"}}
    play(tmp_path, env=env, rendering={"observe": "both"}, collect=collect, output={"format": "lerobot"})
    report = (tmp_path / "report.html").read_text()
    clips = [decoded(base64.b64decode(it))[0] for it in re.findall(r'base64,([^"]+)"', report)]
    # The last frame has a stripe, which is green after a hit and red otherwise.
    assert [(len(frames), int(np.argmax(frames[-1][16, 28]))) for frames in clips] == [(4, 1)] * 3 + [(4, 0)]
    assert "Episode 3, start 3" in report
