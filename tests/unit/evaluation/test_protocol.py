"""Departures from a benchmark's protocol."""

from dataclasses import replace
from pathlib import Path

import pytest

from gymfleet.episodes.score import Score
from gymfleet.errors import UsageError
from gymfleet.runs.evaluate.ledger import PolicyRecord
from gymfleet.runs.evaluate.protocol import combined, in_words, places_in_groups, protocol_of
from gymfleet.runs.evaluate.stored import StoredRun, compare_runs
from gymfleet.runs.folder import what_decides_episodes
from gymfleet.sampling.orders import EvaluationNumbering
from gymfleet.spec.benchmarks import BENCHMARKS, task_names
from gymfleet.storage.disk import Disk
from tests.support.jobs import make_job

TASKS = [
    {"name": f"{group}-{n}", "group": group, "maxEpisodeSteps": steps, "kwargs": {"task": n}}
    for group, steps in (("near", 20), ("far", 30))
    for n in range(2)
]
MT10 = task_names("metaworld/mt10")
PRESET = {
    "env": {"tasks": TASKS, "resetOptions": {"start": "$episode"}},
    "rendering": {"mode": "egl", "observe": "both", "width": 64},
    "evaluate": {"episodes": 3},
}


@pytest.fixture(autouse=True)
def suite(monkeypatch):
    monkeypatch.setitem(BENCHMARKS, "suite", replace(BENCHMARKS["pusht"], spec=PRESET))


def job_of(benchmark="suite", env=None, evaluate=None, **spec):
    evaluate = {"policies": [{"name": "a"}]} | (evaluate or {})
    return make_job(env={"benchmark": benchmark} | (env or {}), evaluate=evaluate, **spec)


def scores_of(job):
    settings = job.spec.evaluate
    numbering = EvaluationNumbering(job.spec.seed, seeds=settings.env_seeds)
    tasks = [task.name for task in job.spec.env.tasks] or [None]
    numbers = range(settings.episodes_a_task)
    return [Score(task, n, numbering.seed(0, task, n)) for task in tasks for n in numbers]


def protocol(versions=None, renderer=None, **fields):
    job = job_of(**fields)
    return protocol_of(job, [scores_of(job)], versions or {}, renderer)


def stored_run(name, benchmark, **fields):
    job = job_of(benchmark, **fields)
    return StoredRun(
        Disk(Path(name)),
        job,
        {name: PolicyRecord(label=name, definition={})},
        {name: scores_of(job)},
        None,
        None,
        None,
        None,
    )


@pytest.mark.parametrize("benchmark", BENCHMARKS)
def test_a_bare_benchmark_has_no_departure(benchmark):
    assert protocol(benchmark=benchmark).departures == []


@pytest.mark.parametrize(
    "fields",
    [
        {"replicas": 3, "evaluate": {"videos": 2, "metrics": ["a"]}},
        {"rendering": {"mode": "gpu", "width": 64}, "env": {"requirements": ["numpy"]}},
        {"benchmark": "pusht", "evaluate": {"seeds": list(range(1000, 1050))}},
        {"benchmark": "pusht", "rendering": {"width": 96, "height": 96, "cameras": ["top"]}},
        {"benchmark": "aloha/insertion", "rendering": {"width": 640, "height": 480}},
        {"benchmark": "libero/goal", "seed": 7},
        {"benchmark": "metaworld/mt10", "rendering": {"width": 64}},
        {"benchmark": "metaworld/mt10", "env": {"tasks": [{"name": it, "group": "a"} for it in MT10]}},
    ],
)
def test_what_leaves_the_episodes_alone_is_no_departure(fields):
    assert protocol(**fields).departures == []


