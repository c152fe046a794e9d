"""Applies a manifest with its folder, once it is known that the cluster will take both."""

import base64
import contextlib
import json
import secrets
import time
import warnings
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple

from kubernetes import client

from gymfleet.client.kube.api import KubeJob, default_storage_class, explained, kubectl, no_such_namespace
from gymfleet.client.kube.large_files import uploaded_to
from gymfleet.errors import FleetError, JobGone, UsageError
from gymfleet.process.signals import checkpoint
from gymfleet.spec import names
from gymfleet.spec.changes import RULES_ON_CHANGES
from gymfleet.spec.load import Manifest
from gymfleet.spec.source import ARCHIVE_KEY, MAX_PARTS, PART_BYTES, Upload

_TRIES_TO_SEND = 3
# A megabyte may take long on a slow link.
_PART_SECONDS = 120


class PackedFolder(NamedTuple):
    """`archive` is the file that `upload` describes. A small one goes into Secrets, a large one to a pod."""

    upload: Upload
    archive: Path


class Submission:
    """One submission of a manifest. `folder` is None for a job that names a source of its own."""

    def __init__(self, api: Any, namespace: str, manifest: Manifest, folder: PackedFolder | None) -> None:
        self._api, self._namespace, self._manifest, self._folder = api, namespace, manifest, folder
        self._name = manifest.job.metadata.name

    def apply(self, replace: bool) -> KubeJob:
        """Creates or updates the job, and stores a small folder. The caller then sends a large one."""
        earlier = self._find()
        # A replacement is tried under another name, so that the cluster judges it as a new job.
        self._try(f"trial-{secrets.token_hex(4)}" if earlier and replace else self._name)
        self._check_storage()
        if earlier and replace:
            kind = f"{names.PLURAL}.{names.GROUP}"
            kubectl(self._namespace, "delete", kind, self._name, "--cascade=foreground")
            earlier = None
        # Secrets go with their job, so a new job must be there first.
        if earlier and self._folder:
            _store_if_small(self._folder, earlier)
        self._kubectl_apply(self._name)
        job = KubeJob(self._api, self._namespace, self._name)
        if self._folder and not earlier:
            _store_if_small(self._folder, job)
        if earlier and earlier.spec.upload:
            _remove_unused_secrets(job)
        return job

    def _find(self) -> KubeJob | None:
        with contextlib.suppress(JobGone):
            return KubeJob(self._api, self._namespace, self._name)
        return None

    def _try(self, name: str) -> None:
        try:
            self._kubectl_apply(name, "--dry-run=server")
        except FleetError as refusal:
            if f'namespaces "{self._namespace}" not found' in refusal.message:
                raise UsageError(no_such_namespace(self._namespace)) from None
            # kubectl tells which of the CRD's rules was broken only by quoting it.
            if not any(rule.message in refusal.message for rule in RULES_ON_CHANGES):
                raise UsageError(f"the cluster refused {self._manifest.path}: {refusal}") from None
            raise UsageError(
                f"{name} already exists with other files or settings, and a job that ends cannot change. "
                f"See it with `gymfleet follow {name}`, give this one another name, or add --replace, which "
                "deletes that job with the results on its own claim"
            ) from None
        if self._folder and self._folder.upload.parts:
            trial = {"metadata": {"generateName": "trial-"}}
            with explained("store the folder in Secrets"):
                client.CoreV1Api(self._api).create_namespaced_secret(self._namespace, trial, dry_run="All")

    def _check_storage(self) -> None:
        spec = self._manifest.job.spec
        in_the_file = {it.value.get("metadata", {}).get("name") for it in self._manifest.others}
        for files in spec.large_files:
            if files.claim_name and files.claim_name not in in_the_file:
                self._check_large_files(files.claim_name, files.folder)
        if not self._folder or self._folder.upload.parts:
            return
        if spec.suspend:
            raise UsageError(
                f"a folder of over {MAX_PARTS} MB goes through a pod, so submit it without suspend"
            )
        try:
            if default_storage_class(self._api):
                return
        except FleetError:
            return  # the job's conditions will tell
        raise UsageError(
            f"the cluster has no default StorageClass, and a folder that packs to over {MAX_PARTS} MB is "
            "kept on a claim; leave more out with .gitignore, or have a default class set"
        )

    def _check_large_files(self, claim: str, folder: str) -> None:
        command = f"`gymfleet upload {self._manifest.path}`"
        if (uploaded := uploaded_to(self._namespace, claim)) is None:
            raise UsageError(
                f"spec.largeFiles names the claim {claim}, which does not exist; make it with {command}"
            )
        # A claim that was filled in another way has no such record.
        if uploaded and folder not in uploaded:
            advice = f"if it is not there, run {command}"
            warnings.warn(f"{folder} was never uploaded to the claim {claim}; {advice}", stacklevel=1)

    def _kubectl_apply(self, name: str, *options: str) -> None:
        job = self._manifest.document.value
        source = {"source": {"upload": self._folder.upload.plain()}} if self._folder else {}
        job = job | {"metadata": job["metadata"] | {"name": name}, "spec": job["spec"] | source}
        items = [*(other.value for other in self._manifest.others), job]
        text = "\n".join(map(json.dumps, items))  # in a List, kubectl would refuse some nulls
        kubectl(self._namespace, "apply", "--filename=-", *options, stdin=text.encode())


