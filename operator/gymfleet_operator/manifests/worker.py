"""A worker's pod, and the PodDisruptionBudget that paces the workers' evictions."""

import json
import math

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.status import Pinned
from gymfleet_operator.manifests.containers import container, status_container, text_variables
from gymfleet_operator.manifests.merge import merge_pod_spec
from gymfleet_operator.manifests.metadata import owned, owned_pod, selector
from gymfleet_operator.manifests.own_files import with_checkpoints
from gymfleet_operator.manifests.pod_template import pod_template
from gymfleet_operator.manifests.resources import gpus_of
from gymfleet_operator.manifests.storage import output_access
from gymfleet_operator.objects import Object

_DISPLAY = 99
_LEAVE_SECONDS = 10
# By default NVIDIA's runtime mounts CUDA alone. graphics adds EGL and GLX, and display what windows need.
_DRIVER_CAPABILITIES = "graphics,display,compute,utility"
_X_SOCKETS = {"name": "gymfleet-x11", "mountPath": "/tmp/.X11-unix"}


def worker_pod(job: RolloutJob, pinned: Pinned, shares_claim: bool = False) -> Object:
    """A worker's pod. With `shares_claim`, it mounts the claim of the job's output."""
    variables = {names.JOB_VARIABLE: job.for_workers()}
    worker: Object = status_container("worker") | {
        "env": [{"name": names.WORKER_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "volumeMounts": [],
    }
    if pinned.log_format:
        variables[names.LOG_FORMAT_VARIABLE] = pinned.log_format
    grace = job.spec.drain_seconds + math.ceil(job.spec.health.close_timeout_seconds) + _LEAVE_SECONDS
    own: Object = {"containers": [worker], "volumes": [], "terminationGracePeriodSeconds": grace}
    if job.external_url:
        variables |= {
            names.EXTERNAL_URL_VARIABLE: job.external_url,
            names.GATEWAY_PORT_VARIABLE: str(names.GATEWAY_PORT),
        }
        token = {"name": names.gateway_secret(job.metadata.name), "key": names.GATEWAY_TOKEN_KEY}
        worker["env"].append({"name": names.EXTERNAL_TOKEN_VARIABLE, "valueFrom": {"secretKeyRef": token}})
        worker["ports"].append({"name": "gateway", "containerPort": names.GATEWAY_PORT})
    rendering = job.spec.rendering
    if rendering.mode == "gpu":
        variables["NVIDIA_DRIVER_CAPABILITIES"] = _DRIVER_CAPABILITIES
        worker["resources"] = {"limits": {names.GPU_RESOURCE: str(rendering.gpus)}}
        if rendering.runtime_class_name:
            own["runtimeClassName"] = rendering.runtime_class_name
    if rendering.has_display:
        variables["DISPLAY"] = f":{_DISPLAY}"
        worker["volumeMounts"].append(_X_SOCKETS)
        own["initContainers"] = [_display(job.spec.image or pinned.image)]
        own["volumes"] += [
            {"name": name, "emptyDir": {}} for name in ("gymfleet-x11", "gymfleet-display-tmp")
        ]
    if job.spec.collect:
        claim = job.spec.results.claim_name if shares_claim else None
        own = merge_pod_spec(own, output_access(job, "worker", claim))
    if patterns := job.spec.checkpoint_patterns:
        variables[names.CHECKPOINTS_VARIABLE] = json.dumps(patterns)
        loaded_here = [it.checkpoints for it in job.spec.named_policies if it.checkpoints and not it.shared]
        own = with_checkpoints(own, job.spec, "worker", loaded_here)
    template = pod_template(job, "worker", pinned, "gymfleet.agent", variables, own)
    pod = template["spec"]
    gpus = gpus_of(pod)
    if gpus:
        pod["containers"][0]["env"] += text_variables({names.GPUS_VARIABLE: gpus})
    return owned_pod(job, "worker", template)


def _display(image: str) -> Object:
    # With -displayfd, Xvfb takes no lock file, so none can be stale after a restart.
    return container(
        "display",
        image,
        ["Xvfb", f":{_DISPLAY}", *names.XVFB_OPTIONS, "-displayfd", "1"],
        restartPolicy="Always",
        volumeMounts=[{"name": "gymfleet-display-tmp", "mountPath": "/tmp"}, _X_SOCKETS],
        startupProbe={
            "exec": {"command": ["test", "-S", f"{_X_SOCKETS['mountPath']}/X{_DISPLAY}"]},
            "periodSeconds": 1,
            "timeoutSeconds": 10,
            "failureThreshold": 120,
        },
    )


def disruption_budget(job: RolloutJob, min_available: int) -> Object:
    """The PodDisruptionBudget of the job's workers."""
    spec = {
        "selector": {"matchLabels": selector(job.metadata.name, "worker")},
        # maxUnavailable would count from spec.replicas, which under autoscaling is only the floor.
        "minAvailable": min_available,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    name = names.disruption_budget(job.metadata.name)
    return owned(job, "worker", "policy/v1", "PodDisruptionBudget", name=name) | {"spec": spec}
