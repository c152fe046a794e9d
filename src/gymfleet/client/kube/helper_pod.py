"""A pod that exists only while this machine copies files through it."""

import contextlib
import time
from collections.abc import Iterator
from typing import Any

from gymfleet.client.kube.api import KubeJob, explained
from gymfleet.errors import FleetError
from gymfleet.process.waiting import DEFAULT_WAIT_SECONDS, Wait
from gymfleet.spec.helper_pods import helper_pod_spec
from gymfleet.spec.pods import PodSettings

# The name of the container and of its volume.
_NAME = "files"
# Ends a pod that is left behind by a command that was killed.
_LIFE_SECONDS = 12 * 3600


@contextlib.contextmanager
def helper_pod(
    job: KubeJob,
    role: str,
    settings: PodSettings,
    volume: dict[str, Any],
    mount: dict[str, Any],
    **container: Any,
) -> Iterator[list[str]]:
    """Starts a pod, placed like those of `role`, and yields the arguments that aim `kubectl exec` at it."""
    assert job.status.pinned
    container |= {"name": _NAME, "image": job.status.image, "args": ["sleep", str(_LIFE_SECONDS)]}
    container["volumeMounts"] = [{"name": _NAME, **mount}]
    spec = helper_pod_spec(job.status.pinned, role, settings, container, [{"name": _NAME, **volume}])
    spec["restartPolicy"] = "Never"
    metadata = {"generateName": f"{job.name}-{_NAME}-", "ownerReferences": [job.owner_reference]}
    body = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    with explained("start a pod to copy the files through"):
        name = job.core.create_namespaced_pod(job.namespace, body).metadata.name
    try:
        wait = Wait(DEFAULT_WAIT_SECONDS)
        while True:
            with explained(f"read the pod {name}"):
                status = job.core.read_namespaced_pod(name, job.namespace).status
            if status.phase == "Running":
                break
            cause = status.message or next((c.message for c in status.conditions or () if c.message), "")
            if status.phase != "Pending":
                raise FleetError(f"the pod that copies the files ended: {cause}")
            wait.check(lambda: f"the pod that copies the files did not start: {cause}")  # noqa: B023
            time.sleep(0.3)
        yield [name, f"--container={_NAME}", "--"]
    finally:
        with contextlib.suppress(FleetError), explained("delete it"):
            job.core.delete_namespaced_pod(name, job.namespace, grace_period_seconds=1)
