"""Finds a job's Ray head and token through the Kubernetes API."""

import base64
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import urllib3
from kubernetes import client, config

from gymfleet.errors import FleetError
from gymfleet.host.patience import Patience
from gymfleet.host.processes import Child
from gymfleet.spec import names
from gymfleet.spec.problems import nearest
from gymfleet.spec.status import Status

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_REQUEST_SECONDS = 15


def _has_kubeconfig() -> bool:
    return any(Path(path).expanduser().is_file() for path in _kubeconfig().split(os.pathsep))


def _kubeconfig() -> str:
    return os.environ.get("KUBECONFIG") or "~/.kube/config"


def default_namespace() -> str:
    """The one that kubectl would use."""
    if _has_kubeconfig():
        with _explained("read the kubeconfig"):
            return str(
                config.list_kube_config_contexts(_kubeconfig())[1]["context"].get("namespace", "default")
            )
    return _POD_NAMESPACE.read_text().strip() if _POD_NAMESPACE.exists() else "default"


@contextmanager
def reach_head(
    namespace: str, name: str, token: str | None, timeout: float | None
) -> Iterator[tuple[str, str]]:
    """Yields a ray:// address that works from here, and the token."""
    inside = not _has_kubeconfig()
    with _explained("find a cluster; set KUBECONFIG, or pass address= and token="):
        settings = client.Configuration()
        if inside:
            config.load_incluster_config(settings)
        else:
            config.load_kube_config(_kubeconfig(), client_configuration=settings, persist_config=False)
        settings.retries = 0
    with client.ApiClient(settings) as api:
        ray = _running_status(client.CustomObjectsApi(api), namespace, name, timeout).ray
        assert ray
        if token is None:
            remedy = "delete the head's pod, and the operator makes a new token"
            with _explained(f"read the Secret {ray.token_secret}", remedy):
                secrets = client.CoreV1Api(api)
                secret = secrets.read_namespaced_secret(
                    ray.token_secret, namespace, _request_timeout=_REQUEST_SECONDS
                )
            token = base64.b64decode(secret.data[names.TOKEN_KEY]).decode()
    if inside:
        yield ray.client_address, token
    else:
        with _forwarded(namespace, names.head_service(name)) as port:
            yield f"ray://127.0.0.1:{port}", token


def _running_status(api: Any, namespace: str, name: str, timeout: float | None) -> Status:
    patience = Patience(timeout)
    while True:
        with _explained(f"list RolloutJobs in {namespace}", "is gymfleet installed?"):
            listed = api.list_namespaced_custom_object(
                names.GROUP, names.VERSION, namespace, names.PLURAL, _request_timeout=_REQUEST_SECONDS
            )
        jobs = {job["metadata"]["name"]: job for job in listed["items"]}
        if name not in jobs:
            guess = nearest(name, jobs)
            hint = f"; did you mean {guess}?" if guess else f"; it has {', '.join(list(jobs)[:10]) or 'none'}"
            raise FleetError(f"there is no RolloutJob {name} in the namespace {namespace}{hint}")
        status = Status.model_validate(jobs[name].get("status", {}))
        if status.finished:
            raise FleetError(f"{name} has ended ({status.phase}), and its pods are gone")
        if status.ray and status.ray.ready:
            return status
        ready = status.condition("Ready")
        why = ready.message if ready else "it has no status; is the operator running?"
        patience.check(lambda: f"the Ray head of {name} is not ready: {why}")  # noqa: B023
        time.sleep(1)


@contextmanager
def _forwarded(namespace: str, service: str) -> Iterator[int]:
    if not shutil.which("kubectl"):
        raise FleetError("connecting from outside the cluster needs kubectl on the PATH, or address=")
    command = ["kubectl", "port-forward", "--address=127.0.0.1", f"--namespace={namespace}"]
    command += [f"service/{service}", f":{names.RAY_CLIENT_PORT}"]
    child = Child("kubectl", command, echo=False)
    try:
        patience = Patience(60)
        while not (listening := re.search(r"Forwarding from 127\.0\.0\.1:(\d+)", child.tail)):
            if not child.running:
                child.stop()
                raise FleetError(f"kubectl could not forward a port to {service}", details=child.tail)
            patience.check(lambda: f"kubectl did not forward a port to {service}")
            time.sleep(0.05)
        yield int(listening[1])
    finally:
        child.stop()


@contextmanager
def _explained(doing: str, if_missing: str = "") -> Iterator[None]:
    try:
        yield
    except client.ApiException as error:
        hint = {403: "; you lack that right", 404: f"; {if_missing}"}.get(error.status, "")
        raise FleetError(f"{error.status} {error.reason}: could not {doing}{hint}") from None
    except (config.ConfigException, urllib3.exceptions.HTTPError) as error:
        raise FleetError(f"could not {doing} ({error})") from None
