"""What `gymfleet status` knows about a job, and saving its fault reports."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from kubernetes import client
from pydantic import ValidationError

from gymfleet.client.kube.api import KubeJob, NotFound, explained
from gymfleet.errors import FleetError
from gymfleet.spec import names
from gymfleet.spec.config_map import files_of
from gymfleet.spec.faults import SOURCE_FOLDER, Fault
from gymfleet.spec.reports import WorkerReport, status_headers

_PODS_AT_ONCE = 16


@dataclass(frozen=True)
class Worker:
    """One worker's pod, with its agent's report."""

    name: str
    report: WorkerReport | None = None
    # Why there is no report.
    silence: str = ""


def ask_workers(job: KubeJob) -> list[Worker]:
    """Asks each worker for its report. The API server's proxy makes that work from outside the cluster."""

    def ask(pod: client.V1Pod) -> Worker:
        name = pod.metadata.name
        if pod.metadata.deletion_timestamp or pod.status.phase != "Running":
            return Worker(name, silence="stopping" if pod.metadata.deletion_timestamp else pod.status.phase)
        try:
            with explained("get pods/proxy"):
                path = f"/api/v1/namespaces/{job.namespace}/pods/{name}:{names.STATUS_PORT}/proxy/status"
                reply = job.get(path, status_headers(job.api.sanitize_for_serialization(pod)))
            return Worker(name, WorkerReport.model_validate_json(reply))
        except (FleetError, ValidationError) as error:
            return Worker(name, silence=f"no answer ({error!s:.100})")

    with ThreadPoolExecutor(_PODS_AT_ONCE) as pool:
        return list(pool.map(ask, job.pods("worker")))


def save_reports(job: KubeJob, folder: Path) -> list[Path]:
    """Saves the job's latest fault reports, and beside them the ConfigMap that a replay will need."""
    paths = []
    for report in _config_map_files(job, names.fault_reports(job.name)).values():
        with contextlib.suppress(ValidationError):  # the operator stores whatever a pod gave it
            paths.append(Fault.model_validate_json(report).save(folder))
    if any(folder.glob("*.json")) and (source := job.spec.source) and source.config_map:
        (folder / SOURCE_FOLDER).mkdir(exist_ok=True)
        for name, content in _config_map_files(job, source.config_map).items():
            if not (path := folder / SOURCE_FOLDER / name).exists():  # the user may have edited it
                path.write_bytes(content)
    return sorted(paths)


def _config_map_files(job: KubeJob, name: str) -> dict[str, bytes]:
    with contextlib.suppress(NotFound), explained(f"read the ConfigMap {name}"):
        found = client.CoreV1Api(job.api).read_namespaced_config_map(name, job.namespace)
        return files_of(job.api.sanitize_for_serialization(found))
    return {}
