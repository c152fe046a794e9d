"""The operator as a platform team runs it: two replicas, with rights in one namespace."""

import itertools
import subprocess

import pytest

from tests.cluster.harness.cluster import needs_own_cluster
from tests.cluster.namespace import Namespace
from tests.support.jobs import job_body
from tests.support.waiting import wait_for

# No pod has to run for these tests.
GATED = {"podTemplate": {"spec": {"schedulingGates": [{"name": "example.com/never"}]}}}
OPERATOR = "system:serviceaccount:gymfleet-system:gymfleet-operator"


@pytest.fixture(scope="module")
def system(cluster):
    return Namespace(cluster, "gymfleet-system")


@pytest.fixture(scope="module")
def watched(cluster):
    cluster.assert_operator_logged_no_traceback()  # its pod is about to go
    with Namespace(cluster, "test-watched") as namespace:
        cluster.upgrade_chart("--set=operator.replicas=2", f"--set=watchNamespaces={{{namespace.name}}}")
        try:
            namespace.apply(job_body(ray={"head": GATED}, **GATED))
            yield namespace
        finally:
            cluster.upgrade_chart("--set=operator.replicas=1", "--set-json=watchNamespaces=[]")


def replicas(system):
    pods = system.get("pods")["items"]
    return {pod["metadata"]["name"]: pod for pod in pods if "deletionTimestamp" not in pod["metadata"]}


def container_of(system, pod):
    return replicas(system)[pod]["status"]["containerStatuses"][0]


def leader(system):
    holder = system.get("lease", "gymfleet-operator")["spec"].get("holderIdentity")
    return holder if holder in replicas(system) else None


def scale(namespace, count):
    namespace.patch("job", replicas=count)
    namespace.wait_for_status("job", lambda status: status["replicas"] == count)


def may(namespace, user, *request):
    return namespace.kubectl("auth", "can-i", *request, f"--as={user}", check=False).strip() == "yes"


def test_it_has_rights_in_watched_namespaces_alone_and_reads_no_secret(watched, system):
    scale(watched, 2)
    assert may(watched, OPERATOR, "create", "pods")
    assert not may(watched, OPERATOR, "get", "secrets")
    assert not may(system, OPERATOR, "create", "pods")
    assert not may(system, OPERATOR, "list", "rolloutjobs")


def test_viewers_see_jobs_and_editors_change_them(watched):
    for role in ("view", "edit"):
        watched.kubectl("create", "rolebinding", role, f"--clusterrole={role}", f"--user={role}")
    wait_for(
        lambda: may(watched, "view", "list", "rj") and may(watched, "edit", "create", "rj"), "the rights"
    )
    assert may(watched, "edit", "patch", "rj", "--subresource=scale")
    assert not may(watched, "view", "create", "rj")
    assert not may(watched, "edit", "update", "rj", "--subresource=status")


def test_a_mistake_in_the_charts_defaults_does_not_stick_to_a_job_that_never_started(watched):
    watched.cluster.upgrade_chart("--set=jobDefaults.head.podTemplate.spec.nodeSelecter.pool=a")
    try:
        watched.apply(job_body("late", replicas=0, ray={"head": GATED}))
        assert "the chart's jobDefaults" in watched.wait_for_reason("late", "Refused", "nodeSelecter")
    finally:
        watched.cluster.upgrade_chart("--set=jobDefaults.head.podTemplate=null")
    watched.wait_for_reason("late", "Queued")
    watched.kubectl("delete", "rj/late", "--cascade=foreground")


