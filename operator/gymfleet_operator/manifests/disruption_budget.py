"""The PodDisruptionBudget that paces evictions of a job's workers."""

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet_operator.api import Object
from gymfleet_operator.manifests.common import owned_metadata, selector

KIND = "PodDisruptionBudget"


def disruption_budget(job: RolloutJob, least: int) -> Object:
    return {
        "apiVersion": "policy/v1",
        "kind": KIND,
        "metadata": owned_metadata(job, "worker", name=names.disruption_budget(job.metadata.name)),
        "spec": {
            "selector": {"matchLabels": selector(job.metadata.name, "worker")},
            # maxUnavailable would count from spec.replicas, which under autoscaling is only the floor.
            "minAvailable": least,
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        },
    }
