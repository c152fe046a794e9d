import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from gymnasium import spaces

from gymfleet import Episode, Fault
from gymfleet.datasets.folder import Folder
from gymfleet.datasets.minari_parts import require_storable
from gymfleet.episodes.batches import stack
from gymfleet.errors import UsageError
from gymfleet.spec.reports import MAX_REPORT_BYTES, DriverReport
from gymfleet.spec.status import Summary, TaskSummary
from tests.samples.sample_envs import storable_space
from tests.support.datasets import JOB, SMALL, described, episode, write, writing
from tests.support.episodes import assert_identical, open_dataset, read_table
from tests.support.waiting import wait_for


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
    assert (ours["format"], ours["job"]["spec"]["env"]) == (1, {"id": "CartPole-v1"})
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


def test_an_episode_whose_reset_always_failed_is_stored_empty_and_flagged(tmp_path):
    space, fault = storable_space(), Fault(kind="crash", message="")
    nothing = stack(space, [], "")
    write(tmp_path, [Episode(0, 7, nothing, nothing, np.zeros(0), False, True, [], 2, fault)], space)
    dataset = open_dataset(tmp_path)
    assert (len(dataset[0]), dataset[0].observations["half"].shape) == (0, (0, 2, 3))
    [about] = dataset.storage.get_episode_metadata([0])
    assert (about["fault"], about["fault_report"], about["retries"]) == ("crash", fault.id, 2)
    assert read_table(tmp_path)[0]["fault"] == "crash"


def test_memory_does_not_grow_with_the_dataset(tmp_path, monkeypatch):
    monkeypatch.setattr("gymfleet.datasets.minari_writer._PART_BYTES", 2**20)
    space = spaces.Box(0, 1, (2000,), np.float64)
    tracemalloc.start()
    try:
        write(tmp_path, (episode(index, space, [{}] * 11) for index in range(100)), space)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < sum(part.stat().st_size for part in tmp_path.glob("data/parts/*")) / 5


def test_episodes_reach_the_disk_though_no_other_follows(tmp_path):
    with writing(tmp_path) as (writer, _):
        writer.add(episode())
        wait_for(lambda: read_table(tmp_path), "the episode to be listed")
        read = "import sys, minari; print(len(minari.MinariDataset(sys.argv[1])[0]))"
        assert subprocess.check_output([sys.executable, "-c", read, tmp_path / "data"]) == b"2\n"


def test_only_a_new_or_empty_folder_is_free(tmp_path):
    (tmp_path / "lost+found").mkdir()
    Folder(tmp_path, JOB, "never")
    Folder(tmp_path / "a" / "b", JOB, "never")
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(UsageError, match="is not empty"):
        write(tmp_path, [])
    with pytest.raises(UsageError, match="notes is a file"):
        Folder(tmp_path / "notes" / "below", JOB, "never")


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (spaces.Tuple([spaces.Sequence(SMALL)]), "a Sequence observation"),
        (spaces.Dict({"a/b": SMALL}), "key 'a/b'"),
    ],
)
def test_what_minari_cannot_hold_is_refused(space, expected):
    with pytest.raises(UsageError, match=expected):
        require_storable(described(space))


def test_a_report_fits_a_termination_message():
    text = DriverReport(summary=Summary(episodes=3, warnings=["😀" * 300] * 20), error="\0" * 9000).fitted()
    assert len(text.encode()) <= MAX_REPORT_BYTES
    assert DriverReport.model_validate_json(text).summary.episodes == 3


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
