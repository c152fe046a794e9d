"""What keeps a job's results after its pods have gone: its own claim, and the ConfigMap of fault reports."""

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.status import LATEST_FAULTS
from gymfleet_operator.manifests.metadata import owned_metadata
from gymfleet_operator.objects import Object

OUTPUT_VOLUME = "gymfleet-output"
_DEFAULT_CLAIM_SIZE = "10Gi"
# A ConfigMap holds 1 MiB.
_MAX_REPORT_BYTES = 900 * 1024


def own_claim(job: RolloutJob) -> Object:
    """It names no StorageClass, so the API server gives it the default one."""
    assert job.spec.collect
    size = str(job.spec.collect.claim_size or _DEFAULT_CLAIM_SIZE)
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


def fault_reports(job: RolloutJob, reports_by_file: dict[str, str]) -> Object:
    """With as many of the latest as fit. Their names sort by time."""
    data, room = {}, _MAX_REPORT_BYTES
    for name in sorted(reports_by_file, reverse=True)[:LATEST_FAULTS]:
        if (size := len(reports_by_file[name].encode())) <= room:
            data[name] = reports_by_file[name]
            room -= size
    metadata = owned_metadata(job, "worker", name=names.fault_reports(job.metadata.name))
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
