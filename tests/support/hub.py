"""A stand-in for the Hugging Face Hub on loopback, which serves folders as one repository's revisions."""

import contextlib
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

MODEL = "me/tiny-act"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.asked.append(self.path)
        if self.path.startswith(f"/api/{hub.repository}/"):
            self._describe(hub)
            return
        model, _, rest = unquote(self.path[1:]).partition("/resolve/")
        revision, _, name = rest.partition("/")
        commit = hub.main if revision == "main" else revision
        file = hub.commits[commit] / name if model == hub.repository and commit in hub.commits else None
        body = file.read_bytes() if file and file.is_file() else None
        self.send_response(404 if body is None else 200)
        if body is None:
            self.send_header("X-Error-Code", "EntryNotFound" if file else "RepoNotFound")
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", f'"{hashlib.sha256(body or b"").hexdigest()}"')
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body or b"")

    do_HEAD = do_GET

    def _describe(self, hub):
        """Answers what `snapshot_download` asks first: the commit of `main`, and then its files."""
        folder = hub.commits[hub.main]
        files = [
            {"type": "file", "path": str(path.relative_to(folder)), "size": path.stat().st_size, "oid": ""}
            for path in folder.rglob("*")
            if path.is_file()
        ]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(files if "/tree/" in self.path else {"id": "", "sha": hub.main}).encode())

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self, repository):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repository, self.url = repository, f"http://127.0.0.1:{self.server_port}"
        self.commits, self.main, self.asked = {}, "", []

    def push(self, folder):
        """Returns the new commit, to which `main` then points."""
        self.main = hashlib.sha1(bytes(folder)).hexdigest()
        self.commits[self.main] = folder
        return self.main

    def variables(self, cache):
        return {"HF_ENDPOINT": self.url, "HF_HOME": str(cache)}


@contextlib.contextmanager
def serving_hub(repository=MODEL):
    with Hub(repository) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        yield hub
        hub.shutdown()
