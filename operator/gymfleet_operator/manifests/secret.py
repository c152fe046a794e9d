"""The Secret that holds a job's Ray token."""

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet_operator.api import Object
from gymfleet_operator.manifests.common import owned_metadata


def token_secret(job: RolloutJob, token: str) -> Object:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": owned_metadata(job, "head", name=names.token_secret(job.metadata.name)),
        # Not immutable: a kubelet stops watching those, and would go on serving one that was replaced.
        "stringData": {names.TOKEN_KEY: token},
    }
