"""Whole passes against a stand-in for the API server: what is written, and in which order."""

import asyncio
import copy
import itertools
from datetime import UTC, datetime

import pytest

from gymfleet.spec.reports import FaultTally, WorkerReport
from gymfleet.spec.status import FaultBrief, Pinned, timestamp
from gymfleet_operator.api import ApiError
from gymfleet_operator.controller.budgets import Budgets
from gymfleet_operator.controller.polling import Poller
from gymfleet_operator.controller.reconcile import Reconciler
from gymfleet_operator.controller.settings import Settings
from gymfleet_operator.manifests.access import Peers
from gymfleet_operator.objects import Pod
from tests.support.jobs import job_body
from tests.unit.operator.observations import RUNNING

KEY = ("team", "job")
PEERS = Peers(monitors=[{"podSelector": {}}])
BUDGET = "PodDisruptionBudget"
FAULT = FaultBrief(id="20300101-000000-0123456789", time="now", kind="crash", message="")


class FakeApi:
    """Holds objects by kind and name. Its pods run at once, and each worker reports `faults`."""

    def __init__(self, **spec):
        metadata = {
            "name": "job",
            "namespace": "team",
            "uid": "0123",
            "generation": 1,
            "resourceVersion": "7",
        }
        self.job = job_body(replicas=2, **spec) | {"metadata": metadata}
        self.objects = {("RolloutJob", "job"): self.job}
        self.refused, self.faults, self.writes = {}, [], []
        self.numbers = itertools.count()

    async def get(self, kind, namespace, name):
        return copy.deepcopy(self.objects.get((kind, name)))

    async def find(self, kind, namespace, **selectors):
        return [copy.deepcopy(body) for body in self.objects.values() if body["kind"] == kind]

    async def create(self, body, **options):
        if body["kind"] in self.refused:
            raise ApiError(self.refused[body["kind"]], "refused")
        body = copy.deepcopy(body)
        metadata = body["metadata"]
        name = metadata.setdefault("name", f"{metadata.get('generateName')}{next(self.numbers)}")
        metadata |= {"uid": name, "creationTimestamp": timestamp(datetime.now(UTC))}
        if body["kind"] == "Pod":
            containers = [{"name": Pod(body).role, "state": RUNNING}]
            body["status"] = {"podIP": "127.0.0.1", "containerStatuses": containers}
        self.objects[body["kind"], name] = body
        self.writes.append(f"+{body['kind']}")
        return body

    async def replace(self, body):
        self.objects[body["kind"], body["metadata"]["name"]] = body
        self.writes.append(f"~{body['kind']}")

    async def delete(self, kind, metadata, at_once=False):
        del self.objects[kind, metadata["name"]]
        self.writes.append(f"-{kind}")

    async def write_status(self, job, status):
        self.job["status"] = status
        self.writes.append("status")
        return True

    async def ask_pod(self, pod, route="status"):
        if Pod(pod).role != "worker":
            return None
        tally = FaultTally(counts={"crash": len(self.faults)}, latest=self.faults)
        return (
            WorkerReport(ready=False, faults=tally).model_dump_json() if route == "status" else route
        ).encode()


def one_pass(api, peers=None):
    """Returns the writes, without Events."""
    settings = Settings(Pinned(image="worker:1"), peers=peers)
    reconciler = Reconciler(api, settings, Poller(api, print), Budgets(api, settings))
    api.writes = []
    asyncio.run(reconciler.reconcile(KEY))
    return [write for write in api.writes if write != "+Event"]


def test_the_policy_is_written_first_and_the_budget_last_and_neither_twice():
    api = FakeApi()
    parts = ["+Service", "+Secret", "+Pod", "+Pod", "+Pod"]
    assert one_pass(api, PEERS) == ["+NetworkPolicy", *parts, "status", f"+{BUDGET}"]
    assert one_pass(api, PEERS) == ["status"]
    assert one_pass(api, PEERS) == []
    api.job["spec"]["replicas"] = 3
    others = Peers(monitors=[{"namespaceSelector": {}}])
    assert one_pass(api, others) == ["~NetworkPolicy", "+Pod", "status", f"~{BUDGET}"]


def test_a_job_whose_policy_is_refused_or_belongs_to_another_gets_no_pod():
    refused, taken = FakeApi(), FakeApi()
    refused.refused["NetworkPolicy"] = 422
    taken.objects["NetworkPolicy", "job-gymfleet"] = {"kind": "NetworkPolicy", "metadata": {}}
    for api, reason in ((refused, "Refused"), (taken, "NameTaken")):
        assert one_pass(api, PEERS) == ["status"]
        assert api.job["status"]["conditions"][0]["reason"] == reason


def test_a_forbidden_budget_holds_nothing_up_and_an_outage_fails_the_pass():
    api = FakeApi()
    api.refused[BUDGET] = 403
    assert one_pass(api)[-1] == "status"
    api.refused[BUDGET] = 500
    with pytest.raises(ApiError):
        one_pass(api)


def test_a_job_that_is_invalid_or_gone_loses_its_budget():
    invalid, gone = FakeApi(), FakeApi()
    one_pass(invalid)
    one_pass(gone)
    invalid.job["spec"]["replicas"] = -1
    del gone.objects["RolloutJob", "job"]
    assert (one_pass(invalid), one_pass(gone)) == ([f"-{BUDGET}", "status"], [f"-{BUDGET}"])


def test_fault_reports_are_added_to_the_config_map_before_their_pods_go():
    api = FakeApi()
    one_pass(api)
    api.faults = [FAULT]
    assert one_pass(api) == ["+ConfigMap", "status"]
    api.faults.append(FAULT.model_copy(update={"id": "20300101-000001-0123456789"}))
    api.job["spec"]["suspend"] = True
    assert one_pass(api) == ["~ConfigMap", "-Pod", "-Pod", "-Pod", "status", f"-{BUDGET}"]
    stored = api.objects["ConfigMap", "job-faults"]["data"]
    assert stored == {f"{fault.id}.json": f"faults/{fault.id}" for fault in api.faults}


def test_a_job_goes_on_without_its_fault_reports():
    api = FakeApi()
    one_pass(api)
    api.faults, api.refused["ConfigMap"] = [FAULT], 500
    assert one_pass(api) == ["status"]


def test_an_expired_job_is_deleted_with_no_status_and_no_event():
    api = FakeApi(ttlSecondsAfterFinished=0)
    api.job["status"] = {"phase": "Failed", "completionTime": timestamp(datetime.now(UTC))}
    one_pass(api, PEERS)
    assert api.writes == ["-RolloutJob"]
