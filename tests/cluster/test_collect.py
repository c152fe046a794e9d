"""Jobs that collect, from `kubectl apply` to the dataset on their volume."""

import json

import numpy as np
import pytest

from gymfleet import episode_seed
from tests.cluster.harness.cluster import image_names
from tests.cluster.namespace import condition
from tests.samples.sample_envs import Walk
from tests.samples.unruly_envs import Unruly
from tests.support.episodes import (
    assert_dataset_replays,
    assert_dataset_walks_home,
    assert_replays,
    open_dataset,
)
from tests.support.jobs import example, job_body, unruly
from tests.support.panda import assert_reach_dataset_replays
from tests.support.paths import EXAMPLES, GYMFLEET, SAMPLES
from tests.support.waiting import wait_for

OUTPUT = {"claimName": "data"}


def test_a_collect_that_loses_its_worker_and_then_its_driver_gives_a_plain_loops_episodes(
    namespace, tmp_path
):
    def await_more_than(count):
        namespace.wait_for_status("job", lambda status: status["collect"]["episodes"] > count)

    # Each worker holds still after 100 steps, which end 17 episodes at most.
    collect = {"episodes": 60, "policy": "sample_policies:home_until_held"}
    spec = {"collect": collect, "output": OUTPUT, "drainSeconds": 0, "backoffLimit": 1}
    namespace.add_claim("data")
    namespace.apply(job_body(env={"factory": "sample_envs:Walk"}, source=namespace.add_samples(), **spec))
    await_more_than(10)
    [worker], [driver] = namespace.pods("worker"), namespace.pods("driver")
    namespace.kubectl("delete", "pod", worker, "--wait=false")
    await_more_than(17)

    on_disk = ("exec", driver, "--", "sh", "-c", "cat /output/job-*/episodes.csv")
    wait_for(lambda: len(namespace.kubectl(*on_disk).splitlines()) > 1, "episodes on the volume", period=0.5)
    namespace.kill(driver, "driver", "gymfleet.collect")
    namespace.kubectl("exec", *namespace.pods("worker"), "--", "touch", "/tmp/go")
    assert namespace.wait_until_ended("job", "Succeeded")["collect"]["failedEpisodes"] == 0
    folder = namespace.fetch("job", tmp_path)
    assert len(open_dataset(folder).storage.metadata["gymfleet"]["resumed"]) == 1
    assert_dataset_walks_home(folder, 60)

    namespace.kubectl("delete", "rj/job", "--cascade=foreground")
    assert "deletionTimestamp" not in namespace.get("persistentvolumeclaim/data")["metadata"]


@pytest.mark.usefixtures("default_storage_class")
@pytest.mark.long
def test_the_example_keeps_its_dataset_in_a_claim_that_goes_with_it(namespace, tmp_path):
    manifest = EXAMPLES / "panda-reach.yaml"
    namespace.kubectl("apply", f"--filename={manifest}")
    namespace.kubectl("wait", "--for=condition=Complete", "rj/reach", "--timeout=400s")
    wait_for(lambda: not namespace.pods("worker") and not namespace.pods("head"), "the pods to be released")
    status = namespace.wait_for_status("reach", lambda status: status["ready"] == "0/0")

    heading, line = (line.split() for line in namespace.kubectl("get", "rj").splitlines())
    assert heading == ["NAME", "ENV", "RENDERING", "READY", "PHASE", "AGE", "RESULT"]
    assert line[:5] == ["reach", "PandaReach-v3", "none", "0/0", "Succeeded"]
    assert ("Normal", "Collected", "collected 200 episodes") in namespace.events()

    summary = status["collect"]
    # The reward is -1 for each step but one that reaches the goal, and an episode ends there or at 50.
    assert summary["episodes"] == 200
    assert 0 < summary["successRate"] < 0.5
    assert summary["meanReturn"] == pytest.approx(summary["successRate"] - summary["steps"] / 200)
    fetched = namespace.fetch("reach", tmp_path / "fetched")
    assert (len(open_dataset(fetched)), open_dataset(fetched).total_steps) == (200, summary["steps"])
    assert f"persistentvolumeclaim/{status['outputClaim']}" in namespace.owned()
    assert json.loads((fetched / "summary.json").read_text())["steps"] == summary["steps"]

    namespace.kubectl("delete", "rj/reach")
    wait_for(lambda: not namespace.owned(), lambda: f"the end of {namespace.owned()}", period=0.5)


