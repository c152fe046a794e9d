"""Checkpoints, variations and stopping in pods."""

import json
import shutil
import zipfile

import pytest
import yaml

from tests.cluster.namespace import condition
from tests.support.boards import curve
from tests.support.jobs import job_body
from tests.support.paths import GYMFLEET, SAMPLES
from tests.support.s3 import BUCKET, KEYS
from tests.support.scores import plain_successes, policy
from tests.support.waiting import wait_for

EPISODES = 20
AIM = {"factory": "scored_envs:Aim"}
# It saves its next checkpoint when the test lets it. A zip shows by itself that it is whole.
TRAINER = """
import os, pathlib, time, zipfile
output = pathlib.Path(os.environ["GYMFLEET_OUTPUT"])
for turn, weights in enumerate([{100: 0.2, 200: 0.9}, {300: 0.5}]):
    print("training", flush=True)
    while not os.path.exists(f"/tmp/go-{turn}"):
        with open(output / "events.log", "ab") as log:
            log.write(b"a trainer's own log grows beside its checkpoints")
        time.sleep(0.2)
    for step, reach in weights.items():
        with zipfile.ZipFile(output / f"model_{step}.zip", "w") as model:
            model.writestr("reach", str(reach))
"""
LOADER = """
import zipfile
from scored_envs import reaching

def load(checkpoint):
    return reaching(float(zipfile.ZipFile(checkpoint).read("reach")))
"""
REACHES = {100: 0.2, 200: 0.9, 300: 0.5}


def rate(step):
    return sum(plain_successes(REACHES[step], EPISODES)) / EPISODES


def driver_of(namespace, job):
    def find():
        return next((pod for pod in namespace.pods("driver") if pod.startswith(f"{job}-")), None)

    return wait_for(find, namespace.evidence, 120, 0.3)


def start_trainer(namespace):
    """Returns its folder on the claim `runs`, and a function that lets it save."""
    namespace.add_claim("runs")
    folder = namespace.name + namespace.get("sa", "default")["metadata"]["uid"]
    output = {"claimName": "runs", "path": folder}
    namespace.apply(
        job_body("train", replicas=0, driver={"command": ["python", "-c", TRAINER]}, output=output)
    )

    def save(turn):
        trainer = driver_of(namespace, "train")
        wait_for(lambda: "training" in namespace.log_of(trainer), namespace.evidence, 300, 0.5)
        namespace.kubectl("exec", trainer, "--", "touch", f"/tmp/go-{turn}")

    return folder, save


def write_project(folder, **spec):
    folder.mkdir()
    shutil.copy(SAMPLES / "scored_envs.py", folder)
    (folder / "loader.py").write_text(LOADER)
    (folder / "job.yaml").write_text(yaml.safe_dump(job_body(env=AIM, **spec)))
    return folder / "job.yaml"


def await_rest(namespace, scored):
    """Waits until the job has scored that many checkpoints, and has no pod but its head and driver."""

    def is_resting(status):
        evaluation = status.get("evaluate", {})
        assert status["phase"] != "Failed", namespace.evidence()
        return evaluation.get("waiting") and evaluation["policies"][0]["checkpoints"]["scored"] == scored

    def has_no_pods():
        labels = (pod["metadata"]["labels"] for pod in namespace.get("pods")["items"])
        return not {"worker", "policy"} & {it.get("gymfleet.dev/role") for it in labels}

    namespace.wait_for_status("job", is_resting)
    namespace.wait_for_reason("job", "WaitingForCheckpoint")
    wait_for(has_no_pods, namespace.evidence, 120, 0.3)


def created(namespace, role):
    """The pods of that role that the job has ever had."""
    events = [message for _, reason, message in namespace.events() if reason == "Created"]
    return [word for it in events for word in it.replace(",", "").split() if word.startswith(f"job-{role}-")]


def test_a_second_job_scores_a_trainers_checkpoints_with_no_worker_in_between(namespace, tmp_path):
    folder, save = start_trainer(namespace)
    watched = {"name": "ppo", "checkpoints": f"{folder}/model_*.zip", "policy": "loader:load"}
    evaluate = {
        "episodes": EPISODES,
        "policies": [watched],
        "watchSeconds": 3600,
        "log": {"tensorboard": True},
    }
    manifest = write_project(
        tmp_path / "project",
        evaluate=evaluate,
        largeFiles=[{"path": folder, "claimName": "runs"}],
        output={"claimName": "runs", "path": f"{folder}-scores"},
    )
    with namespace.cluster.started(GYMFLEET, "submit", manifest, "-n", namespace.name) as (_, said):
        wait_for(lambda: "Submitted" in said(), said, 120, 0.3)
        await_rest(namespace, 0)
        assert not created(namespace, "worker")
        save(0)
        await_rest(namespace, 2)
        save(1)
        await_rest(namespace, 3)
        standing = f"latest 300 ({rate(300):.1%}), best 200 ({rate(200):.1%})"
        wait_for(lambda: standing in said() and "Waiting for the next checkpoint" in said(), said)
    assert len(created(namespace, "worker")) == 2
    assert f"ppo {standing}" in namespace.kubectl("get", "rj")
    assert standing in namespace.gymfleet("status", "job").stdout

    namespace.kubectl(
        "cp", f"{driver_of(namespace, 'job')}:/output/{folder}-scores/tensorboard", tmp_path / "board"
    )
    logged = curve(tmp_path / "board/ppo", "eval/success_rate")
    assert dict(logged) == pytest.approx({step: rate(step) for step in REACHES})