def send_if_large(folder: PackedFolder, job: KubeJob, on_wait: Callable[[KubeJob], None]) -> None:
    """Sends a folder that is too large for Secrets to the source pod, once that runs."""
    program = ["python", "-P", "-m", "gymfleet.host.source"]
    receive = ["--container=source", "--", *program, "receive", folder.upload.digest]
    failures = 0
    while not folder.upload.parts:
        checkpoint()
        job.refresh()
        if job.status.finished and job.is_up_to_date:
            return
        running = (it.metadata for it in job.pods("source") if it.status.phase == "Running")
        if not (pod := next((it.name for it in running if not it.deletion_timestamp), None)):
            on_wait(job)
            time.sleep(0.5)
            continue
        try:
            with folder.archive.open("rb") as archive:
                kubectl(job.namespace, "exec", "--stdin", pod, *receive, stdin=archive)
            return
        except FleetError as error:
            failures += 1
            if failures == _TRIES_TO_SEND:
                raise FleetError(f"could not send the folder, so submit it again: {error}") from None
        time.sleep(2)


def _store_if_small(folder: PackedFolder, job: KubeJob) -> None:
    labels = {names.JOB_LABEL: job.name, names.UPLOAD_LABEL: folder.upload.label}
    with folder.archive.open("rb") as archive:
        for part in range(folder.upload.parts):
            name = names.upload_secret(job.name, folder.upload.label, part)
            body = {
                "metadata": {"name": name, "labels": labels, "ownerReferences": [job.owner_reference]},
                "data": {ARCHIVE_KEY: base64.b64encode(archive.read(PART_BYTES)).decode()},
            }
            with explained(f"store the folder in the Secret {name}, so {job.name} cannot start with it"):
                _put_secret(job, name, body)


def _remove_unused_secrets(job: KubeJob) -> None:
    """Deletes the Secrets of earlier folders. Any that a pod still mounts stays until the next submission."""
    used = {(pod.metadata.labels or {}).get(names.UPLOAD_LABEL, "none") for pod in job.pods()}
    used.add(job.spec.upload.label if job.spec.upload else "none")
    label = names.UPLOAD_LABEL
    unused = f"{names.JOB_LABEL}={job.name},{label},{label} notin ({','.join(used)})"
    with explained("delete the Secrets of earlier folders"):
        job.core.delete_collection_namespaced_secret(job.namespace, label_selector=unused)


def _put_secret(job: KubeJob, name: str, body: dict[str, Any]) -> None:
    """Replaces or creates a Secret. An existing one may belong to a deleted job, and be about to go."""
    try:
        job.core.replace_namespaced_secret(name, job.namespace, body, _request_timeout=_PART_SECONDS)
    except client.ApiException as error:
        if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            raise
        job.core.create_namespaced_secret(job.namespace, body, _request_timeout=_PART_SECONDS)
