"""The NetworkPolicy that says who may reach a job's pods."""

from pydantic import Field

from gymfleet.spec import names
from gymfleet.spec.base import FreeForm, Model
from gymfleet.spec.model import RolloutJob
from gymfleet_operator.api import Object
from gymfleet_operator.manifests.common import owned_metadata, ray_cluster_label

KIND = "NetworkPolicy"


class Peers(Model):
    # They may reach every port.
    clients: list[FreeForm] = Field(default_factory=list)
    # They may read state and metrics. The operator is one.
    monitors: list[FreeForm] = Field(min_length=1)


def network_policy(job: RolloutJob, peers: Peers) -> Object:
    own = {"matchLabels": {names.JOB_LABEL: job.metadata.name}}
    nodes = [own]
    # All nodes of a Ray cluster call each other.
    if job.spec.ray.cluster:
        nodes.append({"matchLabels": {"ray.io/cluster": job.spec.ray.cluster}})
    if job.spec.ray.foreign:
        nodes.append({"matchLabels": {names.RAY_CLUSTER_LABEL: ray_cluster_label(job)}})
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": KIND,
        "metadata": owned_metadata(job, "worker", name=names.network_policy(job.metadata.name)),
        "spec": {
            "podSelector": own,
            "policyTypes": ["Ingress"],
            "ingress": [
                {"from": [*({"podSelector": each} for each in nodes), *peers.clients]},
                {"from": peers.monitors, "ports": [{"port": names.STATUS_PORT, "protocol": "TCP"}]},
                # Simulators call in from anywhere, with the token.
                *([{"ports": [{"port": names.GATEWAY_PORT, "protocol": "TCP"}]}] if job.external_url else []),
            ],
        },
    }
