"""The pods of a job's policy: those in which a shared policy loads, and those that run a server."""

import json
import math

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob, Spec
from gymfleet.spec.policy import HEALTH_PATHS
from gymfleet.spec.status import Pinned
from gymfleet_operator.manifests.containers import as_text, status_container
from gymfleet_operator.manifests.metadata import owned_pod, policy_label
from gymfleet_operator.manifests.own_files import with_checkpoints
from gymfleet_operator.manifests.pod_template import pod_template
from gymfleet_operator.objects import Object

_PERIOD_SECONDS = 2


def policy_pod(job: RolloutJob, pinned: Pinned, position: int | None = None) -> Object:
    """A Ray node with room for one replica of a shared policy. `position` is the policy's in the spec."""
    variables = {names.REQUIREMENTS_VARIABLE: json.dumps(job.spec.requirements)}
    own: Object = {"containers": [status_container("policy")]}
    if position is not None:
        variables[names.POLICY_POSITION_VARIABLE] = str(position)
        if job.spec.evaluate and (pattern := job.spec.evaluate.policies[position].checkpoints):
            own = with_checkpoints(own, job.spec, "policy", [pattern])
    job = job.for_policy(position)
    template = pod_template(job, "policy", pinned, "gymfleet.host.policy", variables, own)
    template["metadata"]["labels"] |= policy_label(position)
    return owned_pod(job, "policy", template)


def server_pod(job: RolloutJob, pinned: Pinned, position: int | None = None) -> Object:
    """A pod that runs a server's `command`. It is no Ray node, and does not get Ray's token."""
    job = job.for_policy(position)
    server = job.spec.server
    assert server
    path = HEALTH_PATHS.get(server.protocol)
    # GR00T's server speaks no HTTP, and opens its port once its model has loaded.
    probe = {"httpGet": {"path": path, "port": "policy"}} if path else {"tcpSocket": {"port": "policy"}}
    # A server may answer nothing while its model runs.
    health = {**probe, "timeoutSeconds": math.ceil(server.timeout_seconds)}
    tries_to_start = math.ceil(server.start_seconds / _PERIOD_SECONDS)
    main = {
        "name": "server",
        # Our image's entry point is an init that reaps orphans. Another's may be anything.
        "command" if server.image else "args": list(map(as_text, server.command or ())),
        "env": key_variables(job.spec),
        "ports": [{"name": "policy", "containerPort": server.port}],
        "securityContext": {"readOnlyRootFilesystem": False},
        "startupProbe": health | {"periodSeconds": _PERIOD_SECONDS, "failureThreshold": tries_to_start},
        "livenessProbe": health | {"periodSeconds": 10, "failureThreshold": 2},
    }
    variables = {"PORT": str(server.port), "PYTHONUNBUFFERED": "1"}
    template = pod_template(job, "server", pinned, None, variables, {"containers": [main]})
    template["metadata"]["labels"] |= policy_label(position)
    return owned_pod(job, "server", template)


def key_variables(spec: Spec) -> list[Object]:
    """The `env` entries that give a container the keys of the job's servers."""
    # In an evaluation, a Secret that is missing fails only its own policy.
    optional = {"optional": True} if spec.evaluate else {}
    return [
        {
            "name": variable,
            "valueFrom": {"secretKeyRef": {"name": secret, "key": names.SERVER_KEY, **optional}},
        }
        for secret, variable in spec.key_variables.items()
    ]
