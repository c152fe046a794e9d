"""How a benchmark's preset and a manifest make one job."""

import pytest

from gymfleet.spec import crd
from gymfleet.spec.benchmarks import BENCHMARKS
from gymfleet.spec.load import from_dict
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.problems import ManifestError

POLICIES = {"policies": [{"name": "a"}]}


def spec_of(benchmark, env=None, **fields):
    """Also checks that the job stays the same on its way to a pod or into a folder."""
    job = from_dict({"env": {"benchmark": benchmark, **(env or {})}, **fields}).job
    for text in (job.for_workers(), job.for_driver()):
        again = RolloutJob.model_validate_json(text)
        assert again.for_workers() == job.for_workers()
        assert (again.spec.env.tasks, again.spec.rendering) == (job.spec.env.tasks, job.spec.rendering)
    assert again.spec.evaluate == job.spec.evaluate
    return job.spec


def limits(spec):
    return {task.name: spec.env.step_limit(task) for task in spec.env.tasks}


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_name_is_enough_to_evaluate(name):
    spec = spec_of(name, evaluate=POLICIES)
    assert spec.evaluate.episodes == 50
    assert all(limits(spec).values()) if spec.env.tasks else spec.env.max_episode_steps
    assert len(spec.env.instructions) == len(spec.env.success_rules) == (len(spec.env.tasks) or 1)


def test_a_preset_adds_no_work():
    assert spec_of("pusht").work is None


def test_what_the_user_writes_wins_even_if_it_is_a_default():
    spec = spec_of("libero/goal", rendering={"mode": "none", "observe": "state"})
    assert (spec.rendering.mode, spec.rendering.observe) == ("none", "state")
    assert spec_of("pusht", evaluate=POLICIES | {"metrics": []}).evaluate.metrics == []


@pytest.mark.parametrize(
    ("fields", "mode"),
    [
        ({}, "none"),
        ({"rendering": {"observe": "both"}}, "egl"),
        ({"rendering": {"width": 64}}, "egl"),
        ({"evaluate": POLICIES | {"videos": 1}}, "egl"),
        ({"rendering": {"observe": "both", "mode": "none"}}, "none"),
    ],
)
def test_a_benchmark_asks_for_opengl_only_if_it_draws(fields, mode):
    assert spec_of("metaworld/mt10", **fields).rendering.mode == mode


def test_the_api_server_fills_in_no_field_that_a_preset_sets():
    schema = crd.definition()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    rendering = schema["properties"]["spec"]["properties"]["rendering"]["properties"]
    assert [key for key in ("mode", "observe", "quality") if "default" in rendering[key]] == ["quality"]


def test_a_limit_for_the_env_replaces_those_of_the_presets_tasks():
    only = {"only": ["spatial-0", "long-9"]}
    assert limits(spec_of("libero", only)) == {"spatial-0": 220, "long-9": 520}
    assert limits(spec_of("libero", only | {"maxEpisodeSteps": 9})) == {"spatial-0": 9, "long-9": 9}


def test_a_listed_task_keeps_the_presets_other_fields():
    [task] = spec_of("libero", {"tasks": [{"name": "goal-3", "maxEpisodeSteps": 9}]}).env.tasks
    [usual] = spec_of("libero", {"only": ["goal-3"]}).env.tasks
    assert task == usual.model_copy(update={"max_episode_steps": 9})


def test_only_takes_a_group():
    assert spec_of("libero", {"only": ["libero_10"]}).env.tasks == spec_of("libero/long").env.tasks


def test_only_keeps_the_benchmarks_order():
    spec = spec_of("libero", {"only": ["goal-*", "spatial-1", "goal-0"]})
    assert [task.name for task in spec.env.tasks] == ["spatial-1", *(f"goal-{n}" for n in range(10))]


@pytest.mark.parametrize(
    ("fields", "seeds"),
    [
        ({"evaluate": POLICIES}, list(range(1000, 1050))),
        ({"evaluate": POLICIES | {"episodes": 2}}, [1000, 1001]),
        ({"evaluate": POLICIES | {"episodes": 2, "firstSeed": 0}}, [0, 1]),
        ({"evaluate": POLICIES | {"seeds": [7]}}, [7]),
        ({"evaluate": POLICIES, "seed": 1}, None),
    ],
)
def test_the_protocols_seeds_give_way_to_the_users(fields, seeds):
    assert spec_of("pusht", **fields).evaluate.env_seeds == seeds


@pytest.mark.parametrize(
    ("env", "fields", "expected"),
    [
        ({"only": ["spatail-0"]}, {}, "spec.env.only: spatail-0 matches no task; did you mean spatial-0?"),
        ({"benchmark": "libero", "only": ["long"]}, {}, "long matches no task; did you mean libero_10?"),
        ({"only": ["goal-*"]}, {}, "goal-* matches no task; there are libero_spatial, spatial-0"),
        ({"kwargs": {"number": 3}}, {}, "choose tasks with env.only, such as [spatial-0]"),
        ({"benchmark": "libero/10"}, {}, "libero/long, libero/90"),
        ({"tasks": [{"name": "spatial0"}]}, {}, "has no task spatial0; did you mean spatial-0?"),
        ({}, {"evaluate": POLICIES | {"episodes": 51}}, "51 episodes of a task, and libero/spatial has 50"),
        ({}, {"collect": {"episodes": 501}}, "51 episodes of a task, and libero/spatial has 50"),
        ({"tasks": "all"}, {}, "spec.env.tasks"),
        ({"resetOptions": [1]}, {}, "spec.env.resetOptions"),
        ({}, {"rendering": "egl"}, "spec.rendering"),
    ],
)
def test_a_mistake_is_named(env, fields, expected):
    with pytest.raises(ManifestError) as raised:
        spec_of("libero/spatial", env, **fields)
    assert expected in str(raised.value)


def test_random_starts_have_no_limit():
    spec = spec_of("libero/spatial", {"resetOptions": {"start": "random"}}, collect={"episodes": 5000})
    assert spec.env.stored_starts is None


def test_a_collect_of_successes_tries_no_start_twice():
    spec = spec_of("libero/spatial", collect={"episodes": 100, "keep": "successes", "videos": 600})
    assert spec.collect.attempts_allowed(10, spec.env.stored_starts) == 500
