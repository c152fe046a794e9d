"""How a job is reached, and by whom: its Services, token Secrets and NetworkPolicy."""

from pydantic import Field

from gymfleet.spec import names
from gymfleet.spec.base import FreeForm, Model
from gymfleet.spec.model import RolloutJob
from gymfleet_operator.manifests.head import HEAD_PORTS
from gymfleet_operator.manifests.metadata import owned_metadata, ray_cluster_label, selector
from gymfleet_operator.objects import Object


def head_service(job: RolloutJob) -> Object:
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": owned_metadata(job, "head", name=names.head_service(job.metadata.name)),
        "spec": {
            "selector": selector(job.metadata.name, "head"),
            # Named as TCP, so that a service mesh does not try to read Ray's gRPC.
            "ports": [{"name": f"tcp-{name}", "port": port} for name, port in HEAD_PORTS.items()],
        },
    }


def gateway_service(job: RolloutJob) -> Object:
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": owned_metadata(job, "worker", name=names.gateway_service(job.metadata.name)),
        "spec": {
            "selector": selector(job.metadata.name, "worker"),
            "ports": [{"name": "http", "port": names.GATEWAY_PORT}],
        },
    }


def token_secret(job: RolloutJob, token: str) -> Object:
    return _secret(
        owned_metadata(job, "head", name=names.token_secret(job.metadata.name)), names.TOKEN_KEY, token
    )


def gateway_secret(job: RolloutJob, token: str) -> Object:
    """Apart from Ray's token, with which a simulator could run code in the job."""
    metadata = owned_metadata(job, "worker", name=names.gateway_secret(job.metadata.name))
    return _secret(metadata, names.GATEWAY_TOKEN_KEY, token)


def _secret(metadata: Object, key: str, token: str) -> Object:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": metadata,
        # Not immutable: a kubelet stops watching those, and would go on serving one that was replaced.
        "stringData": {key: token},
    }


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
        "kind": "NetworkPolicy",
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
