import contextlib
import errno
import functools
import io
import itertools
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from gymfleet import Fault
from gymfleet.errors import FleetError, UsageError
from gymfleet.runs.datasets.dataset import Dataset
from gymfleet.runs.datasets.stored import StoredDataset
from gymfleet.runs.policy import SOLE
from gymfleet.spec.model import RolloutJob
from gymfleet.storage.disk import Disk
from gymfleet.wire.spaces import describe_space
from gymfleet.worker.file_digests import Inputs
from tests.samples.sharing_envs import Graded
from tests.support.datasets import (
    JOB,
    described,
    episode,
    files_in,
    folder_at,
    run_at,
    until_killed,
    workers_of,
    write,
    writing,
)
from tests.support.episodes import assert_identical, open_dataset, read_table
from tests.support.jobs import make_job
from tests.support.lerobot import read_rows
from tests.support.paths import ROOT
from tests.unit.runs.records import recording

COLLECT = {"episodes": 5}


def test_killed_at_any_point_the_dataset_is_readable_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr("gymfleet.storage.ownership.EXPIRY_SECONDS", 0)  # a killed run renews nothing
    counts = set()
    for syncs in itertools.count():
        path = tmp_path / str(syncs)
        if not until_killed(functools.partial(write, path, map(episode, (0, 2, 1))), syncs):
            break
        shown = (
            len([len(each) for each in open_dataset(path)]) if (path / "data/main_data.hdf5").exists() else 0
        )
        counts.add(shown)
        with writing(path, resume="own") as writer:
            assert writer.tally.episodes >= shown
            writer.add(*map(episode, filter(writer.dataset.selection.needs, range(4))))
        dataset = open_dataset(path)
        assert [each.actions.tolist() for each in dataset] == [episode(i).actions.tolist() for i in range(4)]
        assert [line["episode"] for line in read_table(path)] == ["0", "1", "2", "3"]
        assert (dataset.total_steps, list(path.rglob("*.new")), list(path.glob("data/waiting/*"))) == (
            8,
            [],
            [],
        )
    assert counts == {0, 1, 3}


def test_ctrl_c_in_the_middle_of_a_commit_counts_nothing_that_was_not_written(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    write(tmp_path, [episode(0)])
    monkeypatch.setattr("gymfleet.runs.datasets.entries.DatasetLedger.add", interrupt)
    with pytest.raises(FleetError, match="broken off"), writing(tmp_path, resume="own") as writer:  # noqa: SIM117
        with contextlib.suppress(KeyboardInterrupt):
            writer.add(episode(1))
    assert [len(each) for each in open_dataset(tmp_path)] == [2]


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("{")])
def test_a_damaged_ledger_is_refused_and_costs_no_episode(tmp_path, damage):
    write(tmp_path, map(episode, range(2)))
    damage(tmp_path / "data/ledger/episodes.jsonl")
    before = files_in(tmp_path)
    with pytest.raises(UsageError, match="its ledger"):
        write(tmp_path, [episode()], resume="asked")
    assert files_in(tmp_path) == before


def test_a_volume_without_rename_or_append_takes_a_dataset(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSYS, "")

    real_open = io.open
    monkeypatch.setattr(
        io,
        "open",
        lambda f, mode="r", *a, **k: (
            refuse
            if {"a", "+"} & set(mode) and str(tmp_path) in str(f)
            else lambda: real_open(f, mode, *a, **k)
        )(),
    )
    for name in ("rename", "replace", "truncate"):
        monkeypatch.setattr(os, name, refuse)
    write(tmp_path, map(episode, (1, 0)))
    write(tmp_path, [episode(2)], resume="asked")
    assert (len(open_dataset(tmp_path)), len(read_table(tmp_path)), list(tmp_path.rglob("*.new"))) == (
        3,
        3,
        [],
    )


