"""Copies the folders in `spec.largeFiles` to their claims and buckets."""

import contextlib
import json
import math
import os
import secrets
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gymfleet.errors import FleetError, UsageError
from gymfleet.kube.api import KubeJob, kubectl
from gymfleet.kube.folder import add_file
from gymfleet.kube.helper_pod import CONTAINER, helper_pod
from gymfleet.process.signals import checkpoint
from gymfleet.process.waiting import Wait
from gymfleet.spec import names
from gymfleet.spec.model import Spec
from gymfleet.spec.source import LargeFiles
from gymfleet.storage.disk import Disk
from gymfleet.storage.places import copy_files, store_at
from gymfleet.storage.store import explained

_TAKEN = "already has files, and gymfleet never overwrites data unasked; add --replace, or use another path"


def to_bucket(folder: Path, files: LargeFiles, replace: bool) -> None:
    """With this machine's credentials."""
    target = store_at(str(files.url), files.endpoint)
    with explained(target, UsageError):
        target.impatient().require_writable()
        if target.entries() and not replace:
            raise UsageError(f"{target} {_TAKEN}")
    copy_files(Disk(folder), target)


def to_claim(api: Any, namespace: str, spec: Spec, folder: Path, files: LargeFiles, replace: bool) -> None:
    """Makes the claim if there is none, with room for twice the files."""
    claim, place = str(files.claim_name), f"/files/{files.folder}"
    if not kubectl(namespace, "get", "persistentvolumeclaim", claim, "--ignore-not-found", "--output=name"):
        gib = math.ceil(2 * sum(Disk(folder).sizes().values()) / 2**30) or 1
        request = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": f"{gib}Gi"}}}
        _create(namespace, "v1", "PersistentVolumeClaim", claim, request)
    mount = {"volumeMounts": [{"name": "files", "mountPath": "/files"}]}
    volume = {"persistentVolumeClaim": {"claimName": claim}}
    with _suspended_job(api, namespace, spec) as job, helper_pod(job, "worker", spec, mount, volume) as pod:
        inside = ["exec", "--stdin", pod, f"--container={CONTAINER}", "--"]
        if (
            kubectl(namespace, *inside, "sh", "-c", 'mkdir -p "$1" && ls -A "$1"', "sh", place)
            and not replace
        ):
            raise UsageError(f"{files.folder} on the claim {claim} {_TAKEN}")
        unpack = ["tar", "--extract", "--no-overwrite-dir", f"--directory={place}"]
        _send(folder, ["kubectl", f"--namespace={namespace}", *inside, *unpack])


def _send(folder: Path, command: list[str]) -> None:
    with (
        tempfile.TemporaryFile() as complaints,
        subprocess.Popen(command, stdin=subprocess.PIPE, stderr=complaints, bufsize=0) as copy,
    ):
        try:
            with contextlib.suppress(BrokenPipeError), tarfile.open(fileobj=copy.stdin, mode="w|") as archive:
                for place, _, files in os.walk(folder, followlinks=True):
                    for path in (Path(place, name) for name in files):
                        checkpoint()
                        add_file(archive, path, path.relative_to(folder).as_posix(), follow_links=True)
        except OSError as error:
            raise FleetError(f"cannot read {error.filename}: {error.strerror}") from None
        copy.communicate()
        checkpoint()
        if copy.returncode:
            complaints.seek(0)
            raise FleetError(
                f"could not copy {folder}: {complaints.read(1000).decode(errors='replace').strip()}"
            )


@contextlib.contextmanager
def _suspended_job(api: Any, namespace: str, spec: Spec) -> Iterator[KubeJob]:
    """It starts no pod. Its status tells the chart's image and defaults, which a user may not read."""
    name, image = f"upload-{secrets.token_hex(3)}", {"image": spec.image} if spec.image else {}
    _create(namespace, names.API_VERSION, names.KIND, name, {"env": {"id": "none"}, "suspend": True, **image})
    try:
        wait = Wait(60)
        while not (job := KubeJob(api, namespace, name)).status.pinned:
            wait.check(lambda: "the operator does not answer; try gymfleet doctor")
            time.sleep(0.3)
        yield job
    finally:
        kubectl(namespace, "delete", f"{names.PLURAL}.{names.GROUP}", name, "--wait=false")


def _create(namespace: str, version: str, kind: str, name: str, spec: dict[str, Any]) -> None:
    body = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}
    kubectl(namespace, "create", "--filename=-", stdin=json.dumps(body).encode())
