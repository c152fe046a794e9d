"""The pod of a job's Ray head."""

import json

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.status import Pinned
from gymfleet_operator.api import Object
from gymfleet_operator.manifests.pod import owned_pod, pod_template
from gymfleet_operator.manifests.resources import HEAD

PORTS = {"gcs": names.RAY_PORT, "client": names.RAY_CLIENT_PORT, "dashboard": names.RAY_DASHBOARD_PORT}


def head_pod(job: RolloutJob, pinned: Pinned) -> Object:
    head = {
        "name": "head",
        "ports": [{"name": name, "containerPort": port} for name, port in PORTS.items()],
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