@pytest.mark.long
def test_a_watch_outlives_its_driver_and_a_shared_policy_has_pods_only_to_play(namespace, tmp_path):
    folder, save = start_trainer(namespace)
    watched = {"name": "ppo", "checkpoints": f"/output/{folder}/model_*.zip", "policy": "loader:load"}
    evaluate = {"episodes": EPISODES, "policies": [watched | {"shared": {}}], "parallelPolicies": 2}
    manifest = write_project(
        tmp_path / "project",
        evaluate=evaluate | {"watchSeconds": 150, "vary": {"actionDelay": [1]}},
        output={"claimName": "runs", "path": f"{folder}-scores"},
        simulatorsPerReplica=2,
    )
    namespace.gymfleet("submit", manifest, "--detach")
    save(0)
    await_rest(namespace, 2)
    assert (len(created(namespace, "worker")), len(created(namespace, "policy"))) == (1, 1)

    namespace.kill(driver_of(namespace, "job"), "driver", "gymfleet.collect")
    namespace.driver_that_said("resuming after")
    await_rest(namespace, 2)
    assert (len(created(namespace, "worker")), len(created(namespace, "policy"))) == (1, 1)

    save(1)
    await_rest(namespace, 3)
    status = namespace.wait_until_ended("job", "Succeeded")
    assert status["evaluate"]["policies"][0]["checkpoints"]["best"]["step"] == 200
    # The last pod plays the best on new episodes, and then its variation.
    assert len(created(namespace, "policy")) == 3
    summary = json.loads((namespace.fetch("job", tmp_path / "out") / "summary.json").read_text())
    assert summary["curves"]["ppo"]["success_rate"] == [rate(step) for step in REACHES]
    assert summary["curves"]["ppo"]["best_on_new_episodes"]["episodes"] == EPISODES
    assert [it["episodes"] for it in summary["variations"]] == [EPISODES]


@pytest.mark.long
def test_checkpoints_in_a_bucket_reach_workers_and_a_shared_policy(namespace, server, tmp_path):
    namespace.add_claim("data")
    namespace.create("Secret", "keys", stringData=KEYS)
    load = {"checkpoints": "models/model_*.zip", "policy": "loader:load"}
    policies = [{"name": "beside", **load}, {"name": "shared", "shared": {}, **load}]
    bucket = {"url": f"s3://{BUCKET}/ppo", "secretName": "keys", "endpoint": server.endpoint}
    manifest = write_project(
        tmp_path / "project",
        evaluate={"episodes": EPISODES, "policies": policies},
        largeFiles=[{"path": "models", **bucket}],
        output={"claimName": "data"},
    )
    (manifest.parent / "models").mkdir()
    for step, reach in REACHES.items():
        with zipfile.ZipFile(manifest.parent / f"models/model_{step}.zip", "w") as model:
            model.writestr("reach", str(reach))
    namespace.cluster.run(
        "env", *(f"{name}={value}" for name, value in KEYS.items()), GYMFLEET, "upload", manifest
    )
    namespace.gymfleet("submit", manifest, "--output", tmp_path / "out")
    curves = json.loads((tmp_path / "out/summary.json").read_text())["curves"]
    assert [it["success_rate"] for it in curves.values()] == [[rate(step) for step in REACHES]] * 2


@pytest.mark.long
def test_a_shared_policy_keeps_its_pod_through_rounds_and_variations(namespace, tmp_path):
    namespace.add_claim("data")
    evaluate = {
        "episodes": 500,
        "stop": "whenSure",
        "vary": {"attributes.scene": [98, 99]},
        "policies": [policy("near", 0.6), policy("far", 0.9, shared={})],
    }
    source, output = namespace.add_samples(), {"claimName": "data"}
    namespace.apply(job_body(env=AIM, source=source, evaluate=evaluate, output=output))
    status = namespace.wait_until_ended("job", "Succeeded")
    assert "far is better than near" in condition(status, "Complete")["message"]
    assert status["evaluate"]["stoppedEarly"]
    assert [it["state"] for it in status["evaluate"]["policies"]] == ["Finished", "Finished"]
    assert len(created(namespace, "policy")) == 1
    assert "topped early" in namespace.gymfleet("status", "job").stdout
    summary = json.loads((namespace.fetch("job", tmp_path / "out") / "summary.json").read_text())
    assert len(summary["variations"]) == 4
