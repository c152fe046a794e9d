"""`gymfleet doctor`: whether a cluster is ready for jobs, and what to do if it is not. It changes nothing."""

import platform
import re
import shutil
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from kubernetes import client

import gymfleet
from gymfleet.cli.diagnose.findings import Finding
from gymfleet.client.kube import api as kube
from gymfleet.errors import FleetError
from gymfleet.spec import names
from gymfleet.spec.pods import amount
from gymfleet.spec.source import Upload

_INSTALL = "install it with `helm install gymfleet charts/gymfleet`, as docs/kubernetes.md shows"
_UPGRADE = "run `helm upgrade gymfleet charts/gymfleet --reuse-values` from this version's repository"
_OPERATOR_LABEL = "app.kubernetes.io/name=gymfleet-operator"
_OLDEST_KUBERNETES = (1, 29)
# What each command needs, as `verb resource`.
_RIGHTS = {
    "submit": (
        *(f"{verb} {names.PLURAL}" for verb in ("create", "get", "list", "patch")),
        *(f"{verb} secrets" for verb in ("create", "update", "deletecollection")),
        "list pods",
        "get pods/log",
    ),
    "fetch": ("create pods", "get pods", "delete pods", "create pods/exec", "get configmaps"),
    "connect": ("get secrets", "get services", "create pods/portforward"),
    "status": ("get pods/proxy",),
}
# What a collect with one worker takes, with its head and its driver.
_SMALLEST_JOB = {
    "pods": "3",
    "requests.cpu": "450m",
    "requests.memory": "1664Mi",
    "limits.memory": "6Gi",
    "services": "1",
    "secrets": "2",
    "persistentvolumeclaims": "1",
    "requests.storage": "10Gi",
}


def examine(namespace: str | None) -> Iterator[Finding]:
    """Yields a finding for each check. One that the user has no right to make is a warning."""
    yield _kubectl()
    try:
        api, namespace = kube.api_client(), namespace or kube.default_namespace()
        yield _kubernetes(api)
    except FleetError as error:
        yield Finding("cluster", "fail", f"{error.message}; see that `kubectl version` works")
        return
    checks = {
        "namespace": _namespace,
        "crd": _crd,
        "operator": _operator,
        "versions": _versions,
        "rights": _rights,
        "storage": _storage,
        "quota": _quota,
        "gpus": _gpus,
    }
    for name, check in checks.items():
        try:
            yield check(api, namespace)
        except FleetError as error:
            yield Finding(name, "warn", f"not checked: {error.message}; ask the cluster's administrator")


def _kubectl() -> Finding:
    if path := shutil.which("kubectl"):
        return Finding("kubectl", "pass", path)
    return Finding("kubectl", "fail", "it is not on the PATH; install it, for submit, fetch and connect")


def _kubernetes(api: Any) -> Finding:
    with kube.explained(f"reach {api.configuration.host}"):
        version = client.VersionApi(api).get_code().git_version
    where = f"Kubernetes {version} at {api.configuration.host}"
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_KUBERNETES:
        return Finding("cluster", "fail", f"{where}; upgrade it to 1.29 or later")
    return Finding("cluster", "pass", where)


def _namespace(api: Any, namespace: str) -> Finding:
    try:
        with kube.explained(f"read the namespace {namespace}"):
            # Any user of a namespace may read this, and not all may read the namespace.
            client.CoreV1Api(api).read_namespaced_service_account("default", namespace)
    except kube.NotFound:
        return Finding("namespace", "fail", kube.no_such_namespace(namespace))
    return Finding("namespace", "pass", namespace)


def _crd(api: Any, namespace: str) -> Finding:
    """Checks the CRD by a dry run, which shows its fields and needs no right outside the namespace."""
    jobs = client.CustomObjectsApi(api)
    try:
        with kube.explained("ask for RolloutJobs"):
            jobs.get_api_resources(names.GROUP, names.VERSION)
    except kube.NotFound:
        return Finding("crd", "fail", f"the cluster does not know RolloutJobs; {_INSTALL}")
    upload = Upload.model_validate({"digest": "0" * 64, "archiveBytes": 1, "folderBytes": 1}).plain()
    spec = {"env": {"id": "CartPole-v1"}, "source": {"upload": upload}}
    metadata = {"generateName": "doctor-"}
    body = {"apiVersion": names.API_VERSION, "kind": names.KIND, "metadata": metadata, "spec": spec}
    with kube.explained("try a job"):
        try:
            place = names.GROUP, names.VERSION, namespace, names.PLURAL
            jobs.create_namespaced_custom_object(*place, body, dry_run="All", field_validation="Strict")
        except client.ApiException as error:
            if error.status == 404:
                return Finding("crd", "warn", "it is installed; checking its version needs the namespace")
            if "unknown field" not in str(error.body):
                raise
            return Finding("crd", "fail", f"it is older than this gymfleet; {_UPGRADE}")
    return Finding("crd", "pass", "the cluster takes this version's RolloutJobs")


