"""The read-only HTTP port through which the kubelet and the operator watch a pod."""

import hmac
import os
import secrets
import socket
import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer

from gymfleet.spec import names
from gymfleet.spec.faults import Fault
from gymfleet.spec.reports import FaultTally
from gymfleet.spec.status import LATEST_FAULTS

Route = Callable[[str], tuple[int, str]]
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def serve_status(ip: str, routes: Mapping[str, Route], with_key: Mapping[str, Route] | None = None) -> None:
    """A route is the first part of a path. It gets the rest, and returns an HTTP status and a body.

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
            status, text = allowed.get(first, lambda _: (404, "{}"))(rest)
            body = text.encode()
            self.send_response(status)
            self.send_header("Content-Type", _METRICS_TYPE if first == "metrics" else "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            """Probes would drown the pod's log."""

    threading.Thread(target=new_server(ip, Handler).serve_forever, daemon=True).start()


def new_server(ip: str, handler: type[BaseHTTPRequestHandler]) -> ThreadingHTTPServer:
    """On the status port."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in ip else socket.AF_INET
        request_queue_size = 128
        # HTTPServer's own does a reverse DNS look-up.
        server_bind = TCPServer.server_bind

    return Server((ip, names.STATUS_PORT), handler)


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