@pytest.mark.long
def test_two_workers_with_displays_are_deleted_and_still_give_a_plain_loops_episodes(namespace, tmp_path):
    job = example("panda-reach.yaml")
    job["spec"] |= {"rendering": {"mode": "xvfb"}, "output": OUTPUT, "source": namespace.add_samples()}
    job["spec"]["drainSeconds"] = 0
    job["spec"]["collect"] = {"episodes": 30, "policy": "sample_policies:random_until_held"}
    namespace.add_claim("data")
    namespace.apply(job)
    namespace.wait_for_status(
        "reach", lambda status: status["ready"] == "2/2" and status["collect"]["episodes"] > 0
    )

    workers = namespace.pods("worker")
    for pod in workers.values():
        [display] = pod["status"]["initContainerStatuses"]
        assert (display["name"], display["started"]) == ("display", True)
    for pod in namespace.get("pods")["items"]:
        for container in pod["spec"]["containers"] + pod["spec"].get("initContainers", []):
            assert container["resources"]["requests"].keys() == {"cpu", "memory"}
            assert "memory" in container["resources"]["limits"]
    namespace.kubectl("delete", "pods", *workers)
    wait_for(lambda: len(namespace.pods("worker")) == 2, "two new workers")
    replacements = list(namespace.pods("worker"))
    namespace.kubectl("wait", "--for=condition=Ready", "pods", *replacements, "--timeout=300s")
    for name in replacements:
        namespace.kubectl("exec", name, "--", "touch", "/tmp/go")

    summary = namespace.wait_until_ended("reach", "Succeeded")["collect"]
    assert summary["faults"].keys() == {"lost"}
    folder = namespace.fetch("reach", tmp_path)
    assert_reach_dataset_replays(folder, 30)
    assert summary["steps"] == open_dataset(folder).total_steps


