"""The read-only HTTP port through which the kubelet and the operator watch a pod."""

import hmac
import os
import socket
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer

from gymfleet.spec import names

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

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in ip else socket.AF_INET
        # HTTPServer's own does a reverse DNS look-up.
        server_bind = TCPServer.server_bind

    threading.Thread(target=Server((ip, names.STATUS_PORT), Handler).serve_forever, daemon=True).start()
