"""The Secrets that hold a job's tokens."""

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet_operator.api import Object
from gymfleet_operator.manifests.common import owned_metadata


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
