"""Moves a submitted folder inside the cluster.

`serve` and `receive DIGEST` run in the source pod. `unpack DIGEST PLACE` runs as other pods start.
An archive is asked for by its digest, which is known only to those who may read the job.
"""

import hashlib
import os
import re
import shutil
import sys
import tarfile
import tempfile
import time
import urllib.request
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from typing import IO

from gymfleet.process.signals import stop_on_signals
from gymfleet.spec import names, patterns
from gymfleet.worker.status_server import Route, serve_status

_UPLOADS = Path(names.UPLOAD_MOUNT)


def serve() -> None:
    """Serves the stored archive until the pod is told to stop."""
    routes: dict[str, Route] = {
        "ready": lambda _: (200, "{}"),
        "status": lambda _: (200, "{}"),
        "has": lambda digest: (200 if _archive(digest) else 404, "{}"),
        "archive": lambda digest: (200, path) if (path := _archive(digest)) else (404, "{}"),
    }
    serve_status(os.environ[names.POD_IP_VARIABLE], routes)
    stop_on_signals().wait()


def _archive(digest: str) -> Path | None:
    path = _UPLOADS / f"{digest}.tar.gz"
    return path if re.fullmatch(patterns.SHA256, digest) and path.exists() else None


def receive(digest: str) -> None:
    """Stores the archive on standard input. Only the latest is kept, since running pods have their copies."""
    for draft in _UPLOADS.glob("*.draft"):
        draft.unlink()
    with tempfile.NamedTemporaryFile(dir=_UPLOADS, suffix=".draft", delete=False) as file:
        shutil.copyfileobj(sys.stdin.buffer, file)
        if not _is_whole(file, digest):
            sys.exit("the archive did not arrive whole")
        os.fchmod(file.fileno(), 0o644)
        os.fsync(file.fileno())
    kept = Path(file.name).replace(_UPLOADS / f"{digest}.tar.gz")
    for earlier in set(_UPLOADS.glob("*.tar.gz")) - {kept}:
        earlier.unlink()


def unpack(digest: str, place: str) -> None:
    """Unpacks the job's folder from `place`: a folder with the archive's parts, or the source pod's URL."""
    with tempfile.TemporaryFile(dir=names.SOURCE_MOUNT) as file:
        if place.startswith("http:"):
            _download(f"{place}/archive/{digest}", file, digest)
        else:
            for part in sorted(Path(place).glob("[0-9]")):
                file.write(part.read_bytes())
        if not _is_whole(file, digest):
            sys.exit("the job's folder is damaged; run gymfleet submit again")
        file.seek(0)
        with tarfile.open(fileobj=file) as archive:
            archive.extractall(names.SOURCE_MOUNT)


def _download(url: str, file: IO[bytes], digest: str) -> None:
    """Tries until the archive is whole, since the source pod may be starting or the upload under way."""
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    said = ""
    while not _is_whole(file, digest):
        file.seek(0)
        file.truncate()
        try:
            with without_proxy.open(url, timeout=10) as reply:
                shutil.copyfileobj(reply, file)
        except (OSError, HTTPException) as error:
            if str(error) != said:
                said = str(error)
                print(f"waiting for the job's folder: {said}")
            time.sleep(1)


def _is_whole(file: IO[bytes], digest: str) -> bool:
    file.seek(0)
    found: str = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
    return found == digest


if __name__ == "__main__":
    commands: dict[str, Callable[..., None]] = {"serve": serve, "receive": receive, "unpack": unpack}
    commands[sys.argv[1]](*sys.argv[2:])
