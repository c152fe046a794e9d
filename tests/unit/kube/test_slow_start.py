"""`follow` and `connect` pass on what a starting job's status says."""

from types import SimpleNamespace

import pytest

from gymfleet.cli.follow import Follower
from gymfleet.client.kube.api import KubeJob
from gymfleet.client.kube.ray_head import _await_head
from gymfleet.errors import FleetTimeout
from gymfleet.process import waiting
from tests.support.jobs import job_body

MESSAGE = "pod job-worker-0: installing spec.requirements: torch"


@pytest.fixture
def job(monkeypatch):
    cause = {"reason": "Starting", "message": MESSAGE, "lastTransitionTime": "2026-01-01T00:00:00Z"}
    cause["observedGeneration"] = 1
    conditions = [
        cause | {"type": "Ready", "status": "False"},
        cause | {"type": "Progressing", "status": "True"},
    ]
    status = {"observedGeneration": 1, "phase": "Pending", "conditions": conditions}
    body = job_body() | {"metadata": {"name": "job", "generation": 1}, "status": status}
    monkeypatch.setattr(KubeJob, "_list", lambda *_, **__: [body])
    return KubeJob(object(), "team", "job")


def test_follow_names_the_obstacle_only_of_a_slow_start(job, monkeypatch, caplog):
    notes = []
    follower = Follower(SimpleNamespace(note=notes.append))
    for second in (0, 1, 6, 9):
        monkeypatch.setattr(waiting.Wait, "waited", second)
        follower.show(job)
    assert notes == ["Starting pods"]
    assert caplog.messages == [f"gymfleet has been waiting for 6 s: {MESSAGE}"]


def test_connect_names_the_obstacle_while_it_waits_for_the_head(job, monkeypatch, caplog):
    monkeypatch.setattr(waiting, "_QUIET_SECONDS", 0)
    with pytest.raises(FleetTimeout):
        _await_head(job, 0.9)
    assert caplog.messages[0].endswith(MESSAGE)
