"""Copies the folders in `spec.largeFiles` to their claims and buckets."""

import contextlib
import json
import math
import secrets
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gymfleet.client.kube.api import KubeJob, kubectl
from gymfleet.client.kube.folder import add_file
from gymfleet.client.kube.helper_pod import CONTAINER, helper_pod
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
# Each gets the folder as its argument. The first lists what is there already.
_PREPARE = 'test ! -e "$1" || ls -A "$1"'
_UNPACK = 'rm -rf "$1.arriving"; mkdir -p "$1.arriving"; tar --extract --directory="$1.arriving"'
_MOVE_IN = 'mv -T "$1.arriving" "$1" 2>/dev/null || { cp -rlf "$1.arriving/." "$1"; rm -r "$1.arriving"; }'


def to_bucket(paths: dict[str, Path], files: LargeFiles, replace: bool) -> None:
    """With this machine's credentials. `paths` are the files by their names."""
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
    """The folders that `upload` has copied there, or None if there is no such claim."""
    text = kubectl(namespace, "get", "persistentvolumeclaim", claim, "--ignore-not-found", "--output=json")
    return json.loads(text)["metadata"].get("annotations", {}).get(_UPLOADED, "").split() if text else None


def ensure_claim(namespace: str, claim: str, size: int) -> None:
    """Makes it if there is none, with room for twice that many bytes."""
    if uploaded_to(namespace, claim) is None:
        room = {"storage": f"{math.ceil(2 * size / 2**30) or 1}Gi"}
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": room}}
        _create(namespace, "v1", "PersistentVolumeClaim", claim, spec)


def to_claim(
    api: Any, namespace: str, spec: Spec, paths: dict[str, Path], files: LargeFiles, replace: bool
) -> None:
    """The files get their names only once all have arrived."""
    place = f"/files/{files.folder}"
    mount = {"volumeMounts": [{"name": "files", "mountPath": "/files"}]}
    volume = {"persistentVolumeClaim": {"claimName": files.claim_name}}
    with _suspended_job(api, namespace, spec) as job, helper_pod(job, "worker", spec, mount, volume) as pod:
        inside = ["exec", "--stdin", pod, f"--container={CONTAINER}", "--"]
        if kubectl(namespace, *inside, "sh", "-ec", _PREPARE, "sh", place) and not replace:
            raise UsageError(f"{files.folder} on the claim {files.claim_name} {_TAKEN}")
        unpack = ["sh", "-ec", _UNPACK, "sh", place]
        _send(paths, ["kubectl", f"--namespace={namespace}", *inside, *unpack])
        kubectl(namespace, *inside, "sh", "-ec", _MOVE_IN, "sh", place)
    claim = str(files.claim_name)
    folders = " ".join(sorted({*(uploaded_to(namespace, claim) or ()), files.folder}))
    kubectl(namespace, "annotate", "--overwrite", "persistentvolumeclaim", claim, f"{_UPLOADED}={folders}")


def _send(paths: dict[str, Path], command: list[str]) -> None:
    with (
        tempfile.TemporaryFile() as complaints,
        subprocess.Popen(command, stdin=subprocess.PIPE, stderr=complaints, bufsize=0) as copy,
    ):
        try:
            with contextlib.suppress(BrokenPipeError), tarfile.open(fileobj=copy.stdin, mode="w|") as archive:
                for name, path in paths.items():
                    checkpoint()
                    add_file(archive, path, name, follow_links=True)
        except OSError as error:
            raise FleetError(f"cannot read {error.filename}: {error.strerror}") from None
        copy.communicate()
        checkpoint()
        if copy.returncode:
            complaints.seek(0)
            raise FleetError(
                f"could not copy the files: {complaints.read(1000).decode(errors='replace').strip()}"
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
