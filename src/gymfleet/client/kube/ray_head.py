"""Finds a job's Ray head and token through the Kubernetes API."""

import base64
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gymfleet.client.kube import api as kube
from gymfleet.errors import FleetError, JobGone
from gymfleet.process.children import Child
from gymfleet.process.waiting import Wait
from gymfleet.spec import names
from gymfleet.spec.status import RayStatus

_SERVICE = re.compile(r"(?P<name>[\w-]+)(\.(?P<namespace>[\w-]+)\.svc(\.[\w.-]+)?)?:")


@contextmanager
def reach_head(
    namespace: str, name: str, token: str | None, timeout: float | None
) -> Iterator[tuple[str, str]]:
    """Yields a ray:// address that works from here, and the token."""
    with kube.api_client() as api:
        job = kube.KubeJob(api, namespace, name)
        ray = _await_head(job, timeout)
        if token is None:
            token = _read_token(job, ray)
    service = _SERVICE.match(ray.address)
    if service and kube.has_kubeconfig():
        with _forwarded(service["namespace"] or namespace, service["name"]) as port:
            yield f"ray://127.0.0.1:{port}", token
    else:
        yield ray.client_address, token


def _read_token(job: kube.KubeJob, ray: RayStatus) -> str:
    if ray.auth == "kubernetes":
        raise FleetError(
            f"the Ray cluster of {job.name} admits service accounts; pass token= from `kubectl create token`"
        )
    if ray.auth:
        return ""
    own_head = ray.token_secret == names.token_secret(job.name)
    remedy = "delete the head's pod, and the operator makes a new token" if own_head else ""
    with kube.explained(f"read the Secret {ray.token_secret}", remedy):
        secret = job.core.read_namespaced_secret(ray.token_secret, job.namespace)
    return base64.b64decode(secret.data[names.TOKEN_KEY]).decode()


def head_of(namespace: str, name: str) -> str:
    """The job's Ray head as `SERVICE.NAMESPACE:PORT`, so that jobs on one Ray cluster have the same."""
    own = os.environ.get(names.FLEET_VARIABLE)
    otherwise = f", or connect() to {own}, which this process is part of" if own else ""
    with kube.api_client(otherwise=f", or pass address= and token={otherwise}") as api:
        job = kube.KubeJob(api, namespace, name)
        address = job.status.ray.address if job.status.ray else job.job.ray_address
    if service := _SERVICE.match(address):
        return f"{service['name']}.{service['namespace'] or namespace}:{address[service.end() :]}"
    return address


def obstacle_of(namespace: str, name: str) -> str:
    """Why the job is not ready, if its status says so and can be read. Raises if the job has ended."""
    try:
        with kube.api_client() as api:
            job = kube.KubeJob(api, namespace, name)
    except FleetError:
        return ""
    _require_unfinished(job)
    ready = job.status.condition("Ready")
    return ready.message if ready and ready.status == "False" else ""


def _require_unfinished(job: kube.KubeJob) -> None:
    if job.status.finished:
        failed = job.status.condition("Failed")
        cause = f": {failed.message}" if failed else ""
        raise JobGone(f"{job.name} has ended ({job.status.phase}), and its pods are gone{cause}")


def _await_head(job: kube.KubeJob, timeout: float | None) -> RayStatus:
    wait = Wait(timeout, logged=True)
    while True:
        _require_unfinished(job)
        if job.status.ray and job.status.ray.ready:
            return job.status.ray
        ready = job.status.condition("Ready")
        why = ready.message if ready else "it has no status; is the operator running?"
        wait.check(lambda: f"the Ray head of {job.name} is not ready: {why}")  # noqa: B023
        time.sleep(1)
        job.refresh()


@contextmanager
def _forwarded(namespace: str, service: str) -> Iterator[int]:
    kube.require_kubectl("connecting from outside the cluster without address=")
    command = ["kubectl", "port-forward", "--address=127.0.0.1", f"--namespace={namespace}"]
    command += [f"service/{service}", f":{names.RAY_CLIENT_PORT}"]
    child = Child("kubectl", command, echo=False)
    try:
        wait = Wait(60)
        while not (listening := re.search(r"Forwarding from 127\.0\.0\.1:(\d+)", child.tail)):
            if not child.running:
                child.stop()
                raise FleetError(f"kubectl could not forward a port to {service}", details=child.tail)
            wait.check(lambda: f"kubectl did not forward a port to {service}")
            time.sleep(0.05)
        yield int(listening[1])
    finally:
        child.stop()
