"""Reads from the API through one `kubectl proxy`. Polling with a kubectl for each look takes a core."""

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
        """The status and the text."""
        connection = http.client.HTTPConnection("localhost")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.settimeout(120)
            connection.sock.connect(str(self._path))
            connection.request("GET", path)
            with connection.getresponse() as response:
                return response.status, response.read().decode(errors="replace")

    def close(self):
        self._process.kill()
        self._process.wait()
        self._path.unlink()
