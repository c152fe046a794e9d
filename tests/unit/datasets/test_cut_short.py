"""An attempt that a fault cut short has no place in a dataset, and is named beside it."""

import contextlib
from unittest import mock

import h5py
import pytest

from gymfleet import EnvError, UsageError
from gymfleet.cli.diagnose.film import find_episode
from gymfleet.runs.collect.plan import Made
from gymfleet.runs.datasets.arrivals import Arrivals
from gymfleet.runs.evaluate.stored import read_run
from gymfleet.runs.evaluate.trajectories import TaskTrajectories
from gymfleet.storage.disk import Disk
from tests.support.datasets import (
    SMALL,
    cut_short,
    described,
    episode,
    folder_at,
    never_reset,
    run_at,
    workers_of,
    write,
    writing,
)
from tests.support.episodes import open_dataset, read_table
from tests.support.jobs import make_job

DESCRIBED = described(SMALL)
WON, LOST = [{}, {}, {"is_success": True}], [{}, {}, {"is_success": False}]


def collect(folder, episodes, count=None, **settings):
    """Runs a real collect on these episodes in place of a fleet's, and returns its summary."""
    job = make_job(collect={"episodes": count or len(episodes), **settings}, health={"maxFailedEpisodes": 99})

    def deliver(plan, seconds):
        arrivals = Arrivals(run._work._sink, (SMALL, SMALL), run._work._dataset)
        for each in episodes:
            arrivals.add(each)
            yield Made(arrivals.take()[0], each.fault, None)

    player = mock.Mock(working_since=None, time_spent=None, passes_runners_on=False, play=deliver)
    with (
        mock.patch("gymfleet.runs.run.player_class", return_value=lambda *_, **__: player),
        run_at(folder, job, "asked") as run,
    ):
        run.play(workers_of(DESCRIBED))
    return run.status().summary


def columns(folder, *names):
    return [",".join(line[name] for name in names) for line in read_table(folder)]


def seeds_in(folder):
    dataset = open_dataset(folder)
    about = list(dataset.storage.get_episode_metadata(range(len(dataset))))
    assert [it["id"] for it in about] == list(range(len(dataset)))
    assert [it.actions.tolist() for it in dataset] == [
        episode(it["seed"] - 100).actions.tolist() for it in about
    ]
    return [it["seed"] for it in about]


def test_the_dataset_has_only_finished_episodes_and_the_table_and_the_summary_name_the_others(tmp_path):
    first = [
        episode(3, infos=LOST),
        never_reset(2, DESCRIBED),
        cut_short(episode(1), "hang"),
        episode(0, infos=WON),
    ]
    summary = collect(tmp_path, first)
    assert (summary.episodes, summary.failed_episodes, summary.steps) == (2, 2, 4)
    assert summary.success_rate == 1 / 3  # no policy could have played attempt 2
    assert "The run ended after" not in (tmp_path / "report.html").read_text()
    resumed = collect(tmp_path, [episode(4, infos=WON)], 5)
    assert summary.warnings == resumed.warnings
    assert "leaves out attempts 1, 2;" in resumed.warnings[0]
    assert (seeds_in(tmp_path), open_dataset(tmp_path).total_steps) == ([100, 103, 104], 6)
    assert columns(tmp_path, "episode", "attempt", "seed", "fault") == [
        "0,0,100,",
        ",1,101,hang",
        ",2,102,crash",
        "1,3,103,",
        "2,4,104,",
    ]
    run = read_run(Disk(tmp_path))
    assert [[score.fault for score in own] for own in run.scores.values()] == [
        [None, "hang", "crash", None, None]
    ]
    assert find_episode(run, 1, None)[1].seed == 103


def test_they_are_also_named_where_only_successes_are_kept_which_a_fraction_is_not(tmp_path):
    fraction, at_once = [{}, {}, {"is_success": 0.25}], [{"is_success": True}, *WON[1:]]
    episodes = [episode(0, infos=fraction), cut_short(episode(1, infos=WON)), episode(2, infos=at_once)]
    collect(tmp_path, episodes, 1, keep="successes")
    summary = collect(tmp_path, [], 1, keep="successes")
    assert (seeds_in(tmp_path), columns(tmp_path, "episode", "attempt")) == ([102], [",1", "0,2"])
    assert (summary.attempts, summary.failed_episodes) == (3, 1)
    expected = "leaves out attempt 1;", "is_success was 0.25", "1 of 3 episodes were solved at their reset"
    assert all(part in warning for part, warning in zip(expected, summary.warnings, strict=True))


def test_a_run_in_which_no_episode_finishes_fails(tmp_path):
    with pytest.raises(EnvError, match="in every episode, so none is kept"):
        collect(tmp_path, [cut_short(episode(0))])
    assert (len(open_dataset(tmp_path)), columns(tmp_path, "episode", "fault")) == (0, [",crash"])
    with pytest.raises(UsageError, match="in every episode; mend the env, and choose a new folder"):
        collect(tmp_path, [episode(0)])


def test_a_lost_episode_gets_its_own_index_back_and_never_from_a_try_that_was_cut_short(tmp_path):
    write(tmp_path, [cut_short(episode(0)), episode(1), episode(2)])
    next(tmp_path.glob("data/parts/0000000001-*")).unlink()
    with pytest.raises(EnvError, match="episode 0 has lost its file"):
        collect(tmp_path, [cut_short(episode(1)), episode(3)], 4)
    assert collect(tmp_path, [episode(1)], 4).episodes == 3
    assert seeds_in(tmp_path) == [101, 102, 103]


def test_a_worker_that_knows_of_those_left_out_keeps_minaris_index_small(tmp_path):
    with writing(tmp_path) as writer:
        writer.add(cut_short(episode(0)), episode(1))
        writer.sink.left_out = writer.dataset.selection.left_out
        writer.add(episode(2))
    assert seeds_in(tmp_path) == [101, 102]
    with h5py.File(tmp_path / "data/main_data.hdf5") as index:
        assert isinstance(index.get("episode_1", getlink=True), h5py.ExternalLink)


def test_an_evaluations_trajectories_leave_them_out_and_do_not_play_them_again(tmp_path):
    job = make_job()
    with contextlib.closing(folder_at(tmp_path, job, contents="scores")) as folder:
        first = TaskTrajectories(folder, job, DESCRIBED, "p", None, 3)
        for each in (episode(0), cut_short(episode(1)), episode(2)):
            first.add(each)
        first.close()
        assert TaskTrajectories(folder, job, DESCRIBED, "p", None, 4).missing == {3}
    assert seeds_in(tmp_path / "trajectories/p") == [100, 102]
    assert columns(tmp_path / "trajectories/p", "episode", "attempt") == ["0,0", ",1", "1,2"]
