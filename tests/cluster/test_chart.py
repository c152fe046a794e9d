"""The chart's options, an upgrade of its CRD, and its removal."""

import json
import shutil

import pytest
import yaml

from tests.cluster.harness.cluster import CHART
from tests.cluster.namespace import Namespace
from tests.support.jobs import job_body
from tests.support.waiting import wait_for

GATED = {"podTemplate": {"spec": {"schedulingGates": [{"name": "example.com/never"}]}}}


def rendered(cluster, values, **options):
    return cluster.run(
        "helm", "template", "gymfleet", CHART, "--values=-", input=json.dumps(values), **options
    )


def parsed(log):
    assert [line for line in log.splitlines() if not line.startswith("{") or '"py.warnings"' in line] == []
    return [json.loads(line) for line in log.splitlines()]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"watchNamespace": ["a"]}, "watchNamespace"),
        ({"watchNamespaces": ["team-*"]}, "watchNamespaces"),
        ({"jobDefaults": {"worker": {"resource": {}}}}, "resource"),
        ({"networkPolicy": {"clients": [{"matchLabels": {}}]}}, "matchLabels"),
    ],
)
def test_helm_refuses_a_mistake_in_the_values(cluster, values, words):
    said = rendered(cluster, values, check=False).stderr
    assert "schema" in said
    assert words in said


def test_on_openshift_user_ids_are_left_to_the_cluster(cluster):
    def says_so(*options):
        return "--assigned-user-ids" in cluster.run("helm", "template", CHART, *options).stdout

    assert (says_so(), says_so("--api-versions=security.openshift.io/v1")) == (False, True)
    assert says_so("--set=assignedUserIds=true")


def test_an_upgrade_brings_new_fields_and_keeps_stored_jobs(namespace, tmp_path):
    def accepts_update():
        patch = ("patch", "rj/job", "--type=merge", '--patch={"spec": {"update": {"maxSurge": 2}}}')
        return '"maxSurge": 2' in namespace.kubectl(*patch, "--output=json", "--dry-run=server")

    older = shutil.copytree(CHART, tmp_path / "older") / "files/rolloutjobs.yaml"
    crd = yaml.safe_load(older.read_text())
    del crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["update"]
    older.write_text(yaml.safe_dump(crd))
    namespace.cluster.upgrade_chart(chart=tmp_path / "older")
    try:
        namespace.apply(job_body(seed=7, ray={"head": GATED}, **GATED))
        wait_for(lambda: not accepts_update(), "the older CRD")
        workers = wait_for(lambda: namespace.pods("worker").keys(), "a worker")
    finally:
        namespace.cluster.upgrade_chart()
    wait_for(accepts_update, "the new CRD")
    namespace.patch("job", replicas=2)
    assert namespace.wait_for_status("job", lambda status: status["replicas"] == 2)["updatedReplicas"] == 2
    assert workers < namespace.pods("worker").keys()
    assert namespace.get("rj/job")["spec"]["seed"] == 7


def test_policies_budgets_json_logs_and_an_uninstall_that_leaves_nothing_stuck(namespace):
    def least_available():
        return [budget["spec"]["minAvailable"] for budget in namespace.get("pdb")["items"]]

    def worker_said():
        return "simulator 0 is ready" in (log := namespace.log_of(worker)) and log

    cluster, system = namespace.cluster, Namespace(namespace.cluster, "gymfleet-system")
    cluster.assert_operator_logged_no_traceback()  # its pod is about to go
    try:
        cluster.upgrade_chart("--set=networkPolicy.enabled=true,logFormat=json,crds.keep=true")
        wait_for(lambda: len(system.get("pods")["items"]) == 1, "the earlier operator to go")
        env = {"factory": "gymnasium:make", "kwargs": {"id": "CartPole-v0"}}  # it prints a warning
        namespace.apply(job_body("talks", env=env, ray={"head": GATED}))
        [worker] = wait_for(lambda: namespace.pods("worker"), "a worker")
        namespace.apply(job_body(replicas=4, drainSeconds=3600, ray={"head": GATED}, **GATED))
        wait_for(lambda: least_available() == [3], "a budget")
        namespace.patch("job", drainSeconds=1)
        wait_for(lambda: not least_available(), "the budget to be lifted, since no worker comes")
        namespace.patch("job", drainSeconds=3600, replicas=8)
        wait_for(lambda: least_available() == [6], "a budget for more workers")

        [operator] = system.get("pods")["items"]
        nodes, monitors = namespace.get("netpol/job-gymfleet")["spec"]["ingress"]
        assert [peer["podSelector"]["matchLabels"] for peer in nodes["from"]] == [
            {"gymfleet.dev/job": "job"},
            {"gymfleet.dev/client": "true"},
        ]
        assert (
            monitors["from"][0]["podSelector"]["matchLabels"].items()
            <= operator["metadata"]["labels"].items()
        )
        lines = parsed(system.log_of(operator["metadata"]["name"]))
        assert ("job", "Created") in {(line.get("job"), line.get("reason")) for line in lines}
        lines = parsed(wait_for(worker_said, "the worker's log", period=0.5))
        assert {(line["job"], line["pod"]) for line in lines} == {("talks", worker)}
        assert "simulator 0" in {line.get("source") for line in lines}

        cluster.uninstall_chart()
        wait_for(lambda: not least_available(), "the budget to go with the release")
        assert len(namespace.pods("worker")) == 9
        namespace.kubectl("delete", "rj", "--all")
        wait_for(lambda: not namespace.owned(), lambda: f"the end of {namespace.owned()}", period=0.5)
    finally:
        cluster.uninstall_chart()
        cluster.install_chart()
