"""What a dataset, its table and its summary say is what happened."""

import json
from dataclasses import replace

import numpy as np
import pytest

from gymfleet import EnvError, Fault
from gymfleet.episodes.memory_limit import EpisodeMemory
from gymfleet.episodes.recording import Recording
from gymfleet.episodes.score import Score
from gymfleet.runs.datasets.entries import Entry
from gymfleet.runs.datasets.tally import Tally
from gymfleet.wire.snapshot import exact_array
from tests.support.datasets import SMALL, described, episode, write
from tests.support.episodes import assert_identical, open_dataset, read_table
from tests.support.jobs import make_job

FAULT = Fault(kind="crash", message="")


def summary_of(*outcomes, keys=()):
    """Each is a task, its env's verdict, and whether the simulator faulted."""
    tally = Tally()
    for task, verdict, faulted in outcomes:
        success = False if faulted and verdict is not None else verdict
        score = Score(task, 0, 0, 1, success=success).as_tried(0, FAULT if faulted else None)
        tally.count(Entry(0, score, position=None if faulted else 0), only_successes=False)
    return tally.summary(None, dict(keys))


@pytest.mark.parametrize(
    ("outcomes", "rate"),
    [
        ([(None, True, False), (None, True, True)], 0.5),
        ([(None, True, False), (None, None, True)], 0.5),
        ([("a", True, False), ("b", None, False), ("b", None, True)], 1),
        ([("a", True, False), ("b", None, True)], 0.5),
        ([("a", True, False), ("a", None, False)], 0.5),
        ([("a", None, False), ("a", None, True)], None),
    ],
)
def test_a_fault_is_no_success_and_a_task_without_a_verdict_is_left_out(outcomes, rate):
    assert summary_of(*outcomes).success_rate == rate


def test_a_task_that_always_faulted_shows_the_rate_with_which_it_counts():
    tasks = summary_of(("a", True, False), ("b", None, True), ("c", None, False)).tasks
    assert [task.success_rate for task in tasks.values()] == [1, 0, None]


def test_a_task_that_nobody_solves_counts_if_its_key_comes_only_with_success():
    outcomes = ("a", True, False), ("b", None, False), ("c", None, False)
    summary = summary_of(*outcomes, keys={"a": "won", "b": "won"})
    assert (summary.success_rate, [task.success_rate for task in summary.tasks.values()]) == (
        0.5,
        [1, 0, None],
    )


@pytest.mark.filterwarnings("error")
def test_half_precision_is_kept_without_a_warning():
    assert exact_array([np.float16(1)]).dtype == np.float16


def test_one_large_step_does_not_pass_for_an_endless_episode():
    description = replace(described(SMALL), max_episode_bytes=2**24)
    recording = Recording(0, 0, 0, [0] * 999, [0] * 999, [0.0] * 999, [{}] * 999, [{}] * 999)
    recording.infos[-1] = {"frame": np.zeros(2**20, np.uint8)}
    EpisodeMemory(description).check([recording])
    recording.infos[-1] = {"frame": np.zeros(2**25, np.uint8)}
    recording.rewards.append(0.0)
    with pytest.raises(EnvError, match="holds 32 MiB"):
        EpisodeMemory(description).check([recording])


def test_large_integers_in_an_info_are_stored_exactly(tmp_path):
    infos = [{"hash": h, "mixed": m, "wide": [h, 1]} for h, m in ((1, 0.5), (2**63 + 1, 2**53 + 1), (2, 1))]
    write(tmp_path, [episode(infos=infos)])
    stored = open_dataset(tmp_path)[0].infos
    assert (stored["hash"].tolist(), stored["wide"][1].tolist()) == ([1, 2**63 + 1, 2], [2**63 + 1, 1])
    assert [json.loads(text) for text in stored["mixed"]] == [0.5, 2**53 + 1, 1]


def test_a_policys_extras_are_stored_with_a_row_for_each_action(tmp_path):
    extras = {"log_prob": np.float32([-1, -2]), "state": (np.ones((2, 3)), np.array(["a", "b"]))}
    warnings = write(tmp_path, [replace(episode(infos=[{"extras": 7}] * 3), extras=extras)])
    stored = open_dataset(tmp_path)[0].infos
    assert_identical(stored["extras"]["log_prob"], extras["log_prob"])
    assert_identical(stored["extras"]["state"]["_index_0"], np.ones((2, 3)))
    assert (stored["extras"]["state"]["_index_1"].tolist(), stored["env_extras"].tolist()) == (
        [b"a", b"b"],
        [7] * 3,
    )
    assert not warnings


def test_a_tasks_name_stays_text_in_a_spreadsheet(tmp_path):
    marked = ["=1+1", "+1", "-a", "@SUM(A1)", " =1", "'quoted", "007", "1e5", "1-2", "TRUE"]
    names = [*marked, "50-tasks", "pick, place", "reach"]
    description = replace(described(SMALL), tasks=dict.fromkeys(names, {}))  # noqa: RUF024
    job = make_job(env={"id": "CartPole-v1", "tasks": [{"name": "any"}]}, collect={"episodes": 13})
    episodes = [replace(episode(i), task=name) for i, name in enumerate(names)]
    write(tmp_path, episodes, description=description, job=job)
    assert [line["task"] for line in read_table(tmp_path)] == [f"'{name}" for name in marked] + names[-3:]
    assert [
        about["task"] for about in open_dataset(tmp_path).storage.get_episode_metadata(range(13))
    ] == names
