"""The pod of a job's Ray head, or the pod that watches a Ray cluster which the job does not own."""

import json

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.status import Pinned
from gymfleet_operator.manifests.pod_template import owned_pod, pod_template, probe
from gymfleet_operator.manifests.resources import HEAD, WATCHER
from gymfleet_operator.objects import Object

HEAD_PORTS = {"gcs": names.RAY_PORT, "client": names.RAY_CLIENT_PORT, "dashboard": names.RAY_DASHBOARD_PORT}


def head_pod(job: RolloutJob, pinned: Pinned) -> Object:
    head = {
        "name": "head",
        "ports": [{"name": name, "containerPort": port} for name, port in HEAD_PORTS.items()],
        # Its port opens well before it is usable.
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
    return owned_pod(
        job, "head", pod_template(job, "head", pinned, "gymfleet.host.head", HEAD, variables, own)
    )


def watcher_pod(job: RolloutJob, pinned: Pinned) -> Object:
    watcher = {
        "name": "watcher",
        "ports": [{"name": "status", "containerPort": names.STATUS_PORT}],
        "readinessProbe": probe("/ready", period=2, failures=3),
        "livenessProbe": probe("/status", period=10, failures=12),
    }
    own = {"containers": [watcher]}
    return owned_pod(
        job, "watcher", pod_template(job, "watcher", pinned, "gymfleet.host.watcher", WATCHER, {}, own)
    )