@pytest.mark.parametrize(
    ("resume", "job", "expected"),
    [
        ("never", JOB, "never overwrites data; choose a new folder, or pass --resume"),
        (
            "own",
            JOB.model_copy(update={"metadata": JOB.metadata.model_copy(update={"uid": "9"})}),
            "never overw",
        ),
        ("asked", make_job(collect=COLLECT, seed=1), "made with spec.seed 0, not 1"),
        ("asked", make_job(collect=COLLECT, env={"id": "Other-v0"}), "made with spec.env"),
        ("asked", make_job(collect=COLLECT | {"policy": "a:b"}), 'spec.collect.policy "random", not "a:b"'),
        ("asked", make_job(collect=COLLECT, output={"format": "lerobot"}), 'format "minari", not "lerobot"'),
        ("asked", make_job(collect=COLLECT | {"keep": "successes"}), 'keep "all", not "successes"'),
        ("asked", make_job(collect=COLLECT, health={"outOfSpace": "clip"}), "outOfSpace"),
    ],
)
def test_another_jobs_data_is_left_as_it_is(tmp_path, resume, job, expected):
    write(tmp_path, [episode()])
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    with pytest.raises(UsageError, match=expected):
        write(tmp_path, [episode(1)], resume=resume, job=job)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == before


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (spaces.Discrete(3), spaces.Box(0, 1, (2,))),
        (spaces.Discrete(3), spaces.Discrete(4)),
        (spaces.Box(0, 1, (2,)), spaces.Box(0, 2, (2,))),
        (spaces.Box(0, 1, (2,)), spaces.Box(0, 1, (2,), float)),
        (spaces.Dict(a=spaces.Text(3, charset="ab")), spaces.Dict(a=spaces.Text(3, charset="abc"))),
    ],
)
def test_an_env_whose_spaces_have_changed_does_not_resume(tmp_path, before, after):
    write(tmp_path, [episode(space=before)], before)
    write(tmp_path, [], before, resume="asked")
    with pytest.raises(UsageError, match="observation space is now"):
        write(tmp_path, [], after, resume="asked")


@pytest.mark.parametrize("damage", [Path.unlink, lambda part: os.truncate(part, 2000)])
def test_the_episodes_of_a_lost_part_are_missing_until_they_are_written_again(tmp_path, damage):
    write(tmp_path, map(episode, range(5)))
    for index in (1, 2, 4):
        damage(next(tmp_path.glob(f"data/parts/{index:010}*")))
    parts = set(tmp_path.glob("data/parts/*"))
    write(tmp_path, [], resume="asked")
    assert set(tmp_path.glob("data/parts/*")) == parts
    with writing(tmp_path, resume="asked") as writer:
        assert list(filter(writer.dataset.selection.needs, range(6))) == [1, 2, 4, 5]
        writer.add(episode(2))
        writer.add(*map(episode, (4, 5, 1)))
    dataset = open_dataset(tmp_path)
    assert [each.actions.tolist() for each in dataset] == [episode(i).actions.tolist() for i in range(6)]
    assert (dataset.total_steps, [line["episode"] for line in read_table(tmp_path)]) == (12, list("012345"))


def test_a_table_that_is_removed_during_a_run_comes_back_whole(tmp_path):
    with writing(tmp_path) as writer:
        writer.add(episode(0))
        (tmp_path / "episodes.csv").unlink()
        writer.add(episode(1))
    assert [line["episode"] for line in read_table(tmp_path)] == ["0", "1"]


def test_a_run_that_another_was_quicker_than_writes_nothing(tmp_path):
    with run_at(tmp_path) as slower:
        write(tmp_path, [episode()])
        before = files_in(tmp_path)
        with pytest.raises(FleetError, match="another run has taken"):
            slower._note_fault(Fault(kind="crash", message=""))
    assert (files_in(tmp_path), slower.episodes) == (before, 0)


