"""Brings a finished job's results to this machine."""

import contextlib
import json
import logging
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from gymfleet.client.kube.api import KubeJob, require_kubectl
from gymfleet.client.kube.helper_pod import CONTAINER, helper_pod
from gymfleet.client.kube.worker_status import save_reports
from gymfleet.errors import FleetError, UsageError
from gymfleet.process.signals import checkpoint
from gymfleet.spec import names
from gymfleet.spec.helper_pods import bucket_variables
from gymfleet.spec.status import EvaluationStatus, Status, Summary
from gymfleet.storage.disk import Disk
from gymfleet.storage.places import copy_results, require_empty
from gymfleet.storage.store import DRAFT_SUFFIX, Store
from gymfleet.storage.store import explained as store_errors

log = logging.getLogger("gymfleet")


def fetch(job: KubeJob, folder: Store, with_dataset: bool) -> None:
    """A `folder` on this machine gets all of it, or stays as it was."""
    if not job.status.finished:
        advice = "wait for it" if job.spec.work else "for its fault reports, use gymfleet status --save"
        raise FleetError(f"{job.name} has not finished; {advice}")
    with _filling(folder) as draft:
        summary = job.status.collect
        if job.spec.driver:
            # A trainer's files may have any name, so nothing of ours goes among them.
            if job.has_output:
                _copy_output(job, draft, None)
        elif job.spec.evaluate:
            _fetch_evaluation(job, draft, with_dataset)
        else:
            if job.has_output and summary and (summary.episodes or summary.faults):
                _copy_output(job, draft, [] if with_dataset else [names.DATA_FOLDER])
            save_reports(job, draft / names.FAULTS_FOLDER)
            _write_result(job.status, draft / names.SUMMARY_FILE)


def fetch_url(source: Store, folder: Store, with_dataset: bool) -> None:
    """Copies a run's results from a bucket, with this machine's credentials."""
    with store_errors(source, UsageError, "read"):
        entries = source.impatient().entries()
    if names.JOB_FILE not in entries:
        raise UsageError(f"{source} is not the output folder of a collect or an evaluation")
    if names.OWNER_FILE in entries:
        log.warning("%s is being written, or its run was killed, so the copy may be incomplete", source)
    with _filling(folder) as draft:
        copy_results(
            source, Disk(draft), [] if with_dataset else [names.DATA_FOLDER, names.TRAJECTORIES_FOLDER]
        )


@contextlib.contextmanager
def _filling(folder: Store) -> Iterator[Path]:
    """Yields a folder on this machine, whose content then moves there."""
    require_empty(folder)
    with store_errors(folder, FleetError):
        if isinstance(folder, Disk):
            folder.path.mkdir(parents=True, exist_ok=True)
        parent = folder.path if isinstance(folder, Disk) else None
        with tempfile.TemporaryDirectory(prefix=".fetching-", dir=parent) as name:
            yield Path(name)
            if not parent:
                copy_results(Disk(Path(name)), folder)
            for entry in Path(name).iterdir() if parent else ():
                shutil.move(entry, parent or "")


def _fetch_evaluation(job: KubeJob, folder: Path, with_trajectories: bool) -> None:
    status, failed = job.status.evaluate or EvaluationStatus(), job.status.condition("Failed")
    if job.has_output and status.episodes:
        _copy_output(job, folder, [] if with_trajectories else [names.TRAJECTORIES_FOLDER])
    save_reports(job, folder / names.FAULTS_FOLDER)
    path = folder / names.SUMMARY_FILE
    # Without a volume, or after a driver that was killed, the status has all that there is.
    policies = {policy.name: policy.model_dump(exclude={"name"}) for policy in status.policies}
    result = (
        json.loads(path.read_text()) if path.exists() else {"verdict": status.verdict, "policies": policies}
    )
    path.write_text(json.dumps(result | {"error": failed and failed.message}))


def _write_result(status: Status, path: Path) -> None:
    result = _result(status)
    # A driver that was stopped went on after the operator's last look. Many tasks do not fit into a status.
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError):
        if (own := json.loads(path.read_text()))["episodes"] > result["episodes"]:
            result |= own
        elif own["episodes"] == result["episodes"]:
            result |= {key: own[key] for key in ("tasks", "warnings")}
    path.write_text(json.dumps(result))


def _result(status: Status) -> dict[str, Any]:
    summary, failed = status.collect or Summary(), status.condition("Failed")
    # A driver that never got a simulator has heard of no fault.
    faults = summary.faults or (status.faults.counts if status.faults else {})
    return summary.model_dump(exclude={"dataset"}) | {"faults": faults, "error": failed and failed.message}


def _copy_output(job: KubeJob, destination: Path, left_out: list[str] | None) -> None:
    """`left_out` names folders. With None, not even drafts are left out."""
    require_kubectl("fetching a job's output")
    url = job.spec.results.url
    if url:
        reading = ["python", "-P", "-m", "gymfleet.host.read_bucket", url, *(left_out or ())]
    else:
        patterns = (
            []
            if left_out is None
            else [f"*{DRAFT_SUFFIX}", *(f"./{it}" for it in (names.OWNER_FILE, *left_out))]
        )
        reading = ["tar", "--create", f"--directory={names.OUTPUT_MOUNT}/{job.job.output_folder}"]
        reading += [*(f"--exclude={pattern}" for pattern in patterns), "."]
    with _reader(job) as pod, tempfile.TemporaryFile() as complaints:
        command = [
            "kubectl",
            "exec",
            f"--namespace={job.namespace}",
            pod,
            f"--container={CONTAINER}",
            "--",
            *reading,
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=complaints) as copy:
            try:
                with tarfile.open(fileobj=copy.stdout, mode="r|") as archive:
                    for member in archive:
                        checkpoint()
                        extract(archive, member, destination)
                whole = copy.communicate() and copy.returncode == 0
            except tarfile.TarError as error:
                complaints.write(str(error).encode())
                whole = False
            finally:
                copy.kill()
        checkpoint()
        if not whole:
            complaints.seek(0)
            cause = complaints.read(1000).decode(errors="replace").strip()
            raise FleetError(f"could not copy {url or job.job.output_folder} from the job's output: {cause}")


def _reader(job: KubeJob) -> AbstractContextManager[str]:
    """With what let the driver reach the volume or the bucket."""
    assert job.spec.work
    output = job.spec.results
    claim = {"persistentVolumeClaim": {"claimName": job.output_claim, "readOnly": True}}
    # A bucket's files pass through /tmp one at a time.
    mount = {"mountPath": "/tmp"} if output.url else {"mountPath": names.OUTPUT_MOUNT, "readOnly": True}
    container = {"volumeMounts": [{"name": "files", **mount}], **bucket_variables(output)}
    return helper_pod(job, "driver", job.spec.work, container, {"emptyDir": {}} if output.url else claim)


def extract(archive: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    """Unpacks one member of what a pod sends, which must not reach outside the folder."""
    if hasattr(tarfile, "data_filter"):
        archive.extract(member, folder, filter="data")
        return
    # Debian 12 has Python 3.11.2, and the filter came with 3.11.4.
    path = folder / member.name
    target = (path.parent if member.issym() else folder) / member.linkname
    if member.isdev() or not all(each.resolve().is_relative_to(folder.resolve()) for each in (path, target)):
        raise tarfile.TarError(f"{member.name} is a special file, or leads outside the folder")
    if member.isdir():
        path.mkdir(parents=True, exist_ok=True)  # tarfile would let only its owner in
    else:
        archive.extract(member, folder, set_attrs=False)
