"""What keeps a job's files after its pods have gone: its own claims, and the ConfigMap of fault reports."""

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.status import LATEST_FAULTS
from gymfleet_operator.manifests.metadata import owned
from gymfleet_operator.objects import Object

OUTPUT_VOLUME = "gymfleet-output"
_DEFAULT_CLAIM_SIZE = "10Gi"
# A ConfigMap holds 1 MiB.
_MAX_REPORT_BYTES = 900 * 1024


def own_claim(job: RolloutJob) -> Object:
    """The claim of a job without `output`."""
    work = job.spec.built_in_work
    size = str((work and work.claim_size) or _DEFAULT_CLAIM_SIZE)
    return _claim(job, "driver", names.output_claim(job.metadata.name, job.metadata.uid), size)


def source_claim(job: RolloutJob) -> Object:
    """The claim of a large submitted folder. It has room for the largest archive and its successor."""
    return _claim(job, "source", names.source_claim(job.metadata.name, job.metadata.uid), "1Gi")


def _claim(job: RolloutJob, role: str, name: str, size: str) -> Object:
    """A claim that names no StorageClass, and so gets the default one."""
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return owned(job, role, "v1", "PersistentVolumeClaim", name=name) | {"spec": spec}


def output_access(job: RolloutJob, container: str, claim: str | None) -> Object:
    """The patch of a pod spec that gives the container that claim, or else the Secret of the job's bucket."""
    output = job.spec.results
    if claim:
        mount = {"name": OUTPUT_VOLUME, "mountPath": names.OUTPUT_MOUNT}
        return {
            "containers": [{"name": container, "volumeMounts": [mount]}],
            "volumes": [{"name": OUTPUT_VOLUME, "persistentVolumeClaim": {"claimName": claim}}],
        }
    secrets = {"envFrom": [{"secretRef": {"name": output.secret_name}}]} if output.secret_name else {}
    return {"containers": [{"name": container, **secrets}]}


def claim_of(driver_job: Object) -> str | None:
    """The name of the claim that a driver's Job writes to, if any."""
    volumes = driver_job["spec"]["template"]["spec"]["volumes"]
    output: Object = next((volume for volume in volumes if volume["name"] == OUTPUT_VOLUME), {})
    name: str | None = output.get("persistentVolumeClaim", {}).get("claimName")
    return name


def fault_reports(job: RolloutJob, reports_by_file: dict[str, str]) -> Object:
    """The ConfigMap with as many of the latest reports as fit. Their names sort by time."""
    data = {}
    room = _MAX_REPORT_BYTES
    for name in sorted(reports_by_file, reverse=True)[:LATEST_FAULTS]:
        size = len(reports_by_file[name].encode())
        if size <= room:
            data[name] = reports_by_file[name]
            room -= size
    name = names.fault_reports(job.metadata.name)
    return owned(job, "worker", "v1", "ConfigMap", name=name) | {"data": data}
