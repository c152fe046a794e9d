"""The PersistentVolumeClaim of a `collect` that has no `output`. It goes with the job."""

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet_operator.api import Object
from gymfleet_operator.manifests.common import owned_metadata

OUTPUT_VOLUME = "gymfleet-output"
_DEFAULT_SIZE = "10Gi"


def own_claim(job: RolloutJob) -> Object:
    """It names no StorageClass, so the API server gives it the default one."""
    assert job.spec.collect
    size = str(job.spec.collect.claim_size or _DEFAULT_SIZE)
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": owned_metadata(
            job, "driver", name=names.output_claim(job.metadata.name, job.metadata.uid)
        ),
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}},
    }


def claim_of(driver_job: Object) -> str | None:
    volumes = driver_job["spec"]["template"]["spec"]["volumes"]
    output: Object = next((volume for volume in volumes if volume["name"] == OUTPUT_VOLUME), {})
    name: str | None = output.get("persistentVolumeClaim", {}).get("claimName")
    return name