def _operator(api: Any, namespace: str) -> Finding:
    if not (deployments := _operators(api)):
        return Finding("operator", "fail", f"there is none; {_INSTALL}")
    if not (found := next((it for it in deployments if _watches(it, namespace)), None)):
        watched = ", ".join(_flags(deployments[0], "namespace"))
        fix = f"add it to the chart's watchNamespaces, or use one of {watched}"
        return Finding("operator", "fail", f"it does not watch {namespace}; {fix}")
    name, place = found.metadata.name, found.metadata.namespace
    if not found.status.ready_replicas:
        fix = f"see why with `kubectl describe pods -n {place} -l {_OPERATOR_LABEL}`"
        return Finding("operator", "fail", f"{place}/{name} has no ready pod; {fix}")
    return Finding("operator", "pass", f"{place}/{name} is ready, and watches {namespace}")


def _versions(api: Any, namespace: str) -> Finding:
    if not (found := next((it for it in _operators(api) if _watches(it, namespace)), None)):
        return Finding("versions", "warn", "not checked, since no operator watches this namespace")
    theirs, ours = found.metadata.labels.get("app.kubernetes.io/version"), gymfleet.__version__
    if theirs != ours:
        fix = f"install that one here, or {_UPGRADE}"
        return Finding("versions", "warn", f"the chart is {theirs}, and this gymfleet {ours}; {fix}")
    same = f"gymfleet {ours} here and in the chart, whose jobs get {', '.join(_flags(found, 'worker-image'))}"
    if not platform.python_version().startswith("3.11."):
        fix = "connect needs the image's, by default 3.11; use that here, or build an image with another BASE"
        return Finding("versions", "warn", f"{same}. This is Python {platform.python_version()}, and {fix}")
    return Finding("versions", "pass", same)


def _rights(api: Any, namespace: str) -> Finding:
    def is_allowed(right: str) -> bool:
        asked = dict(zip(("verb", "resource", "subresource"), re.split("[ /]", right), strict=False))
        asked |= {"namespace": namespace, "group": names.GROUP if asked["resource"] == names.PLURAL else ""}
        with kube.explained("ask for your rights"):
            review = {"spec": {"resourceAttributes": asked}}
            answer = client.AuthorizationV1Api(api).create_self_subject_access_review(review)
        return bool(answer.status.allowed)

    missing = {command: [it for it in rights if not is_allowed(it)] for command, rights in _RIGHTS.items()}
    lacks = [f"{command} needs {', '.join(rights)}" for command, rights in missing.items() if rights]
    if not lacks:
        return Finding("rights", "pass", f"you may use {', '.join(_RIGHTS)}")
    fix = f"ask for `kubectl create rolebinding NAME -n {namespace} --clusterrole=edit --user=YOU`"
    return Finding("rights", "fail" if missing["submit"] else "warn", f"{'; '.join(lacks)}; {fix}")


def _storage(api: Any, namespace: str) -> Finding:
    if name := kube.default_storage_class(api):
        return Finding("storage", "pass", f"jobs get claims of the default StorageClass, {name}")
    return Finding(
        "storage",
        "warn",
        "there is no default StorageClass, so a job that ends waits unless it has spec.output or "
        "spec.summaryOnly, and submit sends only small folders; annotate a class with "
        "storageclass.kubernetes.io/is-default-class=true",
    )


def _quota(api: Any, namespace: str) -> Finding:
    core = client.CoreV1Api(api)
    with kube.explained("list quotas"):
        quotas = core.list_namespaced_resource_quota(namespace).items
        ranges = core.list_namespaced_limit_range(namespace).items
    has_default = any("cpu" in (limit.default or {}) for each in ranges for limit in each.spec.limits)
    shortages, demands = [], []
    for quota in quotas:
        for name, hard in (quota.spec.hard or {}).items():
            used = (quota.status.used or {}).get(name, "0")
            needed = _SMALLEST_JOB.get(name.removeprefix("count/")) or _SMALLEST_JOB.get(f"requests.{name}")
            if needed and amount(hard) - amount(used) < amount(needed):
                has = f"{quota.metadata.name} has {used} of {hard} {name} in use"
                shortages.append(f"{has}, and the smallest job needs {needed}; raise it")
            if name == "limits.cpu" and not has_default:
                fix = "set one in a LimitRange, the chart's jobDefaults or each job"
                demands.append(f"{quota.metadata.name} demands a CPU limit; {fix}")
    if shortages or demands:
        return Finding("quota", "fail" if shortages else "warn", "; ".join(shortages + demands))
    return Finding("quota", "pass", "a small job fits" if quotas else "the namespace has none")


def _gpus(api: Any, namespace: str) -> Finding:
    with kube.explained("list nodes"):
        nodes = client.CoreV1Api(api).list_node().items
    counts = [amount((node.status.allocatable or {}).get(names.GPU_RESOURCE, "0")) for node in nodes]
    if total := sum(counts, Decimal()):
        return Finding("gpus", "pass", f"{total} on {sum(map(bool, counts))} of {len(nodes)} nodes")
    fix = "if a job needs one, add a GPU node with NVIDIA's device plugin"
    return Finding("gpus", "warn", f"no node offers {names.GPU_RESOURCE} now; {fix}")


def _operators(api: Any) -> list[Any]:
    with kube.explained("list Deployments in all namespaces"):
        found = client.AppsV1Api(api).list_deployment_for_all_namespaces(label_selector=_OPERATOR_LABEL)
    return list(found.items)


def _watches(operator: Any, namespace: str) -> bool:
    return namespace in (_flags(operator, "namespace") or [namespace])


def _flags(operator: Any, name: str) -> list[str]:
    arguments = operator.spec.template.spec.containers[0].args or ()
    return [it.partition("=")[2] for it in arguments if it.startswith(f"--{name}=")]
