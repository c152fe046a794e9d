import io
import json
import subprocess
import sys
import tracemalloc

import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces

from gymfleet.errors import UsageError
from gymfleet.runs.datasets.minari.parts import Chunks, require_storable
from gymfleet.spec.reports import MAX_REPORT_BYTES, DriverReport
from gymfleet.spec.status import Summary, TaskSummary
from tests.samples.sample_envs import storable_space
from tests.support.datasets import SMALL, episode, folder_at, write, writing
from tests.support.episodes import assert_identical, open_dataset, read_table


def test_minari_reads_every_storable_space_back_exactly(tmp_path):
    space = storable_space()
    episodes = [episode(index, space, [{}] * 4) for index in range(3)]
    write(tmp_path, episodes, space)
    dataset = open_dataset(tmp_path)
    assert (dataset.observation_space, dataset.total_episodes, dataset.total_steps) == (space, 3, 9)
    for read, written in zip(dataset, episodes, strict=True):
        for got, expected in ((read.observations, written.observations), (read.actions, written.actions)):
            *arrays, text = expected["parts"]
            assert_identical(got, expected | {"parts": (*arrays, list(text))})
        assert (read.terminations.tolist(), read.truncations.tolist()) == ([False] * 3, [False, False, True])


def test_it_records_its_format_and_job_but_no_pod_template(tmp_path):
    write(tmp_path, [episode()])
    ours = open_dataset(tmp_path).storage.metadata["gymfleet"]
    assert (ours["format"], ours["job"]["spec"]["env"]) == (3, {"id": "CartPole-v1"})
    assert "hunter2" not in json.dumps(ours)


def test_infos_that_vary_from_step_to_step(tmp_path):
    infos = [
        {"a/b": 1, "text": "é", "ragged": [1], 1: 1.5, "1": 2.5},
        {"a/b": 2, "text": "x", "ragged": [1, None]},
        {"a/b": 3, "text": "", "ragged": {}, "last": {"r": np.float32(2)}, "_last": 7},
    ]
    warnings = write(tmp_path, [episode(infos=infos)])
    stored = open_dataset(tmp_path)[0].infos
    assert stored["a%2Fb"].tolist() == [1, 2, 3]
    assert [text.decode() for text in stored["text"]] == ["é", "x", ""]
    assert [json.loads(text) for text in stored["ragged"]] == [[1], [1, None], {}]
    assert_identical(stored["last"]["r"], np.array([0, 0, 2], np.float32))
    assert (stored["_last"].tolist(), stored["__last"].tolist()) == ([0, 0, 7], [False, False, True])
    assert {1.5, 2.5} <= {value[0] for value in stored.values() if isinstance(value, np.ndarray)}
    assert warnings == [
        "info['ragged'] is neither plain text nor numbers of one shape and type, so the dataset holds it as "
        "JSON text"
    ]


def test_none_counts_as_missing_and_a_tab_as_text(tmp_path):
    infos = [{"gap": None, "text": "a\tb"}, {"gap": 1.5, "text": "c"}]
    assert write(tmp_path, [episode(infos=infos)]) == []
    stored = {key: value.tolist() for key, value in open_dataset(tmp_path)[0].infos.items()}
    assert stored == {"gap": [0, 1.5], "_gap": [False, True], "text": [b"a\tb", b"c"]}


def test_the_table_has_seed_length_return_and_success(tmp_path):
    cases = [
        [{}, {"is_success": True}, {"is_success": False}],
        [{}, {"success": 1.0}, {"success": 0.0}],
        [{}, {}, {}],
        [{}, {"success": "False"}, {"success": {"left": False}}],
        [{}, {}, {"is_success": np.array([True])}],
    ]
    write(tmp_path, [episode(index, infos=infos) for index, infos in enumerate(cases)])
    table = read_table(tmp_path)
    assert ",".join(table[0]) == "episode,seed,length,return,success,retries,fault"
    assert ",".join(table[0].values()) == "0,100,2,0.2,0,0,"
    assert [line["success"] for line in table] == ["0", "1", "", "", "1"]


def test_an_interrupted_episode_leaves_the_earlier_ones_whole(tmp_path):
    class Interrupts(dict):
        def __iter__(self):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, [episode(0), episode(1, infos=[Interrupts()] * 3)])
    dataset = open_dataset(tmp_path)
    assert [len(each) for each in dataset] == [2]
    with pytest.raises(KeyError):
        list(dataset.storage.get_episodes([1]))


