"""A pod that exists only while this machine copies files through it."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from kubernetes import client

from gymfleet.client.kube.api import REQUEST_SECONDS, KubeJob, explained
from gymfleet.errors import FleetError
from gymfleet.process.waiting import DEFAULT_WAIT_SECONDS, Wait
from gymfleet.spec.helper_pods import helper_pod_spec
from gymfleet.spec.pods import PodSettings

CONTAINER = "files"
# Ends one whose command was killed before it could delete it.
_LIFE_SECONDS = 12 * 3600


@contextlib.contextmanager
def helper_pod(
    job: KubeJob, role: str, settings: PodSettings, container: dict[str, Any], volume: dict[str, Any]
) -> Iterator[str]:
    """Yields its name once it runs. It is placed as that role's pods are, and its volume is named `files`."""
    assert job.status.pinned
    main = {"name": CONTAINER, "image": job.status.image, "args": ["sleep", str(_LIFE_SECONDS)]} | container
    spec = helper_pod_spec(job.status.pinned, role, settings, main, [{"name": "files", **volume}])
    metadata = {"generateName": f"{job.name}-{CONTAINER}-", "ownerReferences": [job.owner_reference]}
    body = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata,
        "spec": spec | {"restartPolicy": "Never"},
    }
    core, timeout = client.CoreV1Api(job.api), {"_request_timeout": REQUEST_SECONDS}
    with explained("start a pod to copy the files through"):
        name = core.create_namespaced_pod(job.namespace, body, **timeout).metadata.name
    try:
        wait = Wait(DEFAULT_WAIT_SECONDS)
        while True:
            with explained(f"read the pod {name}"):
                status = core.read_namespaced_pod(name, job.namespace, **timeout).status
            if status.phase == "Running":
                break
            cause = status.message or next((c.message for c in status.conditions or () if c.message), "")
            if status.phase != "Pending":
                raise FleetError(f"the pod that copies the files ended: {cause}")
            wait.check(lambda: f"the pod that copies the files did not start: {cause}")  # noqa: B023
            time.sleep(0.3)
        yield name
    finally:
        with contextlib.suppress(FleetError), explained("delete it"):
            core.delete_namespaced_pod(name, job.namespace, grace_period_seconds=1, **timeout)
