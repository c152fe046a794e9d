import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from gymfleet import UsageError
from gymfleet.runs.evaluate.ledger import Ledger
from gymfleet.runs.evaluate.stored import compare_runs, read_run
from gymfleet.storage.disk import Disk
from tests.support.datasets import folder_at
from tests.support.jobs import make_job
from tests.support.paths import ROOT
from tests.support.scores import made_up

STORED = ROOT / "tests/stored"


def add(path, scores):
    folder, ledger = folder_at(path, make_job(), "asked", "scores"), Ledger(Disk(path))
    for score in scores:
        ledger.add("a", score, "actions")
    ledger.commit(folder, lambda: None)
    folder.close()


def test_a_line_that_a_kill_has_cut_or_that_is_damaged_costs_only_its_episode(tmp_path):
    scores, lines = made_up([1, 0, 1, 0]), tmp_path / "scores/episodes.jsonl"
    add(tmp_path, scores[:3])
    first, _, third = lines.read_bytes().splitlines(keepends=True)
    lines.write_bytes(first + b"\0\xff\n" + third[:-9])
    assert list(Ledger(Disk(tmp_path)).scores["a"].values()) == scores[:1]
    add(tmp_path, scores[1:])
    assert list(Ledger(Disk(tmp_path)).scores["a"].values()) == scores


def test_results_of_format_1_open_and_a_newer_format_is_refused(tmp_path):
    results, *_ = compare_runs([read_run(Disk(STORED / "evaluation-1"))])
    assert {name: it.successes for name, it in results.policies.items()} == {"near": 2, "far": 5}
    shutil.copytree(STORED / "evaluation-1", tmp_path, dirs_exist_ok=True)
    (tmp_path / "scores/evaluation.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(UsageError, match="a newer gymfleet"):
        read_run(Disk(tmp_path))


def test_returns_from_under_training_wrappers_are_not_mixed_with_the_games_scores():
    ledger, old = Ledger(Disk(STORED / "evaluation-1")), read_run(Disk(STORED / "evaluation-1"))
    ledger.require_same_measure("")
    with pytest.raises(UsageError, match="took these returns through ClipReward"):
        ledger.require_same_measure("ClipReward")
    assert compare_runs([old, replace(old, path=Disk(Path("new")), measured_below="")])[0].comparisons
    with pytest.raises(UsageError, match="may have come through ClipReward"):
        compare_runs([old, replace(old, path=Disk(Path("new")), measured_below="ClipReward")])


def test_a_dataset_of_format_1_can_be_compared_but_not_with_another_env(tmp_path):
    shutil.copytree(STORED / "dataset-1", tmp_path / "copy")
    runs = [read_run(Disk(STORED / "dataset-1")), read_run(Disk(tmp_path / "copy"))]
    [it] = compare_runs(runs)[0].comparisons
    assert (it.a, it.b, it.paired, it.p_value) == ("dataset-1", "copy", True, 1)
    with pytest.raises(UsageError, match="is given twice"):
        compare_runs([runs[0], runs[0]])
    with pytest.raises(UsageError, match="cannot be compared"):
        compare_runs([runs[0], read_run(Disk(STORED / "evaluation-1"))])


def test_runs_are_ranked_on_the_tasks_that_all_have():
    def run(name, scores):
        tasks = [{"name": task} for task in dict.fromkeys(score.task for score in scores)]
        job, record = (
            make_job(env={"id": "CartPole-v1", "tasks": tasks}),
            read_run(Disk(STORED / "evaluation-1")),
        )
        policies = {name: record.policies["near"]}
        return replace(record, path=Disk(Path(name)), job=job, policies=policies, scores={name: scores})

    wide = run("wide", made_up([0] * 10, "hard") + made_up([1] * 10, "easy") + made_up([1] * 10, "easier"))
    results, *_ = compare_runs([wide, run("narrow", made_up([1] * 4 + [0] * 6, "hard"))])
    assert (results.ranking, results.policies["wide"].success_rate) == (["narrow", "wide"], 0)
    assert "the results leave out easy, easier, which not every run has" in results.warnings
