import functools
import itertools
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from gymfleet import UsageError
from gymfleet.runs.datasets.lerobot.layout import layout_for
from gymfleet.runs.datasets.lerobot.stats import FeatureStats, of_rows
from gymfleet.wire.spaces import describe_space
from tests.support.datasets import cut_short, described, episode, never_reset, until_killed, write, writing
from tests.support.frames import decoded
from tests.support.lerobot import (
    ARM,
    CAMERAS,
    assert_rows_as_in_a_plain_loop,
    job_with,
    options,
    played,
    read_info,
    read_rows,
    read_tables,
)


def test_rows_frames_tasks_and_statistics_are_those_of_the_episodes_in_order(tmp_path):
    with writing(tmp_path, **options()) as writer:
        writer.add(played(3), played(0))
        writer.add(played(2), played(1), played(4))
    rows, info, stats = read_rows(tmp_path), read_info(tmp_path), read_info(tmp_path, "stats")
    assert_rows_as_in_a_plain_loop(rows, range(5))
    assert (info["codebase_version"], info["fps"], info["robot_type"]) == ("v3.0", 20, "arm")
    assert info["features"]["observation.state"] == {
        "dtype": "float32",
        "shape": [2],
        "names": ["joints.0", "joints.1"],
    }
    for name in ("action", "observation.state"):
        column = np.array([row[name] for row in rows])
        expected = column.min(0), column.mean(0), column.std(0), np.quantile(column, 0.9, axis=0)
        np.testing.assert_allclose(
            [stats[name][key] for key in ("min", "mean", "std", "q90")], expected, rtol=1e-5
        )
    frames = np.array([row[CAMERAS[1]] for row in rows]) / 255
    np.testing.assert_allclose(stats[CAMERAS[1]]["mean"], frames.mean((0, 1, 2))[:, None, None], atol=0.02)


def test_killed_at_any_point_it_is_readable_and_resumes_to_the_same_statistics(tmp_path, monkeypatch):
    monkeypatch.setattr("gymfleet.storage.ownership.EXPIRY_SECONDS", 0)  # a killed run renews nothing
    write(tmp_path / "whole", map(played, range(3)), **options())
    expected = read_info(tmp_path / "whole", "stats")["action"]
    for syncs in itertools.count(0, 2):
        path = tmp_path / str(syncs)
        if not until_killed(functools.partial(write, path, map(played, (0, 2, 1)), **options()), syncs):
            break
        if (path / "data/meta/info.json").exists():
            assert_rows_as_in_a_plain_loop(read_rows(path), range(read_info(path)["total_episodes"]))
        with writing(path, **options("own")) as writer:
            writer.add(*map(played, filter(writer.dataset.selection.needs, range(3))))
        assert_rows_as_in_a_plain_loop(read_rows(path), range(3))
        assert [len(list(path.glob(f"data/{it}/*/*"))) for it in ("data", "meta/episodes")] in (
            [1, 1],
            [2, 1],
        )
        assert [it["episode_index"] for it in read_tables(path, "meta/episodes")] == [0, 1, 2]
        for key, values in read_info(path, "stats")["action"].items():
            assert values == pytest.approx(expected[key])
    assert syncs > 20


@pytest.mark.parametrize("pattern", ["videos/*/*/*.mp4", "data/*/*.parquet", "meta/episodes/*/*.parquet"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, 200)])
def test_a_lost_file_refuses_the_resume(tmp_path, pattern, damage):
    write(tmp_path, [played(0)], **options())
    damage(next(tmp_path.glob(f"data/{pattern}")))
    with pytest.raises(UsageError, match=r"is (missing or )?damaged"):
        write(tmp_path, [], **options("asked"))


def test_episodes_that_were_cut_short_have_no_row_and_no_frame(tmp_path):
    with writing(tmp_path, **options()) as writer:
        writer.add(never_reset(0, ARM), played(1), cut_short(played(2)), played(3))
    rows = read_rows(tmp_path)
    assert_rows_as_in_a_plain_loop(rows, [1, 3])
    assert read_info(tmp_path, "stats")["action"]["count"] == [len(rows)]
    [video] = tmp_path.glob(f"data/videos/{CAMERAS[0]}/*/*")
    assert len(decoded(video.read_bytes())[0]) == len(rows)


def fps_of(*tasks, fps=None, stored=None):
    """Each task is its rate of steps and its render_fps. Also returns the warnings."""
    own = {
        str(at): {"steps_per_second": it[0], "metadata": {"render_fps": it[1]}} for at, it in enumerate(tasks)
    }
    warnings, spec = [], job_with(**{"fps": fps} if fps else {}).spec
    return layout_for(replace(ARM, tasks=own), spec, warnings.append, stored)[0].fps, " ".join(warnings)


