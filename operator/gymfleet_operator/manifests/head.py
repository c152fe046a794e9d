"""The pod of a job's Ray head, or the pod that watches a Ray cluster which the job does not own."""

import json

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.status import Pinned
from gymfleet_operator.manifests.containers import status_container
from gymfleet_operator.manifests.metadata import owned_pod
from gymfleet_operator.manifests.pod_template import pod_template
from gymfleet_operator.objects import Object

HEAD_PORTS = {"gcs": names.RAY_PORT, "client": names.RAY_CLIENT_PORT, "dashboard": names.RAY_DASHBOARD_PORT}


def head_pod(job: RolloutJob, pinned: Pinned) -> Object:
    """The pod of the job's own Ray head."""
    head = {
        "name": "head",
        "ports": [{"name": name, "containerPort": port} for name, port in HEAD_PORTS.items()],
        # The head's port opens well before it is usable.
        "startupProbe": {
            "exec": {"command": ["test", "-f", f"{names.POD_SCRATCH}/{names.RAY_STARTED_FILE}"]},
            "periodSeconds": 1,
            "timeoutSeconds": 10,
            "failureThreshold": 3600 if job.spec.requirements else 300,
        },
        "readinessProbe": {"tcpSocket": {"port": "client"}, "periodSeconds": 2, "timeoutSeconds": 10},
    }
    variables = {names.REQUIREMENTS_VARIABLE: json.dumps(job.spec.requirements)}
    own = {"containers": [head]}
    template = pod_template(job, "head", pinned, "gymfleet.host.head", variables, own)
    return owned_pod(job, "head", template)


def watcher_pod(job: RolloutJob, pinned: Pinned) -> Object:
    """The pod that reports on another's Ray cluster, in place of a head."""
    own = {"containers": [status_container("watcher")]}
    template = pod_template(job, "watcher", pinned, "gymfleet.host.watcher", {}, own)
    return owned_pod(job, "watcher", template)
