"""How a job is reached, and by whom: its Services, token Secrets and NetworkPolicy."""

from pydantic import Field

from gymfleet.spec import names
from gymfleet.spec.base import FreeForm, Model
from gymfleet.spec.model import RolloutJob
from gymfleet_operator.manifests.head import HEAD_PORTS
from gymfleet_operator.manifests.metadata import owned, policy_label, ray_cluster_label, selector
from gymfleet_operator.objects import Object


class Peers(Model):
    """Who may reach a job's pods, as the `from` entries of a NetworkPolicy."""

    # Clients may reach every port.
    clients: list[FreeForm] = Field(default_factory=list)
    # Monitors, such as the operator, may read state and metrics.
    monitors: list[FreeForm] = Field(min_length=1)


def head_service(job: RolloutJob) -> Object:
    """The Service of the job's Ray head."""
    # Named as TCP, so that a service mesh does not try to read Ray's gRPC.
    ports = [{"name": f"tcp-{name}", "port": port} for name, port in HEAD_PORTS.items()]
    return _service(job, "head", names.head_service(job.metadata.name), ports)


def source_service(job: RolloutJob) -> Object:
    """The Service from which the job's pods get a large submitted folder."""
    ports = [{"name": "http", "port": names.STATUS_PORT}]
    return _service(job, "source", names.source_service(job.metadata.name), ports)


def gateway_service(job: RolloutJob) -> Object:
    """The Service at which external simulators call the job's gateways."""
    ports = [{"name": "http", "port": names.GATEWAY_PORT}]
    return _service(job, "worker", names.gateway_service(job.metadata.name), ports)


def server_service(job: RolloutJob, position: int | None = None) -> Object:
    """The Service at which runners call the server of the job's policy, or of the one at that position."""
    server = job.for_policy(position).spec.server
    assert server
    ports = [{"name": "tcp-policy", "port": server.port}]
    service = _service(job, "server", names.server_service(job.metadata.name, position), ports)
    service["spec"]["selector"] |= policy_label(position)
    return service


def token_secret(job: RolloutJob, token: str) -> Object:
    """The Secret that holds the job's Ray token."""
    return _secret(job, "head", names.token_secret(job.metadata.name), {names.TOKEN_KEY: token})


def gateway_secret(job: RolloutJob, token: str) -> Object:
    """The Secret of the gateways' own token. With Ray's, a simulator could run code in the job."""
    return _secret(job, "worker", names.gateway_secret(job.metadata.name), {names.GATEWAY_TOKEN_KEY: token})


def network_policy(job: RolloutJob, peers: Peers) -> Object:
    """The NetworkPolicy that admits `peers` and the nodes of the job's Ray cluster."""
    own = {"matchLabels": {names.JOB_LABEL: job.metadata.name}}
    nodes = [own]
    # All nodes of a Ray cluster call each other.
    if job.spec.ray.cluster:
        nodes.append({"matchLabels": {"ray.io/cluster": job.spec.ray.cluster}})
    if job.spec.ray.foreign:
        nodes.append({"matchLabels": {names.RAY_CLUSTER_LABEL: ray_cluster_label(job)}})
    ingress: list[Object] = [
        {"from": [*({"podSelector": each} for each in nodes), *peers.clients]},
        {"from": peers.monitors, "ports": [{"port": names.STATUS_PORT, "protocol": "TCP"}]},
    ]
    # Simulators call in from anywhere, with the token.
    if job.external_url:
        ingress.append({"ports": [{"port": names.GATEWAY_PORT, "protocol": "TCP"}]})
    name = names.network_policy(job.metadata.name)
    spec = {"podSelector": own, "policyTypes": ["Ingress"], "ingress": ingress}
    return owned(job, "worker", "networking.k8s.io/v1", "NetworkPolicy", name=name) | {"spec": spec}


def _service(job: RolloutJob, role: str, name: str, ports: list[Object]) -> Object:
    spec = {"selector": selector(job.metadata.name, role), "ports": ports}
    return owned(job, role, "v1", "Service", name=name) | {"spec": spec}


def _secret(job: RolloutJob, role: str, name: str, data: dict[str, str]) -> Object:
    # Not immutable: a kubelet stops watching those, and would go on serving one that was replaced.
    return owned(job, role, "v1", "Secret", name=name) | {"stringData": data}