@needs_own_cluster
@pytest.mark.long
def test_a_leader_that_is_cut_off_gives_way_and_later_leads_again(watched, system):
    first = wait_for(lambda: leader(system), "a leader")
    [second] = replicas(system).keys() - {first}
    scale(watched, 3)
    assert "Created Pod" not in system.log_of(second)
    before = watched.pods("worker").keys()
    # From the API server. The kubelet's probes still get their answers.
    with system.cluster.dropping(
        "input", f"ip saddr {replicas(system)[first]['status']['podIP']} tcp dport 6443"
    ):
        scale(watched, 4)
        assert leader(system) == second
        assert "standing by" in system.log_of(first)
    system.kubectl("annotate", "pod", second, "controller.kubernetes.io/pod-deletion-cost=-1")
    system.cluster.upgrade_chart("--set=operator.replicas=1")
    scale(watched, 5)
    assert (leader(system), container_of(system, first)["restartCount"]) == (
        first,
        0,
    )
    assert before < watched.pods("worker").keys()
    assert not [event for event in watched.events() if event[1] == "Deleted"]


def test_it_rides_out_an_api_server_that_answers_429(watched, system):
    pod = wait_for(lambda: leader(system), "a leader")
    before = container_of(system, pod)["restartCount"], system.scrape(pod, 8081)
    group = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "metadata": {"name": "no-room"}}
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    rule = {
        "subjects": [{"kind": "User", "user": {"name": OPERATOR}}],
        "resourceRules": [
            {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": [watched.name]}
        ],
    }
    schema = {"priorityLevelConfiguration": {"name": "no-room"}, "matchingPrecedence": 50, "rules": [rule]}
    system.apply(
        group | {"kind": "PriorityLevelConfiguration", "spec": {"type": "Limited", "limited": limited}}
    )
    system.apply(group | {"kind": "FlowSchema", "spec": schema})
    system.kubectl("wait", "flowschema/no-room", "--for=condition=Dangling=False")
    # Even a level without seats admits one request at a time, so one whose body never ends takes that place.
    endless = [
        "kubectl",
        "create",
        f"--as={OPERATOR}",
        f"--raw=/api/v1/namespaces/{watched.name}/pods",
        "-f-",
    ]
    holders, deadlines = [], itertools.count(10**6)

    def refused():
        # One that finds the operator in that place is refused, and goes on waiting for its body all the same.
        command = [*system.cluster.prefix, *endless]
        holders.append(subprocess.Popen(command, env=system.cluster.env, stdin=subprocess.PIPE))
        watched.patch("job", activeDeadlineSeconds=next(deadlines))  # for a pass now, and not in a minute
        return "Too many requests" in system.log_of(pod)

    try:
        wait_for(refused, "a refused pass", period=1)
        watched.patch("job", replicas=6)
    finally:
        for holder in holders:
            holder.kill()
            holder.communicate()
        system.kubectl("delete", "flowschema/no-room", "prioritylevelconfiguration/no-room")
    watched.wait_for_status("job", lambda status: status["replicas"] == 6)
    after = system.scrape(pod, 8081)
    assert (container_of(system, pod)["restartCount"], after["gymfleet_leader"]) == (before[0], 1)
    for name in ("gymfleet_reconcile_errors_total", "gymfleet_reconcile_seconds_count"):
        assert after[name] > before[1][name]


def test_a_horizontal_pod_autoscaler_drives_it(watched):
    watched.kubectl("autoscale", "rj/job", "--min=9", "--max=9")
    watched.wait_for_status("job", lambda status: status["replicas"] == 9)
    watched.kubectl("delete", "hpa/job")


@needs_own_cluster
def test_killed_while_it_scales_up_it_makes_no_pod_twice(watched, system):
    killed = wait_for(lambda: leader(system), "a leader")
    pod = replicas(system)[killed]
    watched.patch("job", replicas=300)
    wait_for(lambda: len(watched.kubectl("get", "pods", "--output=name").split()) > 10, "pods", period=0.01)
    system.cluster.kill_container(pod)
    wait_for(lambda: container_of(system, killed)["restartCount"], "its restart", period=0.5)
    scale(watched, 301)
    assert len(watched.pods("worker")) == 301
    assert not [event for event in watched.events() if event[1] == "Deleted"]
