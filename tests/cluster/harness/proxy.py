"""Asks the API through one `kubectl proxy`. Polling with a kubectl for each look takes a core."""

import http.client
import socket
import subprocess
from pathlib import Path

from tests.support.waiting import wait_for


class Proxy:
    def __init__(self, prefix, env, scratch):
        self._path = Path(scratch, "api.sock")
        command = [*prefix, "kubectl", "proxy", f"--unix-socket={self._path}"]
        self._process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
        wait_for(self._path.exists, "kubectl proxy")

    def read(self, path):
        """Returns the status and the text."""
        return self._ask("GET", path)

    def delete(self, path):
        status, text = self._ask("DELETE", path)
        assert status in (200, 202, 404), f"{path}: {text}"

    def _ask(self, method, path):
        connection = http.client.HTTPConnection("localhost")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.settimeout(120)
            connection.sock.connect(str(self._path))
            connection.request(method, path)
            with connection.getresponse() as response:
                return response.status, response.read().decode(errors="replace")

    def close(self):
        self._process.kill()
        self._process.wait()
        self._path.unlink()