def test_memory_does_not_grow_with_the_dataset(tmp_path):
    space = spaces.Box(0, 1, (2000,), np.float64)
    tracemalloc.start()
    try:
        write(tmp_path, (episode(index, space, [{}] * 11) for index in range(100)), space)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < sum(part.stat().st_size for part in tmp_path.glob("data/parts/*")) / 5


def test_episodes_that_finish_in_any_order_get_their_own_index_and_wait_through_a_restart(tmp_path):
    with writing(tmp_path) as writer:
        writer.add(episode(3), episode(0), episode(2))
        assert (len(open_dataset(tmp_path)), writer.tally.episodes) == (1, 1)
    with writing(tmp_path, resume="asked") as writer:
        assert list(filter(writer.dataset.selection.needs, range(5))) == [1, 4]
        writer.add(episode(1))
    assert [e.actions.tolist() for e in open_dataset(tmp_path)] == [
        episode(i).actions.tolist() for i in range(4)
    ]
    assert [line["seed"] for line in read_table(tmp_path)] == ["100", "101", "102", "103"]
    assert not list(tmp_path.glob("data/waiting/*"))


def test_a_file_from_a_worker_that_was_given_up_for_lost_never_enters(tmp_path):
    other = episode(0, infos=[{}] * 9)
    with writing(tmp_path) as writer:
        writer.encode(other)
        writer.add(episode(0))
        writer.add(other)
        assert [len(each) for each in open_dataset(tmp_path)] == [2]
    assert len(list(tmp_path.glob("data/parts/*"))) == 1
    assert [len(each) for each in open_dataset(tmp_path)] == [2]


def test_frames_whose_dtype_changes_within_an_episode_keep_their_values():
    chunks = Chunks((), spaces.Box(0, 300, (64, 64), np.float32))
    frames = [np.full((64, 64), 7, np.uint8), np.full((64, 64), 299.5, np.float32)]
    for frame in frames:
        chunks.add(frame)
    with h5py.File(io.BytesIO(), "w") as file:
        chunks.move_to(file, "frames")
        assert_identical(file["frames"][()], np.array(frames))


def test_under_minaris_root_it_is_listed_and_combines_without_loss(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    space, names = spaces.Box(0, 255, (48, 48, 3), np.uint8), ["lab/noise-v0", "noise-v1"]
    for name in names:
        assert write(tmp_path / name, [episode(0, space)], space) == []
    listed = subprocess.check_output([sys.executable, "-m", "minari.cli", "list", "local"], text=True)
    assert all(name in listed for name in names)
    combined = minari.combine_datasets([minari.load_dataset(name) for name in names], "both-v0")
    assert_identical(combined[1].observations, episode(0, space).observations)
    assert "such as unversioned-v0" in write(tmp_path / "unversioned", [episode()])[0]


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write("~/out", [episode()])
    assert len(open_dataset(tmp_path / "out")) == 1


def test_only_a_new_or_empty_folder_is_free(tmp_path):
    (tmp_path / "lost+found").mkdir()
    folder_at(tmp_path)
    folder_at(tmp_path / "a" / "b")
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(UsageError, match="is not empty"):
        write(tmp_path, [])
    with pytest.raises(UsageError, match="notes is a file"):
        folder_at(tmp_path / "notes" / "below")


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.Tuple([spaces.Sequence(SMALL)]), "a Sequence observation"),
        (spaces.Dict({"a/b": SMALL}), "key 'a/b'"),
    ],
)
def test_what_minari_cannot_hold_is_refused(space, expected):
    with pytest.raises(UsageError, match=expected):
        require_storable(space, "observation")


def test_a_report_fits_a_termination_message():
    text = DriverReport(summary=Summary(episodes=3, warnings=["😀" * 300] * 20), error="\0" * 9000).fitted()
    assert len(text.encode()) <= MAX_REPORT_BYTES
    assert DriverReport.from_fitted(text).summary.episodes == 3


@pytest.mark.parametrize(("count", "kept"), [(3, True), (50, True), (256, False)])
def test_results_by_task_fit_a_termination_message_or_say_where_they_are(count, kept):
    rng = np.random.default_rng(0)
    tasks = {
        f"button-press-{number}": TaskSummary(
            episodes=70,
            steps=int(rng.integers(1e5)),
            mean_return=rng.random(),
            success_rate=rng.integers(70) / 70,
        )
        for number in range(count)
    }
    text = DriverReport(summary=Summary(tasks=tasks, warnings=["outside"])).fitted()
    summary = DriverReport.from_fitted(text).summary
    assert len(text.encode()) <= MAX_REPORT_BYTES
    assert (summary.tasks, "summary.json" in summary.warnings[0]) == (tasks if kept else {}, not kept)
