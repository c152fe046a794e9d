"""`fleet.evaluate`"""

import json
import os

import psutil
import pytest

import gymfleet
from tests.support.episodes import open_dataset, read_table
from tests.support.frames import decoded
from tests.support.scores import plain_successes

pytestmark = pytest.mark.slow


def reaching(reach, shared=False, **kwargs):
    return {"policy": "scored_envs:reaching", "policy_kwargs": {"reach": reach, **kwargs}, "shared": shared}


def successes(results, name):
    return [task["successes"] for task in results["policies"][name]["tasks"].values()]


def expected(reach, episodes):
    return [sum(plain_successes(reach, episodes, task)) for task in ("small", "large")]


def test_policies_of_any_kind_play_one_at_a_time_and_one_that_cannot_load_costs_no_other(fleet, tmp_path):
    loads = tmp_path / "loads"

    def last(observations):
        """It raises if a process that has loaded an earlier policy is still there."""
        pids = [int(line.split()[1]) for line in loads.read_text().splitlines()]
        assert not [
            p for p in psutil.process_iter(["status"]) if p.pid in pids and p.info["status"] != "zombie"
        ]
        return (observations[:, 0] < 0.9).astype(int)

    policies = {
        "beside": reaching(0.3, loads=str(loads), dies=str(tmp_path / "died")),
        "missing": "nowhere:act",
        "shared": reaching(0.3, shared=True, loads=str(loads)),
        "last": last,
    }
    with pytest.warns(UserWarning, match="the policy missing has no result.*nowhere"):
        results = fleet.evaluate(
            policies, episodes=20, require={"policy": "beside", "not_worse_than": "last"}
        )
    assert successes(results, "beside") == successes(results, "shared") == expected(0.3, 20)
    assert successes(results, "last") == expected(0.9, 20)
    assert results["policies"]["beside"]["retries"] > 0
    assert [(it["a"], it["b"], it["paired"], it["better"]) for it in results["comparisons"]] == [
        ("beside", "shared", True, None),
        ("beside", "last", True, "last"),
        ("shared", "last", True, "last"),
    ]
    assert results["requirement"] == {"met": False, "message": "beside is worse than last"}


def test_in_the_middle_of_training_a_sampler_lends_its_simulators_and_goes_on(fleet):
    with fleet.sampler(lambda rows: [0] * len(rows), task="small") as sampler:
        before = list(sampler.fragments(3, total=12))
        results = fleet.evaluate({"a": reaching(0.5), "b": reaching(0.8)}, episodes=5, parallel_policies=2)
        after = list(sampler.fragments(3, total=12))
    assert (successes(results, "a"), successes(results, "b")) == (expected(0.5, 5), expected(0.8, 5))
    unfinished = {it.index for it in before} - {it.index for it in before if it.truncated}
    assert unfinished == {it.index for it in after if it.fault and it.truncated} != set()
    assert (sum(map(len, after)) >= 12, sampler.fault_counts) == (True, {})


def test_a_policy_that_no_seed_decides_is_filmed_and_kept_as_it_was_scored(fleet, tmp_path):
    policies = {"guess": "scored_envs:guessing"}
    results = fleet.evaluate(policies, seeds=range(1000, 1008), output=tmp_path, videos=2, trajectories=True)
    assert (results, results["videos"]) == (json.loads((tmp_path / "summary.json").read_text()), 4)
    table = read_table(tmp_path)
    for task in ("small", "large"):
        rows, dataset = (
            [row for row in table if row["task"] == task],
            open_dataset(tmp_path / "trajectories/guess" / task),
        )
        assert [int(row["seed"]) for row in rows] == list(range(1000, 1008))
        assert [float(row["return"]) for row in rows] == [episode.rewards.sum() for episode in dataset]
        for path in (tmp_path / "videos/guess").glob(f"{task}-*"):
            colours = [frame.sum(axis=(0, 1)).argmax() for frame in decoded(path.read_bytes())[0]]
            assert colours[1:] == dataset[int(path.stem[-4:])].actions.tolist()
    with pytest.raises(gymfleet.UsageError, match="the policy guess was scored with"):
        fleet.evaluate({"guess": reaching(1)}, seeds=range(1000, 1008), output=tmp_path, resume=True)
    with pytest.raises(gymfleet.UsageError, match="add seeds only at the end"):
        fleet.evaluate(policies, episodes=8, output=tmp_path, resume=True)
    with pytest.raises(gymfleet.UsageError, match="trajectories would no longer be the scored ones"):
        fleet.evaluate(policies, seeds=range(1000, 1008), output=tmp_path, resume=True, metrics=["frames"])


def test_a_changed_checkpoint_is_not_mixed_in_unless_that_is_asked_for(fleet, tmp_path):
    (checkpoint := tmp_path / "policy.pt").write_text("0.3")
    policy, out = (
        {"policy": "scored_envs:from_checkpoint", "policy_kwargs": {"path": checkpoint}},
        tmp_path / "out",
    )
    fleet.evaluate({"old": policy}, episodes=2, output=out)
    checkpoint.write_text("0.8")
    with pytest.raises(gymfleet.UsageError, match=r'policy.pt has changed.*resume="changed"'):
        fleet.evaluate({"old": policy}, episodes=5, output=out, resume=True)
    results = fleet.evaluate({"new": policy}, episodes=5, output=out, resume="changed")
    assert successes(results, "new") == expected(0.8, 5)
    assert any("leave out old, of an earlier run" in warning for warning in results["warnings"])
    assert [path.parent.name for path in out.rglob("eval_info.json")] == ["new"]


@pytest.mark.long
def test_a_policy_that_crashes_its_process_costs_no_other(fleet):
    with pytest.warns(UserWarning, match="the policy crashes has no result.*died 5 times"):
        results = fleet.evaluate({"crashes": lambda rows: os._exit(3), "a": reaching(0.5)}, episodes=5)
    assert successes(results, "a") == expected(0.5, 5)


@pytest.mark.long
def test_envs_that_hold_every_simulator_are_left_alone(fleet):
    envs = fleet.vector_env(4, task="small")
    with pytest.raises(gymfleet.UsageError, match="leave one free"):
        fleet.evaluate({"a": reaching(0.5)}, episodes=5)
    envs.close()
    envs = fleet.vector_env(2, task="small")
    envs.reset(seed=0)
    assert successes(fleet.evaluate({"a": reaching(0.5)}, episodes=5), "a") == expected(0.5, 5)
    assert not envs.step([0, 0])[3].any()
    envs.close()


@pytest.mark.parametrize(
    ("policies", "arguments", "message"),
    [
        ([len], {"episodes": 1}, "must be a dict of names and policies"),
        ({}, {"episodes": 1}, "policies: must not be empty"),
        ({"a": "random"}, {}, "evaluate needs episodes or seeds"),
        ({"a": "random"}, {"seeds": [1, 1]}, "has 1 twice"),
        ({"a": "random"}, {"seeds": range(10**12)}, "the limit is 2,048"),
        ({"a": "random"}, {"episodes": 1, "videos": 1}, "need output"),
        ({"a": {"polcy": "random"}}, {"episodes": 1}, "did you mean policy"),
        (
            {"best": "random"},
            {"episodes": 1, "require": {"policy": "bets", "min_success_rate": 1}},
            "mean best",
        ),
    ],
)
def test_mistakes_are_named_before_anything_runs(fleet, policies, arguments, message):
    with pytest.raises((TypeError, gymfleet.FleetError), match=message):
        fleet.evaluate(policies, **arguments)
