"""From a folder on this machine to a cluster, and back."""

import os
import signal
import sys

import pytest
import yaml

from gymfleet_operator.objects import Pod
from tests.cluster.namespace import IDS, USER
from tests.support.episodes import open_dataset
from tests.support.jobs import job_body
from tests.support.paths import GYMFLEET, NOT_LINUX
from tests.support.s3 import BUCKET, KEYS
from tests.support.waiting import wait_for
from tests.support.wheels import NAME, write_wheel

MAY_MOVE = {"annotations": {"karpenter.sh/do-not-disrupt": None}}
AS_ANY_USER = {"podTemplate": {"spec": {"securityContext": IDS}, "metadata": MAY_MOVE}}
ENV = """
import os, pathlib
import gymnasium, tiny

def make():
    assert not {".env", ".git", "notes.log"} & set(os.listdir())
    reward = tiny.ACTION * float(pathlib.Path("assets/scale.txt").read_text()) + os.getuid()
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: reward)
"""
REWARD = """
import sys, gymfleet
with gymfleet.connect("job", namespace=sys.argv[1]) as fleet, fleet.sampler() as sampler:
    print(next(sampler.episodes(1)).rewards[0])
"""
TRAINER = """
import os, pathlib, sys, time
print("training with", os.path.getsize("weights/a.bin"), pathlib.Path("maps/in/b.txt").read_text())
pathlib.Path(os.environ["GYMFLEET_OUTPUT"], "model.txt").write_text("trained")
sys.exit(int(sys.argv[1]))
"""