def test_a_run_whose_folder_was_replaced_writes_nothing_into_the_new_one(tmp_path):
    with pytest.raises(FleetError, match="no longer this run's"), writing(tmp_path / "out") as writer:  # noqa: PT012
        writer.add(episode(0))
        shutil.rmtree(tmp_path / "out")
        write(tmp_path / "out", [episode()])
        before = files_in(tmp_path)
        writer.add(episode(1, infos=[{}] * 9))
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("lost", [[], [3]], ids=["whole", "without its last part"])
def test_a_dataset_of_format_1_opens_and_is_extended(tmp_path, lost):
    """It was written by commit 65cce8e."""
    folder = shutil.copytree(ROOT / "tests/stored/dataset-1", tmp_path / "out")
    table, earlier = read_table(folder), list(open_dataset(folder))
    about = list(open_dataset(folder).storage.get_episode_metadata(range(4)))
    for index in lost:
        (folder / f"data/parts/{index:010}.hdf5").unlink()
    ours, env = StoredDataset.at(Disk(folder)).about, Graded(True)
    description = replace(
        described(env.observation_space),
        action_space=describe_space(env.action_space),
        versions=ours["simulator_versions"],
        source_hash=ours["source_hash"],
        tasks={"graded": {}, "walk": {}},
    )
    job = RolloutJob.model_validate_json((folder / "job.json").read_text())
    with recording(tmp_path, folder, job, description, about=ours) as provenance:
        assert provenance.number_for(SOLE, Inputs()) == 1
        assert [warning[:24] for warning in provenance.warnings] == ["an earlier gymfleet made"]
    with (
        recording(tmp_path, folder, job, replace(description, source_hash="x"), about=ours) as provenance,
        pytest.raises(UsageError, match="the source's code has changed"),
    ):
        provenance.number_for(SOLE, Inputs())
    for indices in ([*lost, 4], [5]):
        with writing(folder, resume="asked", job=job, description=description) as writer:
            assert list(filter(writer.dataset.selection.needs, range(indices[-1] + 1))) == indices
            actions = np.zeros((2, *env.action_space.shape), env.action_space.dtype)
            writer.add(
                *(replace(episode(index, env.observation_space), actions=actions) for index in indices)
            )
    dataset, kept = open_dataset(folder), 4 - len(lost)
    assert read_table(folder)[:kept] == table[:kept]
    assert [len(each) for each in dataset] == [3, 3, 0, 2 if lost else 3, 2, 2]
    for index, now in enumerate(dataset.storage.get_episode_metadata(range(kept))):
        assert about[index].items() <= now.items()
        assert_identical(vars(dataset[index]), vars(earlier[index]))


def test_a_folder_with_only_the_reports_of_a_run_that_never_started_is_free(tmp_path):
    with contextlib.closing(folder_at(tmp_path, make_job(collect=COLLECT, seed=1))) as folder:
        report = folder.keep(Fault(kind="crash", message="no start"))
    write(tmp_path, [episode()])
    write(tmp_path, [episode(1)], resume="own")
    assert (len(open_dataset(tmp_path)), Fault.read(tmp_path / report).message) == (2, "no start")


@pytest.mark.parametrize("kind", ["2-minari", "2-lerobot", "3-minari", "3-lerobot"])
def test_a_dataset_with_a_ledger_opens_with_the_episode_that_waits_and_is_extended(tmp_path, kind):
    folder = shutil.copytree(ROOT / f"tests/stored/dataset-{kind}", tmp_path / "out")
    job = RolloutJob.model_validate_json((folder / "job.json").read_text())
    with writing(folder, resume="asked", job=job) as writer:
        assert list(filter(writer.dataset.selection.needs, range(4))) == [1, 3]
        writer.add(episode(1))
    actions = (
        [row["action"] for row in read_rows(folder)]
        if kind.endswith("lerobot")
        else [a for e in open_dataset(folder) for a in e.actions]
    )
    assert actions == [action for index in range(3) for action in episode(index).actions]


def test_a_resume_with_other_spaces_changes_no_file(tmp_path):
    write(tmp_path, [episode()])
    before = files_in(tmp_path)
    with (
        pytest.raises(UsageError, match="space is now"),
        run_at(tmp_path, resume="asked") as run,
    ):
        run.play(workers_of(described(spaces.Discrete(4))))
    assert files_in(tmp_path) == before


def test_a_run_that_loses_its_folder_in_the_middle_of_a_commit_goes_no_further(tmp_path, monkeypatch):
    def stall_while_another_takes_over(*_):
        monkeypatch.undo()
        monkeypatch.setattr(Disk, "lock", lambda *_: None)
        monkeypatch.setattr("gymfleet.storage.ownership.EXPIRY_SECONDS", 0)
        write(tmp_path, map(episode, range(1, 6)), resume="asked")

    with pytest.raises(FleetError, match="no longer this run's"), writing(tmp_path) as writer:  # noqa: PT012
        writer.add(episode(0))
        monkeypatch.setattr(Dataset, "_open", stall_while_another_takes_over)
        writer.add(episode(1))
    assert len(open_dataset(tmp_path)) == len(list(StoredDataset.at(Disk(tmp_path)).entries())) == 6
