"""The read-only HTTP port through which the kubelet and the operator watch a pod."""

import hmac
import io
import os
import secrets
import shutil
import socket
import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import TCPServer

from gymfleet.spec import names
from gymfleet.spec.faults import Fault
from gymfleet.spec.reports import FaultTally
from gymfleet.spec.status import LATEST_FAULTS

# A route gets the rest of the path, and returns an HTTP status and a body, which may be a file.
Route = Callable[[str], tuple[int, str | Path]]
_CONTENT_TYPES = {"metrics": "text/plain; version=0.0.4; charset=utf-8", "archive": "application/gzip"}
_SEND_SECONDS = 60


def serve_status(ip: str, routes: Mapping[str, Route], with_key: Mapping[str, Route] | None = None) -> None:
    """Serves the status port in a thread. The first part of a path chooses the route.

    Anyone gets `routes`. A caller that brings the pod's key gets those of `with_key` instead or besides.
    """
    key = os.environ.get(names.STATUS_KEY_VARIABLE, "").encode()
    closed: dict[str, Route] = dict.fromkeys(with_key or (), lambda _: (403, "{}"))
    for_anyone, for_key_holders = {**closed, **routes}, {**routes, **(with_key or {})}

    class Handler(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            first, _, rest = self.path.removeprefix("/").partition("/")
            brought = self.headers.get(names.STATUS_KEY_HEADER, "").encode()
            allowed = for_key_holders if key and hmac.compare_digest(brought, key) else for_anyone
            status, body = allowed.get(first, lambda _: (404, "{}"))(rest)
            with body.open("rb") if isinstance(body, Path) else io.BytesIO(body.encode()) as file:
                self.send_response(status)
                self.send_header("Content-Type", _CONTENT_TYPES.get(first, "application/json"))
                self.send_header("Content-Length", str(file.seek(0, os.SEEK_END)))
                self.end_headers()
                file.seek(0)
                self.connection.settimeout(_SEND_SECONDS)
                shutil.copyfileobj(file, self.wfile)

        def log_message(self, *_: object) -> None:
            """Probes would drown the pod's log."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in ip else socket.AF_INET
        request_queue_size = 128
        # HTTPServer's own does a reverse DNS look-up.
        server_bind = TCPServer.server_bind

    threading.Thread(target=Server((ip, names.STATUS_PORT), Handler).serve_forever, daemon=True).start()


class FaultLog:
    """The faults that one process has seen, and the route by which the operator collects them."""

    def __init__(self) -> None:
        self._id = secrets.token_hex(4)
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        # More than are listed, so that a report is still here when the operator comes back for it.
        self._latest: deque[Fault] = deque(maxlen=4 * LATEST_FAULTS)

    def add(self, fault: Fault) -> None:
        with self._lock:
            self._counts[fault.kind] += 1
            self._latest.append(fault)

    def tally(self) -> FaultTally:
        with self._lock:
            latest = [fault.brief() for fault in list(self._latest)[-LATEST_FAULTS:]]
            return FaultTally(log=self._id, counts=dict(self._counts), latest=latest)

    def route(self, fault_id: str) -> tuple[int, str]:
        with self._lock:
            fault = next((fault for fault in self._latest if fault.id == fault_id), None)
        return (200, fault.model_dump_json()) if fault else (404, "{}")
