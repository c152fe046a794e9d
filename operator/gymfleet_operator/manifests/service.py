"""The Services of a job's Ray head, and of its gateways."""

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet_operator.api import Object
from gymfleet_operator.manifests.common import owned_metadata, selector
from gymfleet_operator.manifests.head import PORTS


def head_service(job: RolloutJob) -> Object:
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": owned_metadata(job, "head", name=names.head_service(job.metadata.name)),
        "spec": {
            "selector": selector(job.metadata.name, "head"),
            # Named as TCP, so that a service mesh does not try to read Ray's gRPC.
            "ports": [{"name": f"tcp-{name}", "port": port} for name, port in PORTS.items()],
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
