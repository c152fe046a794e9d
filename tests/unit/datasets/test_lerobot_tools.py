"""What LeRobot's own tools need of a dataset. tests/local/jobs/test_lerobot.py runs the real ones."""

import contextlib
import functools
import itertools
import json
import shutil
from dataclasses import replace

import av
import numpy as np
import pyarrow.parquet as pq
import pytest

from gymfleet import UsageError
from gymfleet.runs.datasets.dataset import Dataset
from gymfleet.runs.datasets.selection import Selection
from gymfleet.runs.evaluate.stored import read_run
from gymfleet.storage.disk import Disk
from tests.support.datasets import (
    Writer,
    files_in,
    folder_at,
    until_killed,
    write,
    writing,
)
from tests.support.episodes import read_table
from tests.support.lerobot import (
    ARM,
    CAMERAS,
    assert_rows_as_in_a_plain_loop,
    options,
    plain_rows,
    played,
    read_info,
    read_rows,
    read_tables,
)
from tests.support.paths import ROOT

COUNTERS = ("timestamp", "frame_index", "episode_index", "index", "task_index")
STATISTICS = {"min": np.min, "max": np.max, "mean": np.mean, "std": np.std, "count": len} | {
    f"q{percent:02}": functools.partial(np.percentile, q=percent) for percent in (1, 10, 50, 90, 99)
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    with writing(folder, **options()) as writer:
        writer.add(played(3), played(0), played(1))
        writer.add(played(4), played(2))
    return folder


def assert_laid_out_as_by_lerobot(folder):
    features, episodes = read_info(folder)["features"], read_tables(folder, "meta/episodes")
    files = itertools.product(
        ("data", "meta/episodes", *(f"videos/{it}" for it in CAMERAS)), ("chunk", "file")
    )
    assert set(episodes[0]) == {
        *("episode_index", "tasks", "length", "dataset_from_index", "dataset_to_index"),
        *(f"{place}/{number}_index" for place, number in files),
        *(f"videos/{camera}/{end}_timestamp" for camera in CAMERAS for end in ("from", "to")),
        *(f"stats/{feature}/{name}" for feature in features for name in STATISTICS),
    }
    assert [it.name for it in folder.glob("data/meta/episodes/*/*")] == ["file-000.parquet"]
    assert {it["meta/episodes/file_index"] for it in episodes} == {0}
    assert read_info(folder, "stats").keys() == features.keys()
    for camera in CAMERAS:
        assert (folder / f"data/videos/{camera}/chunk-000/file-000.mp4").exists()
        assert {"video.crf": 18, "video.g": 2}.items() <= features[camera]["info"].items()


def test_episodes_are_in_one_table_with_lerobots_columns_and_each_camera_has_a_first_video(original):
    assert_laid_out_as_by_lerobot(original)
    assert_rows_as_in_a_plain_loop(read_rows(original), range(5))


def test_the_counters_have_the_statistics_of_their_rows(original):
    rows, whole = read_tables(original, "data"), read_info(original, "stats")
    for counter, (name, statistic) in itertools.product(COUNTERS, STATISTICS.items()):
        assert whole[counter][name] == pytest.approx([statistic([row[counter] for row in rows])], abs=1e-5)
        for it in read_tables(original, "meta/episodes"):
            own = [row[counter] for row in rows[it["dataset_from_index"] : it["dataset_to_index"]]]
            assert it[f"stats/{counter}/{name}"] == pytest.approx([statistic(own)], abs=1e-5)


def video_places(folder):
    names = [f"videos/{CAMERAS[0]}/{name}" for name in ("chunk_index", "file_index", "from_timestamp")]
    return [tuple(episode[name] for name in names) for episode in read_tables(folder, "meta/episodes")]


def test_videos_end_to_end_have_the_episodes_in_order_and_are_decoded_a_frame_early(original):
    places = video_places(original)
    assert places == sorted(places)
    # Only episodes 0 and 1 are neighbours from one part, and only their video was copied.
    assert [file // 10**6 for _, file, _ in places] == [0, 0, 3, 4, 5]
    assert len(list(original.glob(f"data/videos/{CAMERAS[0]}/*/*"))) == 4
    with av.open(original / f"data/videos/{CAMERAS[0]}/chunk-000/file-000.mp4") as video:
        assert {(it.pts - it.dts) * it.time_base * 20 for it in video.demux() if it.size} == {1}


def test_so_do_those_of_a_resume_for_more_successes_which_follow_later_attempts(tmp_path):
    def judged(attempt):
        whole = played(attempt)
        return replace(whole, infos=[*whole.infos[:-1], {"is_success": attempt not in (1, 3)}])

    for episodes, attempts, resume in ((2, range(8), "never"), (6, range(2, 10), "asked")):
        with contextlib.closing(folder_at(tmp_path, options()["job"], resume)) as folder:
            dataset = Dataset(folder, options()["job"], Selection(episodes, 2, True, 99), "random")
            Writer(dataset, ARM).add(*map(judged, filter(dataset.selection.needs, attempts)))
        if episodes == 2:
            assert len(list(tmp_path.glob(f"data/videos/{CAMERAS[0]}/*/*"))) == 2  # the part's, and its copy
    assert [int(line["attempt"]) for line in read_table(tmp_path)] == [0, 5, 2, 4, 7, 9]
    assert video_places(tmp_path) == sorted(video_places(tmp_path))
    for row, expected in zip(read_rows(tmp_path), plain_rows([0, 5, 2, 4, 7, 9]), strict=True):
        assert np.abs(row[CAMERAS[0]].astype(int) - expected[CAMERAS[0]])[24:, 24:].max() <= 6


@pytest.mark.parametrize(
    ("name", "change", "indent"),
    [("info", {}, 4), ("stats", {}, 4), ("info", {"total_episodes": 6}, 2), ("info", {"total_tasks": 9}, 2)],
)
def test_a_dataset_that_another_program_has_changed_is_left_as_it_is(
    original, tmp_path, name, change, indent
):
    folder = shutil.copytree(original, tmp_path / "out")
    (folder / f"data/meta/{name}.json").write_text(
        json.dumps(read_info(folder, name) | change, indent=indent)
    )
    before = files_in(folder)
    with pytest.raises(UsageError, match=f"another program has changed data/meta/{name}.json"):
        write(folder, [played(5)], **options("asked"))
    assert files_in(folder) == before


def test_a_dataset_of_format_2_keeps_its_rows_and_fps_and_gets_lerobots_layout_whenever_it_is_killed(
    tmp_path,
):
    """Commit 3f8a312 wrote it, at the env's render_fps. Episode 1 has no step, and so a row of zeros."""
    stored = ROOT / "tests/stored/dataset-2-lerobot-cut-short"
    earlier = read_tables(stored, "data")
    for syncs in itertools.count(0, 2):
        folder = shutil.copytree(stored, tmp_path / str(syncs))
        was_killed = until_killed(functools.partial(write, folder, [], **options("asked")), syncs)
        assert len(read_rows(folder)) == len(earlier)
        assert len({tuple(it) for it in read_tables(folder, "meta/episodes")}) == 1
        with writing(folder, **options("asked")) as writer:
            writer.add(played(3))
        assert_laid_out_as_by_lerobot(folder)
        if not was_killed:
            break
    rows, warnings = read_rows(folder), " ".join(writer.tally.summary(None, {}).warnings)
    assert (read_tables(folder, "data")[: len(earlier)], read_info(folder)["fps"]) == (earlier, 12.5)
    real = [
        row | {"episode_index": max(0, row["episode_index"] - 1)} for row in rows if row["episode_index"] != 1
    ]
    assert_rows_as_in_a_plain_loop(real, [0, 2, 3])
    assert read_info(folder, "stats")["action"]["count"] == [len(real)]
    assert [(it["episode"], it["fault"]) for it in read_table(folder)] == [
        ("0", ""),
        ("1", "crash"),
        ("2", ""),
        ("3", ""),
    ]
    assert [len(own) for own in read_run(Disk(folder)).scores.values()] == [4]
    assert "keeps its fps of 12.5" in warnings
    assert "an earlier gymfleet kept 1 of the episodes" in warnings


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_dataset_of_format_2_with_videos_out_of_order_says_so_at_every_resume(tmp_path, shuffled):
    folder = shutil.copytree(ROOT / "tests/stored/dataset-2-lerobot-cut-short", tmp_path / "out")
    if shuffled:
        path, key = (
            folder / "data/meta/episodes/chunk-000/file-001.parquet",
            "videos/observation.images.top/chunk_index",
        )
        table = pq.read_table(path)
        pq.write_table(table.set_column(table.column_names.index(key), key, [[-1] * len(table)]), path)
    for _ in range(2):
        with writing(folder, **options("asked")) as writer:
            pass
        assert any("out of order" in it for it in writer.tally.summary(None, {}).warnings) is shuffled