def write_folder(folder, files=(), **spec):
    given = {
        "pack/__init__.py": "",
        "pack/env.py": ENV,
        "assets/scale.txt": "4",
        "requirements.txt": f"--no-index\n./{NAME}\n",
        ".gitignore": "*.log\n",
        **dict.fromkeys([".env", ".git/config", "notes.log"], "private"),
        **dict(files),
    }
    spec = {"env": {"factory": "pack.env:make", "requirements": ["-r requirements.txt"]}} | spec
    for name, content in (given | {"job.yaml": yaml.safe_dump(job_body(**spec))}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    if not (folder / NAME).exists():
        write_wheel(folder)
    return folder / "job.yaml"


def from_a_mac(namespace, *arguments):
    main = NOT_LINUX + "from gymfleet.cli.main import main; main()"
    return namespace.cluster.run(sys.executable, "-c", main, *arguments, "-n", namespace.name, check=False)


def reward(namespace):
    return float(namespace.cluster.run(sys.executable, "-c", NOT_LINUX + REWARD, namespace.name).stdout)


@pytest.mark.usefixtures("default_storage_class")
def test_a_folder_goes_from_submit_to_results_at_home_under_any_user_id(namespace, tmp_path):
    spec = {"collect": {"episodes": 5} | AS_ANY_USER, "ray": {"head": AS_ANY_USER}, **AS_ANY_USER}
    manifest, home = write_folder(tmp_path / "project", **spec), tmp_path / "home"
    with namespace.cluster.started(GYMFLEET, "submit", manifest, "-n", namespace.name, "--output", home) as (
        command,
        said,
    ):
        wait_for(lambda: "Starting pods" in said() or command.poll() is not None, said)
        command.send_signal(signal.SIGINT)
        assert command.wait(60) == 130, said()
        assert f"To come back: gymfleet follow job -n {namespace.name} --output {home}" in said()
    [worker] = wait_for(lambda: namespace.pods("worker"), "a worker").values()
    assert worker["spec"]["securityContext"].keys() & {"runAsGroup", "fsGroup"} == set()
    assert "karpenter" not in str([pod["metadata"]["annotations"] for pod in namespace.pods("head").values()])
    namespace.kubectl("delete", "pod", worker["metadata"]["name"], "--wait=false")

    result = from_a_mac(namespace, "follow", "job", "--output", home)
    assert (result.returncode, "Episodes     5" in result.stdout) == (0, True), result
    assert {float(value) for episode in open_dataset(home) for value in episode.rewards} == {USER + 1}

    assert "Succeeded" in from_a_mac(namespace, "status", "job").stdout
    assert "is ready, and watches" in from_a_mac(namespace, "doctor").stdout

    again = from_a_mac(namespace, "submit", manifest)
    assert (again.returncode, "has already run with these files" in again.stderr) == (0, True), again
    changed = from_a_mac(
        namespace, "submit", write_folder(manifest.parent, {"assets/scale.txt": "8"}, **spec)
    )
    assert (changed.returncode, "add --replace" in changed.stderr) == (2, True), changed
    namespace.kubectl("delete", "rj", "job")
    wait_for(lambda: not namespace.owned(), lambda: f"the end of {namespace.owned()}", period=0.5)


def test_what_cannot_work_is_refused_before_anything_is_made(namespace, tmp_path):
    if "(default)" in namespace.kubectl("get", "storageclass"):
        pytest.skip("this cluster has a default StorageClass")
    collect, output = {"collect": {"episodes": 1}}, ["--output", tmp_path / "home"]
    for files, spec, options, words in [
        ({}, {"driver": {"command": ["train"]}, "summaryOnly": True}, output, "--output would stay empty"),
        ({}, {}, output, "a standing fleet has no results"),
        (
            {},
            {"largeFiles": [{"path": "weights", "claimName": "models"}]},
            [],
            "make it with `gymfleet upload",
        ),
        ({"noise": os.urandom(9 * 10**6)}, collect, [], "packs to over 8 MB"),
    ]:
        result = namespace.gymfleet(
            "submit", write_folder(tmp_path / "project", files, **spec), *options, check=False
        )
        assert (result.returncode, words in result.stderr) == (2, True), result
    assert (namespace.owned(), namespace.get("rj")["items"]) == (set(), [])
    manifest = write_folder(tmp_path / "other", largeFiles=[{"path": "weights", "claimName": "models"}])
    result = namespace.cluster.run(GYMFLEET, "submit", manifest, "-n", "absent", check=False)
    assert "there is no namespace absent; run `kubectl create namespace absent`" in result.stderr


@pytest.mark.long
@pytest.mark.usefixtures("default_storage_class")
def test_submitting_again_rolls_a_fleet_and_200_mb_outlive_every_pod(namespace, tmp_path):
    def submit(scale, noise):
        files = {"assets/scale.txt": str(scale), "assets/noise": os.urandom(noise)}
        return namespace.gymfleet("submit", write_folder(tmp_path, files), check=False)

    def parts():
        return len(namespace.get("secrets", "--selector=gymfleet.dev/upload")["items"])

    assert 'In Python: gymfleet.connect("job"' in submit(4, 7 * 10**6).stdout
    assert (reward(namespace), parts()) == (1001, 8)
    broken = submit("four", 0)
    assert (broken.returncode, "could not convert string to float" in broken.stderr) == (1, True), broken
    assert submit(8, 199 * 10**6).returncode == 0
    wait_for(lambda: len(namespace.get("pods")["items"]) == 3, "the earlier workers to go")
    assert reward(namespace) == 1002

    [before] = namespace.pods("worker")
    namespace.kubectl("delete", "pods", "--all")
    wait_for(
        lambda: [name for name, pod in namespace.pods("worker").items() if name != before and Pod(pod).ready],
        namespace.evidence,
        300,
        1,
    )
    assert reward(namespace) == 1002
    assert (submit(12, 0).returncode, parts(), namespace.pods("source")) == (0, 1, {})


@pytest.mark.long
@pytest.mark.usefixtures("default_storage_class")
def test_a_trainer_gets_its_large_files_and_its_output_files_and_failure_come_home(
    namespace, server, tmp_path, monkeypatch
):
    namespace.create("Secret", "keys", stringData=KEYS)
    for name, value in KEYS.items():
        monkeypatch.setitem(namespace.cluster.env, name, value)
    bucket = {"url": f"s3://{BUCKET}/maps", "secretName": "keys", "endpoint": server.endpoint}
    large = [{"path": "weights", "claimName": "models"}, {"path": "maps", **bucket}]
    files = {"train.py": TRAINER, "weights/a.bin": "", "maps/in/b.txt": "a map"}
    driver = {"command": ["python", "train.py", "3"]}
    manifest = write_folder(tmp_path / "project", files, largeFiles=large, driver=driver, replicas=0)
    os.truncate(manifest.parent / "weights/a.bin", 300 * 10**6)
    namespace.gymfleet("upload", manifest)
    for path in ("weights", "maps"):
        assert "add --replace" in namespace.gymfleet("upload", manifest, path, check=False).stderr
    (manifest.parent / "weights/b.bin").touch()
    namespace.gymfleet("upload", manifest, "--replace")

    result = namespace.gymfleet("submit", manifest, "--output", tmp_path / "home", check=False)
    assert (result.returncode, result.stdout.count("training with 300000000 a map")) == (1, 1), result
    assert "job failed: the driver exited with status 3" in result.stderr
    assert (tmp_path / "home/model.txt").read_text() == "trained"
    assert [job["metadata"]["name"] for job in namespace.get("rj")["items"]] == ["job"]

    write_folder(
        manifest.parent, files, largeFiles=large, driver={"command": ["python", "train.py", "0"]}, replicas=0
    )
    assert "training with" in namespace.gymfleet("submit", manifest, "--replace").stdout

    manifest.write_text(
        yaml.safe_dump(
            job_body(
                "typo",
                env={"id": "CartPole-v1", "requirements": ["--no-index", "absent"]},
                collect={"episodes": 1},
            )
        )
    )
    (manifest.parent / "weights/a.bin").unlink()
    stuck = namespace.gymfleet("submit", manifest, check=False)
    assert (stuck.returncode, "typo cannot start: spec.env.requirements" in stuck.stderr) == (1, True), stuck
