"""Brings a job's results and fault reports to this machine."""

import contextlib
import json
import logging
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gymfleet.client.kube.api import KubeJob, NotFound, explained, piped_kubectl, require_kubectl
from gymfleet.client.kube.helper_pod import helper_pod
from gymfleet.errors import FleetError, UsageError
from gymfleet.process.signals import checkpoint
from gymfleet.spec import names
from gymfleet.spec.config_map import files_of
from gymfleet.spec.faults import SOURCE_FOLDER, Fault
from gymfleet.spec.helper_pods import bucket_variables
from gymfleet.spec.status import EvaluationStatus, Status, Summary
from gymfleet.storage.disk import Disk
from gymfleet.storage.places import copy_results, require_empty
from gymfleet.storage.store import DRAFT_SUFFIX, Store
from gymfleet.storage.store import explained as store_errors

log = logging.getLogger("gymfleet")
# The folders that --no-dataset leaves out.
_DATASET = [names.DATA_FOLDER, names.TRAJECTORIES_FOLDER]


def fetch(job: KubeJob, folder: Store, with_dataset: bool) -> None:
    """Copies a finished job's results. A `folder` on this machine gets all of them, or stays as it was."""
    if not job.status.finished:
        advice = "wait for it" if job.spec.work else "for its fault reports, use gymfleet status --save"
        raise FleetError(f"{job.name} has not finished; {advice}")
    with _filling(folder) as draft:
        if job.spec.driver:
            # A trainer's files may have any name, so none is left out, and nothing of ours goes among them.
            if job.has_output:
                _copy_output(job, draft, None)
            return
        summary, evaluation = job.status.collect or Summary(), job.status.evaluate or EvaluationStatus()
        if job.has_output and (summary.episodes or summary.faults or evaluation.episodes):
            _copy_output(job, draft, [] if with_dataset else _DATASET)
        save_reports(job, draft / names.FAULTS_FOLDER)
        write = _write_evaluation if job.spec.evaluate else _write_result
        write(job.status, draft / names.SUMMARY_FILE)


def fetch_url(source: Store, folder: Store, with_dataset: bool) -> None:
    """Copies a run's results from a bucket, with this machine's credentials."""
    with store_errors(source, UsageError, "read"):
        entries = source.impatient().entries()
    if names.JOB_FILE not in entries:
        raise UsageError(f"{source} is not the output folder of a collect or an evaluation")
    if names.OWNER_FILE in entries:
        log.warning("%s is being written, or its run was killed, so the copy may be incomplete", source)
    with _filling(folder) as draft:
        copy_results(source, Disk(draft), [] if with_dataset else _DATASET)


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
        found = job.core.read_namespaced_config_map(name, job.namespace)
        return files_of(job.api.sanitize_for_serialization(found))
    return {}


@contextlib.contextmanager
def _filling(folder: Store) -> Iterator[Path]:
    """Yields a draft folder on this machine, whose content moves into `folder` once it is complete."""
    require_empty(folder)
    with store_errors(folder, FleetError):
        parent = folder.path if isinstance(folder, Disk) else None
        if parent:
            parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".fetching-", dir=parent) as name:
            yield Path(name)
            if parent:
                for entry in Path(name).iterdir():
                    shutil.move(entry, parent)
            else:
                copy_results(Disk(Path(name)), folder)


def _write_evaluation(status: Status, path: Path) -> None:
    evaluation, failed = status.evaluate or EvaluationStatus(), status.condition("Failed")
    if path.exists():
        result = json.loads(path.read_text())
    else:  # the job had no volume, or its driver was killed
        policies = {policy.name: policy.model_dump(exclude={"name"}) for policy in evaluation.policies}
        result = {"verdict": evaluation.verdict, "policies": policies}
    path.write_text(json.dumps(result | {"error": failed and failed.message}))


def _write_result(status: Status, path: Path) -> None:
    summary, failed = status.collect or Summary(), status.condition("Failed")
    result = summary.model_dump(exclude={"dataset"}) | {"error": failed and failed.message}
    if status.faults and not summary.faults:  # a driver that never got a simulator has heard of no fault
        result["faults"] = status.faults.counts
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError):
        own = json.loads(path.read_text())
        if own["episodes"] > result["episodes"]:  # the driver went on after the operator's last look
            result |= own
        elif own["episodes"] == result["episodes"]:  # many tasks do not fit into a status
            result |= {key: own[key] for key in ("tasks", "warnings")}
    path.write_text(json.dumps(result))


def _copy_output(job: KubeJob, destination: Path, left_out: list[str] | None) -> None:
    """Copies the job's output, less its drafts and the folders `left_out`. With None, it copies all."""
    require_kubectl("fetching a job's output")
    assert job.spec.work
    output = job.spec.results
    if output.url:
        # The bucket's files pass through /tmp one at a time.
        volume: dict[str, Any] = {"emptyDir": {}}
        mount: dict[str, Any] = {"mountPath": "/tmp"}
        reading = ["python", "-P", "-m", "gymfleet.host.read_bucket", output.url, *(left_out or ())]
    else:
        volume = {"persistentVolumeClaim": {"claimName": job.output_claim, "readOnly": True}}
        mount = {"mountPath": names.OUTPUT_MOUNT, "readOnly": True}
        reading = ["tar", "--create", f"--directory={names.OUTPUT_MOUNT}/{job.job.output_folder}"]
        if left_out is not None:
            reading.append(f"--exclude=*{DRAFT_SUFFIX}")
            reading += [f"--exclude=./{name}" for name in (names.OWNER_FILE, *left_out)]
        reading.append(".")
    what = f"{output.url or job.job.output_folder} from the job's output"
    with (
        helper_pod(job, "driver", job.spec.work, volume, mount, **bucket_variables(output)) as pod,
        piped_kubectl(job.namespace, ["exec", *pod, *reading], what, stdout=subprocess.PIPE) as copy,
        tarfile.open(fileobj=copy.stdout, mode="r|") as archive,
    ):
        for member in archive:
            checkpoint()
            extract(archive, member, destination)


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
