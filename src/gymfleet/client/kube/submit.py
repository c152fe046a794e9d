"""Applies a manifest with its folder, once it is known that the cluster will take both."""

import contextlib
import json
import secrets
import warnings
from typing import Any

from gymfleet.client.kube.api import KubeJob, default_storage_class, kubectl, no_such_namespace
from gymfleet.client.kube.large_files import uploaded_to
from gymfleet.client.kube.stored_folder import StoredFolder, remove_unused_secrets
from gymfleet.errors import FleetError, JobGone, UsageError
from gymfleet.spec import names
from gymfleet.spec.changes import RULES_ON_CHANGES
from gymfleet.spec.load import Manifest
from gymfleet.spec.source import MAX_PARTS


class Submission:
    """One submission of a manifest. `folder` is None for a job that names a source of its own."""

    def __init__(self, api: Any, namespace: str, manifest: Manifest, folder: StoredFolder | None) -> None:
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
            self._folder.store_if_small(earlier)
        self._kubectl_apply(self._name)
        job = KubeJob(self._api, self._namespace, self._name)
        if self._folder and not earlier:
            self._folder.store_if_small(job)
        if earlier and earlier.spec.upload:
            remove_unused_secrets(job)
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
        if self._folder:
            self._folder.try_secrets(self._api, self._namespace)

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
