"""A stand-in for a W&B server, with the few answers that its client needs to log to a run and resume it."""

import contextlib
import gzip
import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_PROJECT = {"id": "1", "name": "robots", "entity": {"id": "1", "name": "team"}}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = json.loads(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        if self.path.endswith("/file_stream"):
            lines = (request.get("files") or {}).get("wandb-history.jsonl", {}).get("content", [])
            self.server.rows[self.path.split("/")[-2]] += map(json.loads, lines)
            answer = {}
        else:
            answer = {"data": self._data(request["query"], request.get("variables") or {})}
        body = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _data(self, query, variables):
        run = {"id": variables.get("name"), "name": variables.get("name"), "project": _PROJECT}
        if "upsertBucket" in query:
            return {"upsertBucket": {"bucket": run}}
        if "historyTail" in query:
            rows = self.server.rows.get(run["name"])
            return {"model": _PROJECT | {"bucket": run | _history(rows) if rows else None}}
        if "createRunFiles" in query:
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}
        return {"viewer": {"id": "1", "entity": "team", "username": "user"}}

    def log_message(self, *_):
        pass


def _history(rows):
    return {
        "historyLineCount": len(rows),
        "historyTail": json.dumps([json.dumps(rows[-1])]),
        "summaryMetrics": json.dumps(rows[-1]),
        "eventsLineCount": 0,
        "eventsTail": "[]",
        "logLineCount": 0,
        "config": "{}",
        "wandbConfig": '{"t": 1}',
    }


@contextlib.contextmanager
def serving_wandb():
    """Yields the server's URL, and the rows that it has got, by run."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.rows = defaultdict(list)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", server.rows
        finally:
            server.shutdown()
