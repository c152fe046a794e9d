import contextlib
import itertools
import os

import pytest
from gymnasium import spaces

from gymfleet import Fault
from gymfleet.collect.folder import Folder
from gymfleet.errors import UsageError
from tests.support.datasets import JOB, episode, write, writing
from tests.support.episodes import open_dataset, read_table
from tests.support.jobs import make_job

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
    monkeypatch.setattr("gymfleet.collect.dataset._PART_BYTES", 0)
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
    monkeypatch.setattr("gymfleet.collect.dataset._PART_BYTES", 0)
    monkeypatch.setattr("gymfleet.collect.parts.Part.finish", interrupt)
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


def test_an_env_whose_spaces_have_changed_does_not_resume(tmp_path):
    write(tmp_path, [episode()])
    with pytest.raises(UsageError, match="spaces are no longer"):
        write(tmp_path, [], spaces.Box(0, 1, (2,)), resume="asked")


def test_a_folder_with_only_the_reports_of_a_run_that_never_started_is_free(tmp_path):
    with contextlib.closing(Folder(tmp_path, make_job(collect=COLLECT, seed=1), "never")) as folder:
        report = folder.keep(Fault(kind="crash", message="no start"))
    write(tmp_path, [episode()])
    write(tmp_path, [episode(1)], resume="own")
    assert (len(open_dataset(tmp_path)), Fault.read(report).message) == (2, "no start")
