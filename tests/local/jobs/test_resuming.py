"""`--resume` builds only on what it can vouch for."""

import json
import shutil

import pytest

from tests.local.commands import Run
from tests.support.episodes import open_dataset, read_table
from tests.support.jobs import write_job

pytestmark = pytest.mark.slow


def run(folder, episodes, *flags, **options):
    arguments = ("job.yaml", "--episodes", episodes, "--output=out", "--json", *flags)
    return Run(*arguments, cwd=folder, **options).finish()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    write_job(folder := tmp_path_factory.mktemp("original"), env={"factory": "sharing_envs:Tuned"})
    (folder / "setting.txt").write_text("first")
    (folder / "generated.xml").write_text("by an earlier run")
    (folder / "meshes").mkdir()
    (folder / "meshes/arm.stl").write_text("opened only by an engine")
    assert run(folder, 2).summary["episodes"] == 2
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "moved")


def contents(folder):
    return {path: path.read_bytes() for path in (folder / "out").rglob("*.*")}


def test_changed_files_need_the_flag_and_each_episode_then_says_which_made_it(folder):
    before = contents(folder)
    (folder / "setting.txt").write_text("second")
    (folder / "meshes/arm.stl").write_text("another arm")
    (folder / "crash once").touch()
    refused = run(folder, 4, "--resume")
    assert (refused.status, contents(folder), (folder / "crash once").exists()) == (2, before, False)
    assert "meshes/arm.stl, setting.txt have changed" in refused.last_line
    assert "--resume-changed" in refused.last_line

    assert run(folder, 4, "--resume-changed").summary["episodes"] == 4
    dataset = open_dataset(folder / "out")
    assert [episode.infos["setting"][0] for episode in dataset] == [b"first"] * 2 + [b"second"] * 2
    assert [about["code"] for about in dataset.storage.get_episode_metadata(range(4))] == [0, 0, 1, 1]
    assert [line["code"] for line in read_table(folder / "out")] == ["0", "0", "1", "1"]
    first, second = json.loads((folder / "out/data/code.json").read_text())
    assert {name for name in first if first[name] != second[name]} == {"setting.txt", "meshes/arm.stl"}


def test_a_missing_part_is_made_again_and_new_files_or_an_edited_table_do_no_harm(folder, original):
    (folder / "analysis.py").write_text("print('new, and never imported')")
    (folder / "out/episodes.csv").write_text("episode;seed\r\n0;2,1E+09\r\n", encoding="utf-16")
    for part in (folder / "out/data/parts").iterdir():
        part.unlink()
    assert run(folder, 3, "--resume").summary["steps"] == 9
    for again, before in zip(open_dataset(folder / "out"), open_dataset(original / "out"), strict=False):
        assert again.observations.tolist() == before.observations.tolist()
    assert read_table(folder / "out")[:2] == read_table(original / "out")
    (folder / "out/episodes.csv").unlink()
    (folder / "out/data/main_data.hdf5").unlink()
    assert run(folder, 3, "--resume").summary["episodes"] == len(read_table(folder / "out")) == 3
    assert len(open_dataset(folder / "out")[2]) == 3


@pytest.mark.long
def test_other_bounds_are_refused_even_with_the_flag(folder):
    refused = run(folder, 4, "--resume-changed", env={"TUNED_HIGH": "9"})
    assert (refused.status, "observation space is now Box(-inf, 9.0" in refused.last_line) == (2, True)
