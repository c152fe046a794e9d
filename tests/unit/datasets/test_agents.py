"""The datasets of several agents."""

import contextlib
import functools
import itertools
import shutil
from dataclasses import replace

import minari
import pytest
from gymnasium import spaces

from gymfleet.episodes.match import Match
from gymfleet.errors import UsageError
from gymfleet.leasing.tasks import spaces_of
from gymfleet.runs.datasets.dataset import Dataset
from gymfleet.runs.datasets.file_sink import FileSink
from gymfleet.runs.datasets.minari.agents import kinds_of
from gymfleet.runs.datasets.selection import Selection
from gymfleet.runs.datasets.stored import StoredDataset
from gymfleet.storage.disk import Disk
from gymfleet.wire.agents import AGENTS
from gymfleet.wire.spaces import describe_space
from tests.support.agent_datasets import read_matches
from tests.support.datasets import JOB, described, folder_at, until_killed, write
from tests.support.episodes import read_table
from tests.support.jobs import make_job

SPACES = {"red_0": spaces.Discrete(9), "red_1": spaces.Discrete(9), "blue/0": spaces.Discrete(20)}
ENV = replace(
    described(spaces.Dict(SPACES)),
    agents={name: [describe_space(space)] * 2 for name, space in SPACES.items()},
)


def order_in(index):
    """Who moves at each step. red_1 has no part in match 1."""
    return ["red_0", "blue/0", "red_0"] + ["red_1"] * int(index != 1)


def match(index):
    """An observation is the step, an action the match's index, and the last reward an agent's place."""
    order, played = order_in(index), Match(index, 100 + index, 0, agent_slots=dict.fromkeys(SPACES, 0))
    played.note_reset({order[0]: 0}, {AGENTS: {order[0]: [0, False, False, {}]}})
    for step in range(1, len(order) + 1):
        is_last = step == len(order)
        rewards = {it: order.index(it) for it in order} if is_last else {order[step]: 0}
        played.acting[0].planned = [(index, {}, None)]
        played.plan_step()
        events = {name: [reward, is_last, False, {}] for name, reward in rewards.items()}
        played.add_step(
            [dict.fromkeys(events, step), sum(rewards.values()), is_last, False, {AGENTS: events}]
        )
    return played


def collect(path, indices, resume="never", env=ENV, job=JOB):
    with contextlib.closing(folder_at(path, job, resume)) as folder:
        dataset = Dataset(folder, job, Selection(9, 1, False, 9), "random")
        sink = FileSink(dataset.begin(env))
        for index in filter(dataset.selection.needs, indices):
            sink.add(match(index), spaces_of(env), None, None)
            [(entry, _)], files = sink.finish()
            for name, file in files.items():
                with file:
                    file.seek(0)
                    dataset.store_file(name, 0, [file.read()])
            dataset.add(entry)
            dataset.commit()
        dataset.finish()


def assert_whole(path, count):
    matches = read_matches(path)
    assert list(matches) == list(range(count))
    for index, agents in matches.items():
        order = order_in(index)
        assert agents.keys() == set(order)
        for name, (about, episode) in agents.items():
            times = [step for step, mover in enumerate(order) if mover == name] + [len(order)]
            assert episode.observations.tolist() == episode.infos["match_step"].tolist() == times
            assert (about["seed"], set(episode.actions)) == (100 + index, {index})
            assert (episode.rewards.sum(), episode.terminations[-1]) == (order.index(name), True)


def test_each_kind_is_a_dataset_that_minari_lists_and_that_can_be_moved(tmp_path, monkeypatch):
    collect(tmp_path, [2, 0, 1])
    assert_whole(tmp_path, 3)
    assert [line["return.red_1"] for line in read_table(tmp_path)] == ["3", "", "3"]
    stored = StoredDataset.at(Disk(tmp_path))
    assert stored.files.actions_of(list(stored.entries())[2]) == [{name: 2} for name in order_in(2)]
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "data"))
    assert set(minari.list_local_datasets()) == {"red-v0", "blue-v0"}
    assert minari.load_dataset("blue-v0").observation_space == SPACES["blue/0"]
    moved = shutil.move(tmp_path / "data/red-v0", tmp_path / "moved")
    assert [len(episode) for episode in minari.MinariDataset(f"{moved}/data")] == [2, 1, 2, 2, 1]
    with pytest.raises(UsageError, match=r"data/red-v0/data/parts/\S+ is missing or damaged"):
        collect(tmp_path, [3], "own")


def test_killed_at_any_point_it_resumes_with_whole_matches(tmp_path, monkeypatch):
    monkeypatch.setattr("gymfleet.storage.ownership.EXPIRY_SECONDS", 0)  # a killed run renews nothing
    for syncs in itertools.count(step=2):
        path = tmp_path / str(syncs)
        if not until_killed(functools.partial(collect, path, [1, 0]), syncs):
            break
        read_matches(path)
        collect(path, range(3), "own")
        assert_whole(path, 3)
        assert len(list(path.glob("data/*/data/parts/*"))) == 6
    assert syncs > 20


@pytest.mark.parametrize("changed", [{"red_2": ENV.agents["red_0"]}, {"blue/0": ENV.agents["red_0"]}])
def test_other_agents_or_spaces_do_not_resume(tmp_path, changed):
    collect(tmp_path, [0])
    with pytest.raises(UsageError, match="cannot resume"):
        collect(tmp_path, [1], "own", replace(ENV, agents=ENV.agents | changed))
    with pytest.raises(UsageError, match="cannot resume"):
        write(tmp_path, [], resume="own")
    assert_whole(tmp_path, 1)


def test_lerobot_is_refused(tmp_path):
    with pytest.raises(UsageError, match="a LeRobot dataset has one robot"):
        collect(tmp_path, [0], job=make_job(collect={"episodes": 1}, output={"format": "lerobot"}))


def test_agents_share_a_dataset_only_if_their_spaces_are_equal():
    small, large = (spaces.Discrete(2),) * 2, (spaces.Discrete(3),) * 2
    agents = {"a_0": small, "a_1": large, "a_2": small, "Kicker?team=0": small, "Kicker?team=1": small}
    assert kinds_of(agents | {"7": small, "../é": small, "../è": small}) == {
        "a_0-v0": ["a_0", "a_2"],
        "a_1-v0": ["a_1"],
        "Kicker-v0": ["Kicker?team=0", "Kicker?team=1"],
        "agent-v0": ["7"],
        "_-v0": ["../é"],
        "__-v0": ["../è"],
    }
