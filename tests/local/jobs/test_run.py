"""What the Run does for every kind of work: rounds, resuming, refusals, faults, progress and the outcome."""

import json

import pytest

import gymfleet
from gymfleet.runs.evaluate.work import Evaluation
from tests.local.in_process import InProcessPlayer, workers_in_process
from tests.samples.scored_envs import Aim
from tests.support.datasets import files_in, run_at
from tests.support.episodes import read_table
from tests.support.jobs import make_job
from tests.support.scores import plain_successes, policy

ENV = {"factory": "scored_envs:Aim"}
EPISODES = 12
HALF = {"policy": "scored_envs:reaching", "policyKwargs": {"reach": 0.5}}
KINDS = {
    "collect": {"collect": {"episodes": EPISODES, **HALF}},
    "evaluate": {"evaluate": {"episodes": EPISODES, "policies": [{"name": "half", **HALF}]}},
}
DISTANCES = [Aim().reset(seed=gymfleet.episode_seed(0, number))[0][0] for number in range(EPISODES)]
# A policy that breaks beyond this distance makes exactly two of the episodes fault on every try.
BRITTLE = sorted(DISTANCES)[-3]
each_kind = pytest.mark.parametrize("work", KINDS.values(), ids=KINDS)


@pytest.fixture(scope="module")
def workers():
    with workers_in_process(env=ENV) as workers:
        yield workers


def play(workers, folder, resume="never", on_progress=lambda _: None, **spec):
    with run_at(folder, make_job(env=ENV, **spec), resume) as run:
        run.on_progress = on_progress
        if run.needs_workers:
            run.play(workers)
    return run


def evaluation(*policies, **settings):
    return {"episodes": EPISODES, "policies": list(policies), **settings}


def successes(folder):
    return [row["success"] == "1" for row in read_table(folder)]


@each_kind
def test_an_interrupted_run_keeps_what_it_has_and_a_resume_plays_only_the_rest(workers, tmp_path, work):
    def interrupt(progress):
        if progress.done == 5 and progress.is_playing:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        play(workers, tmp_path, on_progress=interrupt, **work)
    assert successes(tmp_path) == plain_successes(0.5, 5)
    counts = []
    run = play(workers, tmp_path, "asked", lambda progress: counts.append(progress.done), **work)
    assert counts == [*range(5, EPISODES + 1), EPISODES]
    assert successes(tmp_path) == plain_successes(0.5, EPISODES)
    assert (run.outcome.failure, run.outcome.has_report) == (None, True)


@each_kind
def test_a_refusal_names_its_cause_and_leaves_the_folder_as_it_was(workers, tmp_path, work):
    play(workers, tmp_path, **work)
    before = files_in(tmp_path)
    [other] = [kind for kind in KINDS.values() if kind != work]
    for resume, spec, cause in (
        ("never", work, "pass --resume"),
        ("asked", work | {"seed": 1}, "made with spec.seed 0, not 1"),
        ("changed", other, "it holds the results of"),
    ):
        with pytest.raises(gymfleet.UsageError, match=cause):
            play(workers, tmp_path, resume, **spec)
        assert files_in(tmp_path) == before


def test_a_later_round_is_chosen_from_the_results_of_the_earlier(workers, tmp_path, monkeypatch):
    def until_one_is_good(work):
        for name in work.policies:
            yield {name: range(EPISODES)}
            if work.status().evaluation.policies[list(work.policies).index(name)].success_rate == 1:
                return

    monkeypatch.setattr(Evaluation, "_choose_rounds", until_one_is_good)
    policies = [policy("none", 0), policy("all", 1), policy("spare", 1)]
    run = play(workers, tmp_path, evaluate=evaluation(*policies))
    assert [(it.state, it.episodes) for it in run.status().evaluation.policies] == [
        ("Finished", EPISODES),
        ("Finished", EPISODES),
        ("Waiting", 0),
    ]


def test_a_named_policy_that_fails_costs_no_other_and_a_sole_one_ends_the_run(workers, tmp_path):
    missing = {"policy": "nowhere:act"}
    run = play(workers, tmp_path / "a", evaluate=evaluation({"name": "lost", **missing}, policy("half", 0.5)))
    assert run.policy_errors["lost"].field == "spec.evaluate.policies[0].policy"
    assert [it.state for it in run.status().evaluation.policies] == ["Failed", "Finished"]
    assert (run.outcome.failure.startswith("the policy lost failed"), run.outcome.is_unmet) == (True, False)
    assert successes(tmp_path / "a") == plain_successes(0.5, EPISODES)
    with pytest.raises(gymfleet.PolicyError, match=r"^spec\.collect\.policy: .*nowhere"):
        play(workers, tmp_path / "b", collect={"episodes": 1, **missing})
    assert not (tmp_path / "b").exists()


def test_an_unmet_requirement_is_a_failure_of_its_own_kind(workers, tmp_path):
    run = play(workers, tmp_path, evaluate=evaluation(policy("none", 0), require={"minSuccessRate": 0.5}))
    assert (run.outcome.is_unmet, run.outcome.failure.startswith("the requirement is not met")) == (
        True,
        True,
    )
    assert run.outcome.result == json.loads((tmp_path / "summary.json").read_text())


@pytest.mark.slow
def test_an_evaluation_has_a_limit_on_faults_whenever_one_is_set_even_to_1_percent(workers, tmp_path):
    settings = evaluation(policy("brittle", 1, breaks_beyond=BRITTLE))
    result = play(workers, tmp_path / "unset", evaluate=settings).outcome.result
    assert (result["policies"]["brittle"]["faulted"], result["faults"]) == (2, {"exception": 6})
    assert len(list((tmp_path / "unset/faults").iterdir())) == 6
    job = make_job(env=ENV, evaluate=settings, health={"maxFailedEpisodes": "1%"})
    with (
        pytest.raises(gymfleet.EnvError, match=r"health\.maxFailedEpisodes allows 1 ") as raised,
        run_at(tmp_path / "usual", job) as run,
    ):
        run.play(workers)
    assert run.outcome.fault_report == f"{tmp_path}/usual/faults/{raised.value.fault.id}.json"
    assert gymfleet.Fault.read(run.outcome.fault_report).message.endswith("the arm has broken")


def test_every_player_is_closed_even_if_closing_another_fails(workers, tmp_path, monkeypatch):
    def interrupt(progress):
        if progress.policy == "b" and progress.is_playing:
            raise KeyboardInterrupt

    def close_and_fail(player):
        close(player)
        closed.append(player)
        raise OSError("cannot close")

    close, closed = InProcessPlayer.close, []
    monkeypatch.setattr(InProcessPlayer, "close", close_and_fail)
    settings = evaluation(policy("a", 0.5), policy("b", 0.5), parallelPolicies=2)
    with pytest.raises(OSError, match="cannot close"):
        play(workers, tmp_path, on_progress=interrupt, evaluate=settings)
    assert len(closed) == 2
