import contextlib
import itertools
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from gymnasium import spaces

from gymfleet import Fault
from gymfleet.datasets.code_versions import CodeVersions
from gymfleet.datasets.folder import Folder
from gymfleet.datasets.minari_reader import read_stored
from gymfleet.errors import FleetError, UsageError
from gymfleet.jobs.collect import Collection
from gymfleet.runtime.file_digests import Inputs
from gymfleet.spec.model import RolloutJob
from gymfleet.wire.spaces import describe_space
from tests.samples.sharing_envs import Graded
from tests.support.datasets import JOB, described, episode, write, writing
from tests.support.episodes import open_dataset, read_table
from tests.support.jobs import make_job
from tests.support.paths import ROOT

COLLECT = {"episodes": 5}


def write_until_killed(path, syncs):
    """In a child that dies, with no cleaning up, at its nth fsync. Returns whether it got that far."""
    if not (child := os.fork()):
        left = itertools.count(syncs, -1)
        os.fsync = lambda _: next(left) or os._exit(9)
        try:
            write(path, map(episode, range(3)))
        finally:
            os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 9


def test_killed_at_any_point_the_dataset_is_readable_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr("gymfleet.datasets.minari_writer._PART_BYTES", 0)
    counts = set()
    for syncs in itertools.count():
        if not write_until_killed(path := tmp_path / str(syncs), syncs):
            break
        kept = len([len(each) for each in open_dataset(path)]) if (path / "data").exists() else 0
        counts.add(kept)
        with writing(path, resume="own") as (writer, tally):
            assert tally.episodes == kept
            for index in range(kept, 4):
                writer.add(episode(index))
        dataset = open_dataset(path)
        assert [each.actions.tolist() for each in dataset] == [episode(i).actions.tolist() for i in range(4)]
        assert [line["episode"] for line in read_table(path)] == ["0", "1", "2", "3"]
        assert (dataset.total_steps, list(path.rglob("*.new"))) == (8, [])
    assert counts == {0, 1, 2, 3}


def test_ctrl_c_in_the_middle_of_a_commit_counts_nothing_that_was_not_written(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    write(tmp_path, [episode(0)])
    monkeypatch.setattr("gymfleet.datasets.minari_writer._PART_BYTES", 0)
    monkeypatch.setattr("gymfleet.datasets.minari_parts.Part.finish", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, [episode(1)], resume="own")
    assert [len(each) for each in open_dataset(tmp_path)] == [2]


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
def test_the_episodes_of_a_lost_part_are_missing_until_they_are_written_again(tmp_path, monkeypatch, damage):
    monkeypatch.setattr("gymfleet.datasets.minari_writer._PART_BYTES", 0)
    write(tmp_path, map(episode, range(5)))
    for index in (1, 2, 4):
        damage(tmp_path / f"data/parts/{index:010}.hdf5")
    assert read_stored(tmp_path).missing(3) == [range(1, 3), range(4, 5)]
    monkeypatch.undo()
    write(tmp_path, map(episode, (1, 2, 4, 5)), resume="asked")
    dataset = open_dataset(tmp_path)
    assert [each.actions.tolist() for each in dataset] == [episode(i).actions.tolist() for i in range(6)]
    assert (dataset.total_steps, [line["episode"] for line in read_table(tmp_path)]) == (12, list("012345"))


def test_a_table_that_is_removed_during_a_run_comes_back_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("gymfleet.datasets.minari_writer._PART_BYTES", 0)
    with writing(tmp_path) as (writer, _):
        writer.add(episode(0))
        (tmp_path / "episodes.csv").unlink()
        writer.add(episode(1))
    assert [line["episode"] for line in read_table(tmp_path)] == ["0", "1"]


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.*")}


def test_a_run_that_another_was_quicker_than_writes_nothing(tmp_path):
    with Collection(JOB, tmp_path, "never") as slower:
        write(tmp_path, [episode()])
        before = files_in(tmp_path)
        with pytest.raises(FleetError, match="another run has taken"):
            slower.keep(Fault(kind="crash", message=""))
    assert (files_in(tmp_path), slower.summary().episodes) == (before, 0)


def test_a_run_whose_folder_was_replaced_writes_nothing_into_the_new_one(tmp_path):
    with pytest.raises(FleetError, match="no longer this run's"), writing(tmp_path / "out") as (writer, _):  # noqa: PT012
        shutil.rmtree(tmp_path / "out")
        write(tmp_path / "out", [episode()])
        before = files_in(tmp_path)
        writer.add(episode(0, infos=[{}] * 9))
    assert files_in(tmp_path) == before


def test_a_dataset_of_format_1_opens_and_is_extended(tmp_path):
    """It was written by commit 65cce8e."""
    folder = shutil.copytree(ROOT / "tests/stored/dataset-1", tmp_path / "out")
    table, stored = read_table(folder), read_stored(folder)
    assert (stored.missing(4), stored.tally.summary(None).success_rate) == ([], 0.5)
    ours, env = stored.metadata["gymfleet"], Graded(True)
    description = replace(
        described(env.observation_space),
        action_space=describe_space(env.action_space),
        versions=ours["simulator_versions"],
        source_hash=ours["source_hash"],
        tasks={"graded": {}, "walk": {}},
    )
    assert CodeVersions(folder, stored.metadata, False).number_for(Inputs(), description) == 0
    with pytest.raises(UsageError, match="the source's code has changed"):
        CodeVersions(folder, stored.metadata, False).number_for(
            Inputs(), replace(description, source_hash="x")
        )
    job = RolloutJob.model_validate_json((folder / "job.json").read_text())
    write(folder, [episode(4, env.observation_space)], resume="asked", job=job, description=description)
    assert read_table(folder)[:4] == table
    assert [len(each) for each in open_dataset(folder)] == [3, 3, 0, 3, 2]


def test_code_that_changes_during_a_run_is_told_apart_and_an_unused_file_is_not(tmp_path):
    code, description = CodeVersions(tmp_path, {}, False), described(spaces.Discrete(2))
    made_from = [("1", "a"), ("1", "b"), ("2", "b"), ("1", "b")]
    inputs = [Inputs({"env.py": used}, {"plot.py": unused}) for used, unused in made_from]
    assert [code.number_for(each, description) for each in inputs] == [0, 0, 1, 0]
    assert code.warning.startswith("env.py has changed")


def test_a_folder_with_only_the_reports_of_a_run_that_never_started_is_free(tmp_path):
    with contextlib.closing(Folder(tmp_path, make_job(collect=COLLECT, seed=1), "never")) as folder:
        report = folder.keep(Fault(kind="crash", message="no start"))
    write(tmp_path, [episode()])
    write(tmp_path, [episode(1)], resume="own")
    assert (len(open_dataset(tmp_path)), Fault.read(report).message) == (2, "no start")
