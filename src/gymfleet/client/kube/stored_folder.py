"""Puts the archive of a submitted folder into Secrets, or if it is large, onto the job's source pod."""

import base64
import time
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

from kubernetes import client

from gymfleet.client.kube.api import KubeJob, explained, kubectl
from gymfleet.errors import FleetError
from gymfleet.process.signals import checkpoint
from gymfleet.spec import names
from gymfleet.spec.source import ARCHIVE_KEY, PART_BYTES, Upload

_TRIES_TO_SEND = 3
# A megabyte may take long on a slow link.
_PART_SECONDS = 120


@dataclass(frozen=True)
class StoredFolder:
    """A packed folder on its way to the cluster. `archive` is the file that `upload` describes."""

    upload: Upload
    archive: Path

    def try_secrets(self, api: Any, namespace: str) -> None:
        """Raises FleetError if the folder needs Secrets, and the cluster would refuse them."""
        if self.upload.parts:
            trial = {"metadata": {"generateName": "trial-"}}
            with explained("store the folder in Secrets"):
                client.CoreV1Api(api).create_namespaced_secret(namespace, trial, dry_run="All")

    def store_if_small(self, job: KubeJob) -> None:
        labels = {names.JOB_LABEL: job.name, names.UPLOAD_LABEL: self.upload.label}
        with self.archive.open("rb") as archive:
            for part in range(self.upload.parts):
                name = names.upload_secret(job.name, self.upload.label, part)
                body = {
                    "metadata": {"name": name, "labels": labels, "ownerReferences": [job.owner_reference]},
                    "data": {ARCHIVE_KEY: base64.b64encode(archive.read(PART_BYTES)).decode()},
                }
                with explained(f"store the folder in the Secret {name}, so {job.name} cannot start with it"):
                    _put_secret(job, name, body)

    def send_if_large(self, job: KubeJob, on_wait: Callable[[KubeJob], None]) -> None:
        """Sends a folder that is too large for Secrets to the source pod, once that runs."""
        program = ["python", "-P", "-m", "gymfleet.host.source"]
        receive = ["--container=source", "--", *program, "receive", self.upload.digest]
        failures = 0
        while not self.upload.parts:
            checkpoint()
            job = job.again()
            if job.status.finished and job.is_up_to_date:
                return
            running = (it.metadata for it in job.pods("source") if it.status.phase == "Running")
            if not (pod := next((it.name for it in running if not it.deletion_timestamp), None)):
                on_wait(job)
                time.sleep(0.5)
                continue
            try:
                with self.archive.open("rb") as archive:
                    kubectl(job.namespace, "exec", "--stdin", pod, *receive, stdin=archive)
                return
            except FleetError as error:
                failures += 1
                if failures == _TRIES_TO_SEND:
                    raise FleetError(f"could not send the folder, so submit it again: {error}") from None
            time.sleep(2)


def remove_unused_secrets(job: KubeJob) -> None:
    """Deletes the Secrets of earlier folders. Any that a pod still mounts stays until the next submission."""
    used = {(pod.metadata.labels or {}).get(names.UPLOAD_LABEL, "none") for pod in job.pods()}
    used.add(job.spec.upload.label if job.spec.upload else "none")
    label = names.UPLOAD_LABEL
    unused = f"{names.JOB_LABEL}={job.name},{label},{label} notin ({','.join(used)})"
    with explained("delete the Secrets of earlier folders"):
        client.CoreV1Api(job.api).delete_collection_namespaced_secret(job.namespace, label_selector=unused)


def _put_secret(job: KubeJob, name: str, body: dict[str, Any]) -> None:
    """Replaces or creates a Secret. An existing one may belong to a deleted job, and be about to go."""
    core = client.CoreV1Api(job.api)
    try:
        core.replace_namespaced_secret(name, job.namespace, body, _request_timeout=_PART_SECONDS)
    except client.ApiException as error:
        if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            raise
        core.create_namespaced_secret(job.namespace, body, _request_timeout=_PART_SECONDS)
