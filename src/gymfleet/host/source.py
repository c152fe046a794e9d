"""Moves a submitted folder inside the cluster.

`serve` and `receive DIGEST` run in the source pod. `unpack DIGEST PLACE` runs as other pods start.
An archive is asked for by its digest, which only those know who may read the job.
"""

import hashlib
import os
import re
import shutil
import sys
import tarfile
import tempfile
import threading
import time
import urllib.request
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import IO

from gymfleet.process.signals import stop_on_signals
from gymfleet.spec import names, patterns
from gymfleet.worker.status_server import new_server

_UPLOADS = Path(names.UPLOAD_MOUNT)


class _Handler(BaseHTTPRequestHandler):
    timeout = 60

    def do_GET(self) -> None:
        route, _, digest = self.path.removeprefix("/").partition("/")
        if route in ("ready", "status") or (route == "has" and _archive(digest)):
            self._begin(2)
            self.wfile.write(b"{}")
        elif route == "archive" and (path := _archive(digest)):
            with path.open("rb") as file:
                self._begin(os.fstat(file.fileno()).st_size)
                self.connection.sendfile(file)
        else:
            self.send_error(404)

    def log_message(self, *_: object) -> None:
        """Probes would drown the pod's log."""

    def _begin(self, size: int) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(size))
        self.end_headers()


def _archive(digest: str) -> Path | None:
    path = _UPLOADS / f"{digest}.tar.gz"
    return path if re.fullmatch(patterns.SHA256, digest) and path.exists() else None


def serve() -> None:
    """Runs until the pod is told to stop."""
    server = new_server(os.environ[names.POD_IP_VARIABLE], _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    stop_on_signals().wait()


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
    """`place` is a folder with the archive's parts, or the source pod's URL."""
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
    """It waits, since the source pod may be starting or the upload under way."""
    without_proxy, said = urllib.request.build_opener(urllib.request.ProxyHandler({})), ""
    while not _is_whole(file, digest):
        file.seek(0)
        file.truncate()
        try:
            with without_proxy.open(url, timeout=10) as reply:
                shutil.copyfileobj(reply, file)
        except (OSError, HTTPException) as error:
            if str(error) != said:
                print(f"waiting for the job's folder: {(said := str(error))}")
            time.sleep(1)


def _is_whole(file: IO[bytes], digest: str) -> bool:
    file.seek(0)
    found = hashlib.sha256()
    while piece := file.read(2**20):
        found.update(piece)
    return found.hexdigest() == digest


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    if command == "serve":
        serve()
    elif command == "receive":
        receive(*arguments)
    else:
        unpack(*arguments)
