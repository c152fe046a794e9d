"""What a job's status shows of an evaluation."""

from gymfleet.errors import PolicyError
from gymfleet.runs.evaluate.analysis import analyse
from gymfleet.runs.evaluate.results import Curve, Results
from gymfleet.runs.evaluate.status import Standing, evaluation_status
from gymfleet.runs.evaluate.terminal import evaluation_table
from gymfleet.runs.work import Progress
from gymfleet.spec.evaluate import Evaluate
from gymfleet.spec.reports import MAX_REPORT_BYTES, DriverReport
from tests.support.scores import made_up

WATCH = Evaluate.model_validate({"episodes": 20, "policies": [{"name": "ppo", "checkpoints": "model_*.zip"}]})
PLAIN = Evaluate.model_validate({"episodes": 4, "policies": [{"name": "a"}]})


def watching(count, **more):
    """That many checkpoints have a score, of which the second is the best, and one more has failed."""
    steps = [1000 * number for number in range(1, count + 1)]
    rates = [0.8 if step == 2000 else 0.5 for step in steps]
    curve = Curve(steps=steps, success_rate=rates, mean_return=rates, best_step=2000, failed={"5": "cut"})
    family = [Progress(f"ppo@{step}", 20, 20) for step in steps]
    family.append(Progress("ppo@5", 0, 20, error=PolicyError("cut")))
    return Standing(WATCH, [family], {}, {"ppo": curve}, **more)


def test_hundreds_of_checkpoints_are_one_row_with_the_latest_and_the_best():
    status = evaluation_status(watching(900, is_waiting=True))
    assert status.headline == "ppo latest 900000 (50.0%), best 2000 (80.0%)"
    assert (status.waiting, status.episodes, status.episodes_wanted) == (True, 18_000, 18_000)
    assert [it.state for it in status.policies] == ["Waiting"]
    assert evaluation_table(status).splitlines()[2:] == [
        "Checkpoints of ppo: 900 scored, 1 failed; latest 900000 (50.0%), best 2000 (80.0%)",
        "Waiting for a checkpoint",
    ]


def test_the_last_report_of_hundreds_of_checkpoints_loses_nothing():
    status = evaluation_status(watching(900, is_waiting=True, final=Results(verdict="word " * 1000)))
    text = DriverReport(evaluation=status).fitted()
    assert len(text) <= MAX_REPORT_BYTES
    assert DriverReport.from_fitted(text).evaluation == status
    assert (status.waiting, status.policies[0].state) == (None, "Finished")


def test_a_policy_runs_while_any_of_its_checkpoints_plays():
    now = watching(3)
    now.progress[0].append(Progress("ppo@4000", 5, 20, is_playing=True))
    assert evaluation_status(now).policies[0].state == "Running"


def test_before_the_first_checkpoint_it_says_that_it_waits():
    status = evaluation_status(Standing(WATCH, [[]], {}, {}, is_waiting=True))
    assert (status.headline, status.policies[0].state) == ("waiting for a checkpoint", "Waiting")


def test_the_end_shows_groups_departures_and_stopping_early():
    scores = made_up([1, 1], "easy") + made_up([1, 0], "hard")
    results = analyse({"a": scores}, groups={"easy": "short", "hard": "long"})
    results.protocol.departures, results.stopped_early = ["2 episodes of each task"], True
    status = evaluation_status(Standing(PLAIN, [[Progress("a", 4, 4)]], {"a": results}, {}, results))
    lines = evaluation_table(DriverReport.from_fitted(DriverReport(evaluation=status).fitted()).evaluation)
    assert "Departure from the protocol: 2 episodes of each task" in lines
    assert ["Average", "75.0%"] in [line.split() for line in lines.splitlines()]
    assert "Stopped early, after 4 episodes" in lines
