"""A proxy on loopback in front of MinIO, which answers as other servers and bad networks do."""

import contextlib
import http.client
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

_PIECES = 16


class Exchange(BaseHTTPRequestHandler):
    """One request. The server's `rule` gets it, and may answer it; if not, MinIO does."""

    def _handle(self):
        self.is_answered = False
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with contextlib.suppress(ConnectionError):
            self.server.rule(self)
            if not self.is_answered:
                self.answer(*self.ask_minio())

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _handle

    def ask_minio(self):
        """Returns the status, the body and the headers."""
        with contextlib.closing(http.client.HTTPConnection(self.server.minio)) as minio:
            minio.request(self.command, self.path, self.body, dict(self.headers))
            reply = minio.getresponse()
            left_out = ("transfer-encoding", "connection")
            headers = {name: value for name, value in reply.getheaders() if name.lower() not in left_out}
            return reply.status, reply.read(), headers

    def refuse(self, status, code):
        self.answer(status, f"<Error><Code>{code}</Code><Message>Injected</Message></Error>".encode())

    def answer(self, status, body, headers=None, pause=lambda: None):
        """`pause` is called before each piece of the body."""
        self.is_answered = True
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body), "Connection": "close"} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        size = len(body) // _PIECES + 1
        for start in range(0, len(body) if self.command != "HEAD" else 0, size):
            pause()
            self.wfile.write(body[start : start + size])

    def trickle(self, seconds):
        """Sends MinIO's answer, spread over that time."""
        self.answer(*self.ask_minio(), pause=lambda: time.sleep(seconds / _PIECES))


@contextlib.contextmanager
def proxy_to(endpoint, rule=lambda exchange: None):
    """Yields the server, which has `endpoint`, and a `rule` that may be replaced."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Exchange) as proxy:
        proxy.minio, proxy.rule = urlsplit(endpoint).netloc, rule
        proxy.endpoint = f"http://127.0.0.1:{proxy.server_port}"
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
