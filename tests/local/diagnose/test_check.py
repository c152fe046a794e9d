"""`gymfleet check` finds each flaw, says what to change, and is content once that is changed."""

import json

import pytest
import yaml

from tests.local.commands import Run
from tests.support.jobs import job_body, source_config_map, unruly, write_job
from tests.support.paths import EXAMPLES

pytestmark = pytest.mark.slow


def careless(flaw, **kwargs):
    return {"factory": "unruly_envs:Careless", "kwargs": {"flaw": flaw, **kwargs}}


def check(manifest):
    """Returns what did not pass, as "status: detail" by name."""
    result = Run(manifest, "--json", command="check", cwd="/").finish()
    report = json.loads(result.stdout)
    found = {c["name"]: f"{c['status']}: {c['detail']}" for c in report["checks"] if c["status"] != "pass"}
    failed = any(text.startswith("fail") for text in found.values())
    assert (report["ok"], result.status) == (not failed, int(failed))
    assert report["complete"] == report["ok"]
    return found


def test_the_example_passes_every_check(leftovers):
    result = Run(EXAMPLES / "panda-reach.yaml", command="check", cwd="/").finish()
    names = ["build", "reset", "step", "speed", "spaces", "files", "seeds", "history", "frame", "memory"]
    assert [line.split()[:2] for line in result.stdout.splitlines()] == [["pass", name] for name in names]
    assert result.status == 0
    assert not leftovers()


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (
            {"env": {"id": "CartPol-v1"}},
            {"build": "fail: spec.env.id: no env is registered as CartPol-v1; did"},
        ),
        (
            {"env": unruly({"reset *": "nan"})},
            {"reset": "fail: after reset(), observation['position'][1] is nan"},
        ),
        ({"env": unruly({"step 2": "segfault"})}, {"step": "fail: the simulator was killed by signal 11"}),
        (
            {"env": unruly({"step *": "out_of_space", "reset *": "leak"})},
            {"spaces": "above its bound 100.0", "memory": "set health.recycle.memory"},
        ),
        (
            {"env": careless("entropy"), "rendering": {"observe": "both", "allowFlatFrames": True}},
            {
                "seeds": "super().reset(seed=seed)",
                "history": "cannot be told",
                "frame": "warn: 8 x 8 x 3; the env's frame did not change",
            },
        ),
        (
            {"env": careless("few goals"), "rendering": {"observe": "both"}},
            {"frame": "fail: after render(), each of 30"},
        ),
        (
            {"env": {"tasks": [{"name": "a", "id": "Taxi-v3"}, {"name": "b", "id": "CartPole-v1"}]}},
            {"tasks": "warn: the observation space of a is Discrete(500), and that of b is Box("},
        ),
        (
            {"env": careless("fixed"), "collect": {"episodes": 1, "policy": "sample_policies:home"}},
            {
                "seeds": "fail: the env ignores its seed",
                "history": "warn",
                "frame": "warn",
                "policy": "must have shape",
            },
        ),
        ({"env": careless("few goals")}, {"frame": "warn"}),
        (
            {"env": {"factory": "drawing_envs:OwnCamera", "kwargs": {"flaw": "trail", "counts": False}}},
            {"skipping": "fail: the observation differs"},
        ),
        (
            {"env": careless("global"), "envsPerSimulator": 2},
            {"neighbours": "set envsPerSimulator to 1", "frame": "warn"},
        ),
    ],
    ids=[
        "manifest",
        "NaN",
        "crash",
        "bounds and leak",
        "unseeded and still",
        "flat",
        "tasks",
        "fixed seed",
        "few goals",
        "skipped frames",
        "global generators",
    ],
)
def test_flaws(tmp_path, spec, expected):
    found = check(write_job(tmp_path, image="mine", **spec))
    assert found.keys() == expected.keys()
    for name, text in expected.items():
        assert text in found[name]


@pytest.mark.long
def test_history_and_local_files_are_cured_by_what_the_check_suggests(tmp_path):
    (tmp_path / "table.txt").write_text("1")
    env = careless("history", table="./table.txt")
    found = check(write_job(tmp_path / "job", env=careless("history", table="../table.txt")))
    assert "set health.recycle.afterEpisodes to 1" in found["history"]
    assert (
        f"{tmp_path}/table.txt would not reach a cluster; put it in the manifest's folder" in found["files"]
    )

    code = source_config_map()
    code["data"]["table.txt"] = "1"
    job = job_body(env=env, source={"configMap": "samples"}, health={"recycle": {"afterEpisodes": 1}})
    (tmp_path / "job/job.yaml").write_text(yaml.safe_dump_all([job, code]))
    assert check(tmp_path / "job/job.yaml").keys() == {"frame"}


@pytest.mark.parametrize(
    ("recycle", "words"), [({}, "choose the scene from the seed"), ({"afterEpisodes": 1}, "leave that out")]
)
def test_an_env_that_counts_through_its_scenes_is_not_told_to_recycle(tmp_path, recycle, words):
    found = check(write_job(tmp_path, env={"factory": "sharing_envs:Playlist"}, health={"recycle": recycle}))
    assert words in found["history"]
    assert "set health.recycle" not in found["history"]
