"""`log` in whole evaluations."""

import json
import sys

import pytest

from gymfleet.errors import UsageError
from tests.support.boards import board, curve, wandb_rows

pytestmark = pytest.mark.slow
PLAIN = {"policy": "scored_envs:reaching", "policy_kwargs": {"reach": 0.5}}


def test_curves_are_logged_on_their_own_steps_with_videos_and_stay_whole_across_a_resume(fleet, tmp_path):
    output, log = tmp_path / "out", {"tensorboard": True, "wandb": {"project": "robots", "offline": True}}
    entry = {"checkpoints": tmp_path / "run/model_*.txt", "policy": "scored_envs:trained"}
    (tmp_path / "run").mkdir()
    for reaches in {10: 0.1, 30: 0.9}, {20: 0.5}:
        for step, reach in reaches.items():
            (tmp_path / f"run/model_{step}.txt").write_text(str(reach))
        policies = {"ppo": entry, "plain": PLAIN}
        results = fleet.evaluate(policies, episodes=8, videos=1, log=log, output=output, resume=True)
    assert results["warnings"] == []
    run, figures = output / "tensorboard/ppo", {n: results["policies"][f"ppo@{n}"] for n in (10, 20, 30)}
    for tag, pick in {
        "eval/success_rate": lambda it: it["success_rate"],
        "intervals/success_rate/low": lambda it: it["success_ci95"][0],
        "tasks/large/mean_return": lambda it: it["tasks"]["large"]["mean_return"],
    }.items():
        assert curve(run, tag) == [(step, pytest.approx(pick(it))) for step, it in figures.items()]
    assert [it.step for it in board(run).Images("videos/small-0")] == [10, 20, 30]
    plain = pytest.approx(results["policies"]["plain"]["success_rate"])
    assert curve(output / "tensorboard/plain", "eval/success_rate") == [(0, plain)]
    assert {it.name for it in (output / "tensorboard").iterdir()} == {"ppo", "plain"}

    [offline] = output.glob("wandb/offline-run-*")
    rows = wandb_rows(offline)
    logged = [(it["checkpoint_step"], it["ppo/success_rate"]) for it in rows if "ppo/success_rate" in it]
    assert logged == [(step, figures[step]["success_rate"]) for step in (10, 30, 20)]
    assert [it["checkpoint_step"] for it in rows if "ppo/videos/large-0.path" in it] == [10, 30, 20]
    assert (output / "paper/curves.pdf").exists()


def test_a_logger_that_fails_or_is_missing_only_warns(fleet, tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "wandb", None)
    arguments = {"episodes": 2, "output": tmp_path, "resume": True}
    log = {"tensorboard": True, "wandb": {"project": "robots", "offline": True}}
    fleet.evaluate({"plain": PLAIN}, **arguments)
    (tmp_path / "tensorboard").write_text("in the way")
    results = fleet.evaluate({"plain": PLAIN}, log=log, **arguments)
    assert results["policies"]["plain"]["complete"]
    missing, failed = results["warnings"]
    assert "install gymfleet[wandb]" in missing
    assert missing in caplog.messages
    assert failed.startswith("TensorBoard may lack results")
    assert json.loads((tmp_path / "summary.json").read_text())["warnings"] == results["warnings"]
    with pytest.raises(UsageError, match="need output"):
        fleet.evaluate({"plain": PLAIN}, episodes=2, log={"tensorboard": True})
