"""Whole passes over jobs whose results need a claim of their own."""

import pytest

from gymfleet.spec.status import Status
from gymfleet_operator.api import ApiError
from gymfleet_operator.manifests.storage import claim_of
from gymfleet_operator.objects import Pod
from tests.unit.operator.controller.test_reconcile import PEERS, FakeApi, one_pass

CLAIM, NAME = "PersistentVolumeClaim", "job-output-0123"
COLLECT = {"collect": {"episodes": 5}}
WORK = [
    COLLECT,
    {"evaluate": {"episodes": 5, "policies": [{"name": "a"}]}},
    {"driver": {"command": ["train"]}},
]
QUOTA = ApiError(403, "exceeded quota: few, requested: persistentvolumeclaims=1")
UNMAPPED = ApiError(403, "cannot set blockOwnerDeletion in this case because cannot find RESTMapping for ...")


class Cluster(FakeApi):
    """Has a default StorageClass or none, and answers requests for the kinds in `errors` with those."""

    def __init__(self, default_class="standard", errors=(), **spec):
        super().__init__(**spec)
        self.default_class, self.errors, self.events = default_class, dict(errors), []

    async def create(self, body, **options):
        if body["kind"] in self.errors:
            raise self.errors[body["kind"]]
        if body["kind"] == "Event":
            self.events.append((body["type"], body["reason"], body["message"]))
            return body
        if body["kind"] == CLAIM and self.default_class:
            body = body | {"spec": body["spec"] | {"storageClassName": self.default_class}}
        return body if options.get("dryRun") else await super().create(body)

    def holding(self):
        conditions = Status.model_validate(self.job["status"]).conditions
        return {it.type: it for it in conditions if it.status == "True"}

    def drivers_claim(self):
        return claim_of(self.objects["Job", "job-driver"])


@pytest.mark.parametrize("work", WORK)
@pytest.mark.parametrize(
    ("default_class", "errors", "reason", "cure"),
    [
        (None, {}, "NoStorageClass", "is-default-class=true"),
        ("standard", {CLAIM: QUOTA}, "ClaimRefused", "Raise the quota"),
        ("standard", {CLAIM: ApiError(400, "denied by policy " * 99)}, "ClaimRefused", "denied by policy"),
        ("standard", {CLAIM: ApiError(500, "failed calling webhook")}, "ClaimRefused", "calling webhook"),
    ],
)
def test_a_job_waits_without_pods_and_starts_once_it_can_have_its_claim(
    work, default_class, errors, reason, cure
):
    cluster = Cluster(default_class, errors, **work)
    assert {"+Pod", "+Job", f"+{CLAIM}"}.isdisjoint(one_pass(cluster) + one_pass(cluster))
    said = cluster.holding()["Degraded"]
    assert (cluster.job["status"]["phase"], said.reason) == ("Pending", reason)
    assert cure in said.message
    assert said.message.endswith("set spec.summaryOnly to true to keep no files")
    assert cluster.events == [("Warning", reason, said.message)]

    cluster.default_class, cluster.errors = "standard", {}
    assert {"+Pod", "+Job", f"+{CLAIM}"} <= set(one_pass(cluster))
    assert (cluster.drivers_claim(), set(cluster.holding())) == (NAME, {"Progressing"})


@pytest.mark.parametrize("work", WORK)
@pytest.mark.parametrize("default_class", [None, "standard"])
def test_a_job_that_asks_for_the_summary_alone_runs_without_a_claim(work, default_class):
    cluster = Cluster(default_class, summaryOnly=True, **work)
    assert f"+{CLAIM}" not in one_pass(cluster) + one_pass(cluster)
    assert (cluster.drivers_claim(), cluster.holding()["DatasetNotKept"].reason) == (None, "SummaryOnly")


@pytest.mark.parametrize(
    ("kind", "error"),
    [
        (CLAIM, UNMAPPED),
        (CLAIM, ApiError(403, "status unknown for quota: few")),
        (CLAIM, ApiError(500, "etcdserver: leader changed")),
        (CLAIM, ApiError(429, "too many requests")),
        ("NetworkPolicy", UNMAPPED),
        ("Service", UNMAPPED),
    ],
)
def test_an_error_that_passes_is_tried_again_and_is_no_refusal(kind, error):
    cluster = Cluster(errors={kind: error}, **COLLECT)
    assert "+Job" not in one_pass(cluster, PEERS)
    assert {name: it.reason for name, it in cluster.holding().items()} == {"Progressing": "Retrying"}
    assert cluster.events == []
    cluster.errors = {}
    one_pass(cluster, PEERS)
    assert cluster.drivers_claim() == NAME


@pytest.mark.parametrize("change", [{}, {"summaryOnly": True}])
def test_a_new_driver_gets_the_claim_that_the_job_has_whatever_the_cluster_allows_by_then(change):
    cluster = Cluster(**COLLECT)
    one_pass(cluster)
    del cluster.objects["Job", "job-driver"]
    cluster.default_class, cluster.errors = None, {CLAIM: QUOTA}
    cluster.job["spec"] |= change
    one_pass(cluster)
    assert cluster.drivers_claim() == NAME


def test_a_new_driver_waits_until_a_claim_that_is_being_deleted_has_gone():
    cluster = Cluster(**COLLECT)
    one_pass(cluster)
    del cluster.objects["Job", "job-driver"]
    cluster.objects[CLAIM, NAME]["metadata"]["deletionTimestamp"] = "now"
    assert "+Job" not in one_pass(cluster)
    del cluster.objects[CLAIM, NAME]
    assert one_pass(cluster)[:2] == [f"+{CLAIM}", "+Job"]


@pytest.mark.parametrize("work", WORK)
def test_a_job_that_was_started_without_a_claim_keeps_its_pods_until_it_loses_its_driver(work):
    """An earlier operator started jobs like that without being asked to."""
    cluster = Cluster(None, summaryOnly=True, **work)
    one_pass(cluster)
    del cluster.job["spec"]["summaryOnly"]
    assert set(one_pass(cluster)) <= {"status"}
    assert set(cluster.holding()) == {"Progressing", "DatasetNotKept"}

    del cluster.objects["Job", "job-driver"]
    assert one_pass(cluster) == ["-Pod", "-Pod", "-Pod", "status"]
    assert "Pod" not in {kind for kind, _ in cluster.objects}
    assert {name: it.reason for name, it in cluster.holding().items()} == {"Degraded": "NoStorageClass"}

    cluster.job["status"]["phase"], cluster.default_class = "Succeeded", "standard"
    assert not [write for write in one_pass(cluster) if write.startswith("+")]


def test_a_fleet_outlasts_an_error_that_passes_but_not_a_refusal_and_returns_with_the_claim():
    upload = {"digest": "a" * 64, "archiveBytes": 10**8, "folderBytes": 10**8}
    cluster = Cluster(summaryOnly=True, source={"upload": upload}, **COLLECT)
    one_pass(cluster)
    del cluster.job["spec"]["summaryOnly"], cluster.objects["Job", "job-driver"]
    whole = ["head", "source", "worker", "worker"]
    for errors, roles in (({CLAIM: UNMAPPED}, whole), ({CLAIM: QUOTA}, ["source"]), ({}, whole)):
        cluster.errors = errors
        one_pass(cluster)
        assert sorted(Pod(it).role for it in cluster.objects.values() if it["kind"] == "Pod") == roles
    assert cluster.drivers_claim() == NAME
