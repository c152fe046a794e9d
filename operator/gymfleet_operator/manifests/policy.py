"""The pods of a job's policy: those in which a shared policy loads, and those that run a server."""

import json
import math

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.policy import HEALTH_PATHS, Server
from gymfleet.spec.status import Pinned
from gymfleet_operator.manifests.pod_template import (
    as_text,
    owned_pod,
    pod_template,
    status_container,
    tolerate_gpu_taint,
)
from gymfleet_operator.manifests.resources import gpus_of
from gymfleet_operator.objects import Object

_PERIOD_SECONDS = 2


def policy_pod(job: RolloutJob, pinned: Pinned) -> Object:
    """A Ray node with room for one replica of a shared policy."""
    variables = {names.REQUIREMENTS_VARIABLE: json.dumps(job.spec.requirements)}
    own = {"containers": [status_container("policy")]}
    return _pod(job, "policy", pod_template(job, "policy", pinned, "gymfleet.host.policy", variables, own))


def server_pod(job: RolloutJob, pinned: Pinned) -> Object:
    """A pod that runs `collect.server.command`. It is no Ray node, and does not get Ray's token."""
    server = job.spec.server
    assert server
    health = {
        "httpGet": {"path": HEALTH_PATHS[server.protocol], "port": "policy"},
        # A server may answer nothing while its model runs.
        "timeoutSeconds": math.ceil(server.timeout_seconds),
    }
    tries_to_start = math.ceil(server.start_seconds / _PERIOD_SECONDS)
    main = {
        "name": "server",
        # Our image's entry point is an init that reaps orphans. Another's may be anything.
        "command" if server.image else "args": list(map(as_text, server.command or ())),
        "env": key_variables(server),
        "ports": [{"name": "policy", "containerPort": server.port}],
        "securityContext": {"readOnlyRootFilesystem": False},
        "startupProbe": health | {"periodSeconds": _PERIOD_SECONDS, "failureThreshold": tries_to_start},
        "livenessProbe": health | {"periodSeconds": 10, "failureThreshold": 2},
    }
    # torch looks its user up by name, and the image may have none with our id.
    variables = {"PORT": str(server.port), "USER": "gymfleet", "PYTHONUNBUFFERED": "1"}
    return _pod(job, "server", pod_template(job, "server", pinned, None, variables, {"containers": [main]}))


def key_variables(server: Server | None) -> list[Object]:
    """The `env` entries that give a container the server's key, if it has one."""
    if not (server and server.key_secret):
        return []
    source = {"secretKeyRef": {"name": server.key_secret, "key": names.SERVER_KEY}}
    return [{"name": names.SERVER_KEY_VARIABLE, "valueFrom": source}]


def _pod(job: RolloutJob, role: str, template: Object) -> Object:
    if gpus_of(template["spec"]):
        tolerate_gpu_taint(template["spec"])
    return owned_pod(job, role, template)
