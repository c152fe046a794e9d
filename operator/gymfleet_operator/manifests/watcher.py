"""The pod that reports on a Ray cluster which the job does not own."""

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.status import Pinned
from gymfleet_operator.api import Object
from gymfleet_operator.manifests.pod import owned_pod, pod_template, probe
from gymfleet_operator.manifests.resources import WATCHER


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
