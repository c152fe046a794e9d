"""The ConfigMap that keeps a job's latest fault reports after their pods have gone."""

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.status import LATEST_FAULTS
from gymfleet_operator.api import Object
from gymfleet_operator.manifests.common import owned_metadata

# A ConfigMap holds 1 MiB.
_MAX_BYTES = 900 * 1024


def fault_reports(job: RolloutJob, reports_by_file: dict[str, str]) -> Object:
    """With as many of the latest as fit. Their names sort by time."""
    data, room = {}, _MAX_BYTES
    for name in sorted(reports_by_file, reverse=True)[:LATEST_FAULTS]:
        if (size := len(reports_by_file[name].encode())) <= room:
            data[name] = reports_by_file[name]
            room -= size
    metadata = owned_metadata(job, "worker", name=names.fault_reports(job.metadata.name))
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
