"""Runs a server's `command` on this machine, as a pod of the operator would on a cluster."""

import os
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from gymfleet.errors import FleetError, PolicyError
from gymfleet.policies.host import PolicyHost
from gymfleet.policies.packing import Endpoint
from gymfleet.process.children import Child, search_path
from gymfleet.process.waiting import backoff
from gymfleet.raycompat.node import is_listening
from gymfleet.spec import names
from gymfleet.worker.driver_command import require_program

_MAX_DEATHS_IN_A_ROW = 3
_GRACE_SECONDS = 5


class ServerProcess(PolicyHost):
    """Starts it again if it ends, or if a call to it runs into the deadline."""

    def __init__(self, server: Endpoint, command: Sequence[str], port: int, folder: Path) -> None:
        self._server, self._command, self._folder = server, list(command), folder
        try:
            require_program(command[0], sys.executable, folder)
        except FleetError as error:
            raise PolicyError(error.message, "server.command") from None
        # Runners would otherwise get their actions from another model.
        if is_listening(f"{names.LOOPBACK}:{port}"):
            raise PolicyError(
                f"something else listens on port {port}; choose another, or use that server by its url",
                "server.port",
            )
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        self._env = {
            "PYTHONUNBUFFERED": "1",
            **inherited,
            "PATH": search_path(sys.executable),
            "PORT": str(port),
        }
        if server.key:
            self._env[names.SERVER_KEY_VARIABLE] = server.key
        self._child: Child | None = None
        self._deaths, self._start_at = 0, 0.0

    def tend(self, versions: set[int]) -> None:
        if (child := self._child) and not child.running:
            child.stop()
            self._child, self._deaths = None, self._deaths + 1
            self._start_at = time.monotonic() + backoff(self._deaths)
            if self._deaths >= _MAX_DEATHS_IN_A_ROW:
                self._deaths, said = 0, self._server.without_key(child.tail)
                last_line = said.strip().rpartition("\n")[2] or "it printed nothing"
                what = f"ended {_MAX_DEATHS_IN_A_ROW} times in a row; at last it {child.ending}: {last_line}"
                raise PolicyError(f"{self._server.name} {what}", details=said)
        if not self._child and time.monotonic() >= self._start_at:
            self._child = Child("server", self._command, echo=False, env=self._env, cwd=self._folder)
            self._start_at = time.monotonic()

    def note(self, answered: bool, missed: bool, timed_out: str) -> None:
        if answered and self._child and self._child.running:
            self._deaths = 0
        # Other runners' calls to its predecessor time out a little later.
        may_be_hung = time.monotonic() - self._start_at > self._server.timeout_seconds
        if timed_out == self._server.url and self._child and may_be_hung:
            self._child.stop()
            self._child = None

    def close(self) -> None:
        if self._child:
            self._child.stop(_GRACE_SECONDS)
        self._child = None
