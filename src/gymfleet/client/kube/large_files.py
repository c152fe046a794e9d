"""Copies the folders in `spec.largeFiles` to their claims and buckets."""

import contextlib
import json
import math
import secrets
import subprocess
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gymfleet.client.kube.api import KubeJob, kubectl, piped_kubectl
from gymfleet.client.kube.folder import add_file
from gymfleet.client.kube.helper_pod import helper_pod
from gymfleet.errors import FleetError, UsageError
from gymfleet.process.signals import checkpoint
from gymfleet.process.waiting import Wait
from gymfleet.spec import names
from gymfleet.spec.model import Spec
from gymfleet.spec.source import LargeFiles
from gymfleet.storage.places import store_at
from gymfleet.storage.store import explained

_UPLOADED = f"{names.GROUP}/uploaded"
_TAKEN = "already has files, and gymfleet never overwrites data unasked; add --replace, or use another path"
# Shell scripts for the helper pod, whose argument is the folder.
_LIST = 'test ! -e "$1" || ls -A "$1"'
_UNPACK = 'rm -rf "$1.arriving"; mkdir -p "$1.arriving"; tar --extract --directory="$1.arriving"'
_MOVE_IN = 'mv -T "$1.arriving" "$1" 2>/dev/null || { cp -rlf "$1.arriving/." "$1"; rm -r "$1.arriving"; }'


def to_bucket(paths: dict[str, Path], files: LargeFiles, replace: bool) -> None:
    """Uploads `paths`, the files by their names, with this machine's credentials."""
    target = store_at(str(files.url), files.endpoint)
    with explained(target, UsageError):
        target.impatient().require_writable()
        if target.entries() and not replace:
            raise UsageError(f"{target} {_TAKEN}")
    for name, path in paths.items():
        checkpoint()
        with explained(path, FleetError, "read"), path.open("rb") as file, explained(target, FleetError):
            target.copy_in(name, file)


def uploaded_to(namespace: str, claim: str) -> list[str] | None:
    """The folders that `upload` has copied to a claim, or None if there is no such claim."""
    text = kubectl(namespace, "get", "persistentvolumeclaim", claim, "--ignore-not-found", "--output=json")
    return json.loads(text)["metadata"].get("annotations", {}).get(_UPLOADED, "").split() if text else None


def ensure_claim(namespace: str, claim: str, size: int) -> None:
    """Makes the claim if it is missing, with room for twice `size` bytes."""
    if uploaded_to(namespace, claim) is None:
        room = {"storage": f"{math.ceil(2 * size / 2**30) or 1}Gi"}
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": room}}
        _create(namespace, "v1", "PersistentVolumeClaim", claim, spec)


def to_claim(
    api: Any, namespace: str, spec: Spec, paths: dict[str, Path], files: LargeFiles, replace: bool
) -> None:
    """Uploads `paths` through a helper pod. The files get their names only once all have arrived."""
    claim = str(files.claim_name)
    volume = {"persistentVolumeClaim": {"claimName": claim}}
    with (
        _suspended_job(api, namespace, spec) as job,
        helper_pod(job, "worker", spec, volume, {"mountPath": "/files"}) as pod,
    ):

        def in_pod(script: str) -> list[str]:
            return ["exec", "--stdin", *pod, "sh", "-ec", script, "sh", f"/files/{files.folder}"]

        if kubectl(namespace, *in_pod(_LIST)) and not replace:
            raise UsageError(f"{files.folder} on the claim {claim} {_TAKEN}")
        _send(paths, namespace, in_pod(_UNPACK))
        kubectl(namespace, *in_pod(_MOVE_IN))
    folders = " ".join(sorted({*(uploaded_to(namespace, claim) or ()), files.folder}))
    kubectl(namespace, "annotate", "--overwrite", "persistentvolumeclaim", claim, f"{_UPLOADED}={folders}")


def _send(paths: dict[str, Path], namespace: str, arguments: list[str]) -> None:
    with piped_kubectl(namespace, arguments, "the files", stdin=subprocess.PIPE, bufsize=0) as copy:
        try:
            with contextlib.suppress(BrokenPipeError), tarfile.open(fileobj=copy.stdin, mode="w|") as archive:
                for name, path in paths.items():
                    checkpoint()
                    add_file(archive, path, name, follow_links=True)
        except OSError as error:
            raise FleetError(f"cannot read {error.filename}: {error.strerror}") from None


@contextlib.contextmanager
def _suspended_job(api: Any, namespace: str, spec: Spec) -> Iterator[KubeJob]:
    """A job without pods, whose status tells the chart's image and defaults, which a user may not read."""
    name = f"upload-{secrets.token_hex(3)}"
    image = {"image": spec.image} if spec.image else {}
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
