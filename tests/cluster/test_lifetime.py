"""Jobs that are suspended, queued, late or expired."""

import pytest

from tests.cluster.namespace import condition
from tests.support.jobs import job_body
from tests.support.waiting import wait_for

QUEUE = "kueue.x-k8s.io/queue-name"
# Told to stop, it needs its fleet once more. The next run ends by telling whether that worked.
TRAINER = """
import os, pathlib, signal, sys, threading, gymfleet
checkpoint, stop = pathlib.Path(os.environ["GYMFLEET_OUTPUT"], "checkpoint"), threading.Event()
if checkpoint.exists():
    sys.exit(checkpoint.read_text() != "[1.0]")
signal.signal(signal.SIGTERM, lambda *_: stop.set())
with gymfleet.connect() as fleet:
    envs = fleet.vector_env(1)
    envs.reset(seed=0)
    print("training", flush=True)
    while not stop.wait(0.1):
        pass
    checkpoint.write_text(str(envs.step([0])[1].tolist()))
"""


@pytest.mark.long
def test_a_suspended_trainer_saves_with_its_fleet_resumes_and_expires(namespace):
    namespace.add_claim("data")
    namespace.apply(job_body(driver={"command": ["python", "-c", TRAINER]}, output={"claimName": "data"}))
    namespace.driver_that_said("training")
    namespace.patch("job", suspend=True)
    namespace.kubectl("wait", "--for=condition=Suspended", "rj/job", "--timeout=60s")
    wait_for(lambda: not namespace.get("pods,jobs")["items"], namespace.evidence, period=0.5)
    assert namespace.wait_for_status("job", lambda status: status["ready"] == "0/0")["phase"] == "Suspended"

    namespace.patch("job", suspend=False, replicas=0, ttlSecondsAfterFinished=3600)
    assert condition(namespace.wait_until_ended("job", "Succeeded"), "Suspended")["status"] == "False"
    namespace.patch("job", ttlSecondsAfterFinished=5)
    namespace.kubectl("wait", "--for=delete", "rj/job", "--timeout=60s")
    wait_for(lambda: namespace.owned() == {"persistentvolumeclaim/data"}, "the job's parts to go", period=0.5)


def test_gated_pods_carry_the_queues_label_and_wait_until_the_deadline(namespace):
    gated = {"podTemplate": {"spec": {"schedulingGates": [{"name": "example.com/quota"}]}}}
    job = job_body(
        replicas=2, ray={"head": gated}, collect={"episodes": 1, **gated}, summaryOnly=True, **gated
    )
    job["metadata"]["labels"] = {QUEUE: "night", "other": "mine"}
    namespace.apply(job)
    assert "scheduling gate example.com/quota" in namespace.wait_for_reason("job", "Queued")
    wait_for(lambda: len(namespace.pods("worker")) == 2, "the workers")
    [driver_job] = namespace.get("jobs")["items"]
    for part in (driver_job, *namespace.pods("worker").values(), *namespace.pods("head").values()):
        labels = part["metadata"]["labels"]
        assert (labels.get(QUEUE), labels.get("other")) == ("night", None)

    namespace.patch("job", activeDeadlineSeconds=5)
    assert condition(namespace.wait_until_ended("job", "Failed"), "Failed")["reason"] == "DeadlineExceeded"
    wait_for(lambda: not namespace.get("pods,jobs")["items"], namespace.evidence, period=0.5)
    deletions = [message for _, reason, message in namespace.events() if reason == "Deleted"]
    assert {message.rpartition(": ")[2] for message in deletions} == {"the job is past its deadline"}
