"""Envs with training wrappers, action masks and tensors, in real simulators."""

import pytest

import gymfleet
from gymfleet.cli.diagnose.replay import Replay
from gymfleet.leasing.lease import SimulatorGone
from gymfleet.runs.evaluate.stored import compare_runs, read_run
from gymfleet.storage.disk import Disk
from gymfleet.wire.lease_messages import Reset, Step
from tests.local.supervised import supervised
from tests.support.frames import decoded
from tests.support.jobs import write_job

pytestmark = pytest.mark.slow


def test_an_evaluation_has_the_games_score_and_a_collect_says_that_it_has_not(tmp_path):
    job = write_job(tmp_path, env={"factory": "wrapped_envs:for_training"}, rendering={"width": 16})
    with gymfleet.launch(job) as fleet:
        results = fleet.evaluate({"p": "wrapped_envs:allowed"}, episodes=3, output=tmp_path / "out", videos=1)
        with pytest.warns(UserWarning, match="not the game's score"):
            summary = fleet.collect(episodes=1, output=tmp_path / "data", videos=1)
    figures = results["policies"]["p"]
    assert (figures["mean_return"], figures["mean_length"], figures["success_rate"]) == (120, 10, 1)
    assert summary["mean_return"] == 4
    assert [it for it in summary["warnings"] if "not the game's score" in it and "EpisodicLifeEnv" in it]
    videos = [decoded(next((tmp_path / name).rglob("*.mp4")).read_bytes()) for name in ("out", "data")]
    assert [(len(frames), rate) for frames, rate in videos] == [(11, 8), (5, 8)]
    with pytest.raises(gymfleet.UsageError, match=r"data may have come through .*EpisodicLifeEnv"):
        compare_runs([read_run(Disk(tmp_path / name)) for name in ("out", "data")])


def test_a_fault_of_an_evaluation_is_replayed_as_one(tmp_path):
    with supervised(env={"factory": "wrapped_envs:endless_reward"}) as worker:
        simulator = worker.lease()
        simulator.run(Reset([0], [0], independent=True, scored=True))
        with pytest.raises(SimulatorGone) as gone:
            simulator.run(Step([0], [0]))
    write_job(tmp_path)
    failure = Replay(gone.value.fault.save(tmp_path), tmp_path).run(print, debug=False)
    assert failure.message == "after step(), the reward is inf"
