"""Applies a manifest, and stores its folder where the job's pods can get it."""

import base64
import contextlib
import json
import time
from collections.abc import Callable
from http import HTTPStatus
from typing import IO, Any

from kubernetes import client

from gymfleet.errors import FleetError, JobGone, UsageError
from gymfleet.kube.api import REQUEST_SECONDS, KubeJob, default_storage_class, explained, kubectl
from gymfleet.process.signals import checkpoint
from gymfleet.spec import names
from gymfleet.spec.load import Manifest
from gymfleet.spec.source import ARCHIVE_KEY, MAX_PARTS, PART_BYTES, Upload

_TRIES_TO_SEND = 3
_TIMEOUT = {"_request_timeout": REQUEST_SECONDS}
# In the message of every rule on what a job cannot change.
_CANNOT_CHANGE = "create a new job"


class Submission:
    """`archive` holds the folder that `upload` describes. A job that names a source has neither."""

    def __init__(
        self, api: Any, namespace: str, manifest: Manifest, upload: Upload | None, archive: IO[bytes]
    ) -> None:
        self._api, self._namespace, self._manifest = api, namespace, manifest
        self._name, self._upload, self._archive = manifest.job.metadata.name, upload, archive
        self._core = client.CoreV1Api(api)

    def apply(self, replace: bool, wants_results: bool) -> KubeJob:
        """All that can be refused is tried first, so a refusal changes nothing."""
        earlier = self._find()
        self._check_storage(wants_results)
        try:
            self._kubectl_apply("--dry-run=server")
        except FleetError as refusal:
            if _CANNOT_CHANGE not in refusal.message:
                raise UsageError(f"the cluster refused {self._manifest.path}: {refusal}") from None
            if not replace:
                raise UsageError(
                    f"{self._name} already exists with other files or settings, and a job that ends cannot "
                    f"change. See it with `gymfleet follow {self._name}`, give this one another name, or add "
                    "--replace, which deletes that job with the results on its own claim"
                ) from None
        if earlier and replace:
            kubectl(
                self._namespace, "delete", f"{names.PLURAL}.{names.GROUP}", self._name, "--cascade=foreground"
            )
            earlier = None
        # Secrets go with their job, so a new job must be there first.
        if earlier:
            self._store_parts(earlier)
        self._kubectl_apply()
        job = KubeJob(self._api, self._namespace, self._name)
        if not earlier:
            self._store_parts(job)
        if earlier and earlier.spec.upload:
            self._remove_unused_parts(job)
        return job

    def send_large_folder(self, job: KubeJob, on_wait: Callable[[KubeJob], None]) -> None:
        """One that is too large for Secrets goes to the job's source pod, once that runs."""
        failures = 0
        while self._upload and not self._upload.parts:
            checkpoint()
            job = job.again()
            if job.status.finished and job.is_up_to_date:
                return
            pods = [
                it
                for it in job.pods("source")
                if it.status.phase == "Running" and not it.metadata.deletion_timestamp
            ]
            if not pods:
                on_wait(job)
                time.sleep(0.5)
                continue
            receive = ["python", "-P", "-m", "gymfleet.host.source", "receive", self._upload.digest]
            # The file's own position may differ from its buffer's.
            with open(self._archive.name, "rb") as archive:
                try:
                    kubectl(
                        job.namespace,
                        "exec",
                        "--stdin",
                        pods[0].metadata.name,
                        "--container=source",
                        "--",
                        *receive,
                        stdin=archive,
                    )
                    return
                except FleetError as error:
                    failures += 1
                    if failures == _TRIES_TO_SEND:
                        raise FleetError(f"could not send the folder, so submit it again: {error}") from None
            time.sleep(2)

    def _find(self) -> KubeJob | None:
        with contextlib.suppress(JobGone):
            return KubeJob(self._api, self._namespace, self._name)
        return None

    def _check_storage(self, wants_results: bool) -> None:
        spec, is_large = self._manifest.job.spec, self._upload and not self._upload.parts
        own_claims = {it.value.get("metadata", {}).get("name") for it in self._manifest.others}
        for claim in {files.claim_name for files in spec.large_files} - {None} - own_claims:
            with explained(
                f"find the claim {claim}", f"make it with `gymfleet upload {self._manifest.path}`"
            ):
                self._core.read_namespaced_persistent_volume_claim(claim, self._namespace, **_TIMEOUT)
        if is_large and spec.suspend:
            raise UsageError(
                f"a folder of over {MAX_PARTS} MB goes through a pod, so submit it without suspend"
            )
        needs_claim = wants_results and not spec.results.names_a_place
        if needs_claim and spec.driver and not self._upload:
            raise UsageError("--output needs spec.output.claimName, to which this job's driver can write")
        try:
            if not (is_large or needs_claim) or default_storage_class(self._api):
                return
        except FleetError:
            return  # the job's conditions will tell
        need = (
            f"a folder that packs to over {MAX_PARTS} MB is kept on a claim; leave more out with .gitignore"
            if is_large
            else "--output needs a volume for the results; set spec.output.claimName or url"
        )
        raise UsageError(f"the cluster has no default StorageClass, and {need}, or have a default class set")

    def _kubectl_apply(self, *options: str) -> None:
        job = self._manifest.document.value
        if self._upload:
            job = job | {"spec": job["spec"] | {"source": {"upload": self._upload.plain()}}}
        items = [*(other.value for other in self._manifest.others), job]
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        kubectl(self._namespace, "apply", "--filename=-", *options, stdin=text.encode())

    def _store_parts(self, job: KubeJob) -> None:
        if not self._upload:
            return
        labels = {names.JOB_LABEL: self._name, names.UPLOAD_LABEL: self._upload.digest[:12]}
        self._archive.seek(0)
        for part in range(self._upload.parts):
            name = names.upload_secret(self._name, self._upload.digest, part)
            body = {
                "metadata": {"name": name, "labels": labels, "ownerReferences": [job.owner_reference]},
                "data": {ARCHIVE_KEY: base64.b64encode(self._archive.read(PART_BYTES)).decode()},
            }
            with explained(f"store the folder in the Secret {name}, so {self._name} cannot start with it"):
                self._put_secret(name, body)

    def _put_secret(self, name: str, body: dict[str, Any]) -> None:
        """One that is there may be of a deleted job of this name, and about to go."""
        try:
            self._core.replace_namespaced_secret(name, self._namespace, body, _request_timeout=120)
        except client.ApiException as error:
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise
            self._core.create_namespaced_secret(self._namespace, body, _request_timeout=120)

    def _remove_unused_parts(self, job: KubeJob) -> None:
        """Those that running pods mount stay until the next submission."""
        volumes = (volume for pod in job.pods() for volume in pod.spec.volumes or () if volume.projected)
        mounted = (each.secret.name for it in volumes for each in it.projected.sources if each.secret)
        used = {name.split("-")[-2] for name in mounted if name.startswith(f"{self._name}-source-")}
        used.add(self._upload.digest[:12] if self._upload else "none")
        label = names.UPLOAD_LABEL
        unused = f"{names.JOB_LABEL}={self._name},{label},{label} notin ({','.join(used)})"
        with explained("delete the Secrets of earlier folders"):
            self._core.delete_collection_namespaced_secret(self._namespace, label_selector=unused, **_TIMEOUT)