@pytest.mark.long
def test_own_code_and_templates_for_every_role_and_a_second_job_overwrites_nothing(namespace, tmp_path):
    def template(role):
        extra = {"name": "extra", "image": image_names()["worker"], "args": ["sleep", "3600"]}
        main = {"name": role, "env": [{"name": "ROLE", "value": role}]}
        return {"spec": {"tolerations": [{"key": role, "operator": "Exists"}], "containers": [main, extra]}}

    spec = {
        "env": {"factory": "sample_envs:Walk"},
        "source": namespace.add_samples(),
        "ray": {"head": {"podTemplate": template("head"), "resources": {"requests": {"cpu": 0.15}}}},
        "collect": {"episodes": 30, "policy": "sample_policies:home", "podTemplate": template("driver")},
        "output": OUTPUT | {"path": namespace.name},
    }
    namespace.add_claim("data")
    namespace.apply(job_body("first", **spec))
    [head] = wait_for(lambda: namespace.pods("head"), "the head").values()
    assert head["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "150m"
    assert head["spec"]["tolerations"][0]["key"] == "head"
    assert [container["name"] for container in head["spec"]["containers"]] == ["head", "extra"]
    namespace.wait_until_ended("first", "Succeeded")
    wait_for(
        lambda: not namespace.get("pods")["items"], "the driver's extra container to be stopped", period=0.5
    )

    namespace.apply(job_body("second", **spec | {"seed": 1}))
    assert (
        "never overwrites" in condition(namespace.wait_until_ended("second", "Failed"), "Failed")["message"]
    )
    folder = namespace.fetch("first", tmp_path)
    assert_dataset_replays(Walk(), folder, 30)
    episode = open_dataset(folder)[0]
    np.testing.assert_array_equal(episode.actions, np.clip(-episode.observations[:-1], -1, 1))


@pytest.mark.long
def test_a_killed_driver_and_a_deleted_one_resume_and_the_code_comes_from_a_volume(namespace, tmp_path):
    namespace.add_claim("data")
    mount = {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    namespace.start_pod("copier", mount, volumes=[{"name": "data", "persistentVolumeClaim": OUTPUT}])
    namespace.kubectl("cp", SAMPLES, f"copier:/data/{namespace.name}")
    namespace.kubectl("delete", "pod", "copier", "--wait=false")
    # Each driver's policy holds still after 500 steps, which is under 100 episodes.
    job = job_body(
        env=unruly({f"step {episode_seed(0, 2)}": "nan"}),
        source=OUTPUT | {"path": namespace.name},
        collect={"episodes": 300, "policy": "sample_policies:still_until_held"},
        output=OUTPUT,
        backoffLimit=1,
    )
    namespace.apply(job)

    def running_driver(beyond):
        status = namespace.wait_for_status("job", lambda status: status["collect"]["episodes"] > beyond)
        [name] = [
            name for name, pod in namespace.pods("driver").items() if pod["status"]["phase"] == "Running"
        ]
        return name, status["collect"]["episodes"]

    first, _ = running_driver(beyond=60)
    assert "has not finished" in namespace.gymfleet("fetch", "job", tmp_path, check=False).stderr
    [worker] = namespace.pods("worker")
    on_disk = ("exec", first, "--", "sh", "-c", "cat /output/job-*/episodes.csv")
    wait_for(lambda: len(namespace.kubectl(*on_disk).splitlines()) > 60, "episodes on the volume", period=1)
    namespace.kill(first, "driver", "gymfleet.collect")
    second, _ = running_driver(beyond=100)
    assert "resuming after" in namespace.kubectl("logs", second)
    namespace.kubectl("delete", "pod", second)
    namespace.kubectl("exec", worker, "--", "touch", "/tmp/go")

    status = namespace.wait_until_ended("job", "Succeeded")
    assert (status["collect"]["failedEpisodes"], status["faults"]["counts"]) == (1, {"invalid": 3})
    folder = namespace.fetch("job", tmp_path / "all")
    dataset = open_dataset(folder)
    assert len(dataset.storage.metadata["gymfleet"]["resumed"]) == 2
    assert (len(dataset), dataset.total_steps) == (299, status["collect"]["steps"])
    for index, e in zip((it for it in range(300) if it != 2), dataset, strict=True):
        assert_replays(Unruly(), episode_seed(0, index), e.observations, e.actions, e.rewards, True, False)
    assert len(list(folder.glob("faults/*.json"))) == 3

    namespace.gymfleet("fetch", "job", tmp_path / "light", "--no-dataset")
    assert {path.name for path in (tmp_path / "light").iterdir()} == {
        path.name for path in folder.iterdir()
    } - {"data"}
    assert "never overwrites" in namespace.gymfleet("fetch", "job", folder, check=False).stderr


@pytest.mark.long
@pytest.mark.parametrize(
    ("how", "kind", "error", "replayed"),
    [
        (
            "exception",
            "exception",
            "building the env raised ConnectionError: the licence server has gone",
            "the licence server has gone",
        ),
        (
            "exit_at_once",
            "crash",
            "the simulator exited with status 3 while building the env; "
            "its last output: about to exit_at_once",
            "about to exit_at_once",
        ),
    ],
    ids=["raises", "dies"],
)
def test_an_env_that_can_never_start_fails_the_job_after_one_more_pod(
    namespace, tmp_path, how, kind, error, replayed
):
    work = {"collect": {"episodes": 1}, "summaryOnly": True}
    namespace.apply(job_body(env=unruly({"build": how}), source=namespace.add_samples(), **work))
    failed = condition(namespace.wait_until_ended("job", "Failed"), "Failed")
    assert (failed["reason"], failed["message"]) == ("EnvFailed", error)
    wait_for(lambda: not namespace.get("pods")["items"], "every pod to be released", period=0.5)
    assert sum("Created Pod" in message and "worker" in message for *_, message in namespace.events()) == 2
    assert f"job failed: {failed['message']}" in namespace.gymfleet("fetch", "job", tmp_path).stdout
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["error"], summary["faults"].keys()) == (failed["message"], {kind})
    report = max(tmp_path.glob("faults/*.json"))
    assert json.loads(report.read_text())["output"].startswith(f"about to {how}")
    replay = namespace.cluster.run(GYMFLEET, "replay", report, check=False)
    assert replayed in (replay.stdout if kind == "exception" else replay.stderr)