def test_fps_is_the_rate_of_steps_unless_the_job_or_the_dataset_has_one():
    assert fps_of((20, 30)) == fps_of((1 / 0.05, 30), (20, 50)) == (20, "")
    assert fps_of((20, 30), (50, 30), fps=10) == (10, "")
    assert fps_of((20, 30), stored=30) == (
        30,
        "the dataset keeps its fps of 30, though the env takes 20 steps a second",
    )


@pytest.mark.parametrize(
    ("task", "fps", "warning"),
    [((None, 4), 4, "fps is its render_fps, 4"), ((1 / 0.015, 67), 66.667, "LeRobot cannot append")],
)
def test_a_rate_that_is_not_stated_or_not_whole_brings_a_warning(task, fps, warning):
    found, said = fps_of(task)
    assert (found, warning in said) == (fps, True)


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [([(20, 30), (50, 30)], "take 20 and 50 steps a second"), ([(1 / 900, 30)], "takes 0.00111111 steps")],
)
def test_rates_that_a_dataset_cannot_have_are_refused(tasks, expected):
    with pytest.raises(UsageError, match=expected):
        fps_of(*tasks)


@pytest.mark.parametrize(
    "space",
    [spaces.Box(0, 255, (33, 35), np.uint8), spaces.Box(0, 1, (3, 33, 35), np.float32)],
    ids=["grey", "floats, channels first"],
)
def test_other_kinds_of_image_become_rgb_of_their_own_odd_size(tmp_path, space):
    made = episode(0, space)
    made = replace(
        made, observations=np.full_like(made.observations, space.high.max() / 2), actions=np.array([1, 2])
    )
    description = replace(described(space), action_space=describe_space(spaces.Discrete(3)))
    [warning] = write(tmp_path, [made], job=job_with(), description=description)
    rows = read_rows(tmp_path)
    assert [row["action"] for row in rows] == [1, 2]
    np.testing.assert_allclose(rows[1]["observation.images.pixels"], np.full((33, 35, 3), 127), atol=2)
    assert "does not say how long a step is, so fps is 30" in warning


IMAGE, THREE = spaces.Box(0, 255, (64, 64, 3), np.uint8), spaces.Box(0, 1, (3,))
ROBOT = spaces.Dict(
    arm=spaces.Dict(pose=THREE, open=spaces.Discrete(2)),
    goal=THREE,
    grid=spaces.Box(0, 255, (7, 7, 3), np.uint8),
    mission=spaces.Text(9),
    pixels=spaces.Dict(side=IMAGE, top=IMAGE),
)


def shapes_of(space, **features):
    warnings, description = [], replace(described(space), action_space=describe_space(THREE))
    _, found = layout_for(description, job_with(fps=10, features=features).spec, warnings.append)
    return {name: it["shape"] for name, it in found.items() if name.startswith("obs")}, warnings


def test_images_get_their_keys_and_other_numbers_are_joined_unless_features_say_otherwise():
    images = {"observation.images.side": [64, 64, 3], "observation.images.top": [64, 64, 3]}
    left_out = "the LeRobot dataset has no feature for {} in the observation"
    assert shapes_of(ROBOT) == (images | {"observation.state": [154]}, [left_out.format("mission")])
    named = {
        "observation.state": ["arm"],
        "observation.environment_state": "goal",
        "observation.image": "pixels.top",
    }
    assert shapes_of(ROBOT, **named) == (
        {"observation.image": [64, 64, 3], "observation.images.side": [64, 64, 3]}
        | {"observation.state": [4], "observation.environment_state": [3]},
        [left_out.format("grid, mission")],
    )


@pytest.mark.parametrize(
    ("space", "features", "expected"),
    [
        (ROBOT, {"observation.state": "gaol"}, "no key gaol.*goal"),
        (ROBOT, {"observation.images.a": "goal"}, "needs one image"),
        (ROBOT, {"observation.images.side": "pixels.top"}, "two images would be"),
        (ROBOT, {"observation.words": "mission"}, "needs numbers"),
        (spaces.Box(0, 255, (4, 84, 84), np.uint8), {}, "too large for observation.state"),
    ],
)
def test_what_has_no_place_is_refused_with_the_cause(space, features, expected):
    with pytest.raises(UsageError, match=expected):
        shapes_of(space, **features)


def test_quantiles_of_many_rows_are_close_although_no_episode_spans_them():
    totals, rows = FeatureStats(), np.repeat(np.arange(200.0), 1000)[:, None]
    for indices in np.split(np.arange(len(rows)), 200):
        totals.add_episodes(of_rows(rows[indices])[None], np.array([len(indices)]))
        totals.add_rows(rows[indices], indices)
    stats = totals.by_name()
    assert [stats[key].item() for key in ("q01", "q99", "std")] == pytest.approx([2, 197, rows.std()], abs=1)