@pytest.mark.parametrize(
    ("fields", "departure"),
    [
        ({"env": {"only": ["near-*"]}}, "it leaves out 2 of the 4 tasks (far-0, far-1)"),
        ({"evaluate": {"episodes": 2}}, "it has 2 episodes of each task instead of 3"),
        ({"benchmark": "pusht", "seed": 1}, "it has other seeds"),
        ({"env": {"tasks": [it | {"group": "far"} for it in TASKS]}}, 'env.group of near-0, near-1 is "far"'),
        (
            {"benchmark": "pusht", "evaluate": {"firstSeed": 0}},
            "it has other seeds, such as 0 instead of 1000",
        ),
        ({"env": {"maxEpisodeSteps": 20}}, "env.maxEpisodeSteps of far-0, far-1 is 20 instead of 30"),
        ({"env": {"maxEpisodeSteps": 9}}, "env.maxEpisodeSteps is 9 instead of 20, 30"),
        ({"env": {"wrappers": [{"factory": "a:B"}]}}, 'env.wrappers is [{"factory": "a:B"}]'),
        ({"env": {"kwargs": {"g": 2}}}, "env.kwargs.g is 2"),
        ({"env": {"kwargs": {"g": None}}}, "env.kwargs.g is null"),
        ({"env": {"instruction": "Go"}}, 'env.instruction is "Go"'),
        ({"env": {"success": {"when": "last"}}}, 'env.success is {"when": "last"}'),
        ({"env": {"resetOptions": {"start": 0}}}, 'env.resetOptions.start is 0 instead of "$episode"'),
        ({"rendering": {"width": 32}}, "rendering.width is 32 instead of 64"),
        ({"rendering": {"cameras": ["side"]}}, 'rendering.cameras is ["side"] instead of ["top"]'),
        ({"rendering": {"quality": "fast"}}, 'rendering.quality is "fast"'),
        (
            {"benchmark": "libero/goal", "rendering": {"observe": "state"}},
            'rendering.observe is "state" instead of "both"',
        ),
        ({"health": {"outOfSpace": "clip"}}, "clipping (spec.health.outOfSpace) is true instead of false"),
    ],
)
def test_each_change_is_one_departure(fields, departure):
    [found] = protocol(**fields).departures
    assert found.startswith(departure)


def test_a_choice_that_the_protocol_leaves_open_is_stated():
    found = protocol(benchmark="metaworld/mt10", rendering={"observe": "both", "width": 64})
    assert found.departures == ["rendering.width is 64 instead of 480"]
    assert in_words(found)[-1] == "rendering.observe was both."


def test_a_resume_may_add_videos_where_the_policy_gets_no_frames():
    before, after = (job_of("metaworld/mt10", evaluate={"videos": videos}) for videos in (0, 1))
    assert what_decides_episodes(before) == what_decides_episodes(after)
    small = job_of(rendering={"width": 32})
    assert what_decides_episodes(small) != what_decides_episodes(job_of())


def test_a_suite_and_the_benchmark_that_includes_it_are_compared_by_the_suites_protocol():
    tasks = [{"name": name} for name in task_names("libero/goal")]
    whole = stored_run("whole", "libero", env={"tasks": [*tasks, {"name": "long-0", "maxEpisodeSteps": 9}]})
    found = compare_runs([whole, stored_run("suite", "libero/goal")])[0].protocol
    assert (found.benchmark, found.departures) == ("libero/goal", [])


def test_two_benchmarks_of_one_package_are_not_compared():
    with pytest.raises(UsageError, match="is of aloha/insertion and b of aloha/transfer-cube"):
        compare_runs([stored_run("a", "aloha/insertion"), stored_run("b", "aloha/transfer-cube")])


def test_a_task_of_the_users_own_is_a_departure():
    tasks = [*({"name": task["name"]} for task in TASKS), {"name": "mine", "kwargs": {"task": 7}}]
    assert protocol(env={"tasks": tasks}).departures[0] == "it adds tasks of its own (mine)"


def test_compared_runs_say_which_of_them_departs_and_name_every_version():
    short = {"evaluate": {"episodes": 2}}
    one = protocol({"pymunk": "6", "numpy": "2"}, "llvmpipe", **short)
    other = protocol({"pymunk": "7"}, "H100", env={"kwargs": {"g": 2}}, **short)
    both = combined({"monday": one, "tuesday": other})
    assert both.departures == [*one.departures, "in tuesday, env.kwargs.g is 2"]
    assert in_words(both)[-3:] == [
        "Each policy played 2 episodes of each of 4 tasks.",
        "The simulators had pymunk 6 and 7.",
        "The renderer was llvmpipe and H100.",
    ]
    assert combined({"monday": one, "whole": protocol()}).episodes is None


def test_a_task_keeps_its_number_in_its_group_when_others_are_left_out():
    assert places_in_groups(job_of(env={"only": ["*-1"]})) == {"near-1": ("near", 1), "far-1": ("far", 1)}
