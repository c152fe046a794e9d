"""A player's process and its log."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import threading
from collections import deque

from gymfleet.simulator.problems import EngineFault, RecipeError
from gymfleet.simulator.unity.causes import likely_cause
from gymfleet.wire.messages import Recipe

FIELD = "spec.env.unity"
_OURS = ("--mlagents-port", "-logfile", "-nographics")
_LOG_LINES, _LOG_CHARACTERS = 300, 8000
_QUIT_SECONDS = 2
# The player dials localhost. gRPC would ask a name server about that, or go through the machine's proxy.
_DIAL_DIRECTLY = {"GRPC_DNS_RESOLVER": "native", "no_grpc_proxy": "localhost,127.0.0.1"}
_WHEN = {"connect": "before it connected", "handshake": "in the handshake", "play": "while playing"}


class PlayerProcess:
    """mlagents-envs would discard its output, and start it in a session of its own."""

    def __init__(self, recipe: Recipe, port: int) -> None:
        settings = recipe.settings
        if taken := next((word for word in settings["args"] if word.lower() in _OURS), None):
            raise RecipeError(f"{FIELD}.args", f"{taken} is set for you; leave it out")
        program = _find(settings["executable"])
        graphics = ["-nographics", "-batchmode"] if recipe.rendering_mode == "none" else []
        command = [
            program,
            *graphics,
            "--mlagents-port",
            str(port),
            "-logFile",
            "/dev/stdout",
            *settings["args"],
        ]
        self.moment = "connect"
        self._log: deque[str] = deque(maxlen=_LOG_LINES)
        try:
            self._process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=os.environ | _DIAL_DIRECTLY
            )
        except OSError as error:
            cure = "run chmod +x on it" if isinstance(error, PermissionError) else "it must be a Linux build"
            raise RecipeError(
                f"{FIELD}.executable", f"cannot be started ({error.strerror}); {cure}"
            ) from None
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def require_running(self) -> None:
        if (status := self._process.poll()) is not None:
            how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
            raise self.fault("crash", f"{how} {_WHEN[self.moment]}")

    def fault(self, kind: str, what: str) -> EngineFault:
        """It is killed first, so that its log is whole."""
        status = self._process.poll()
        self.stop(0)
        log = "\n".join(self._log.copy())
        cause = likely_cause(log, self.moment, status)
        details = f"The player's log:\n{log[-_LOG_CHARACTERS:]}" if log else "The player's log is empty."
        return EngineFault(kind, f"the Unity player {what}; the likely cause: {cause}", details)

    def stop(self, seconds: float = _QUIT_SECONDS) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        self._process.kill()
        self._process.wait()
        self._reader.join(0.5)

    def _read_log(self) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            while line := output.readline(4096):
                self._log.append(text := line.decode(errors="replace").rstrip())
                print(f"player: {text}", file=sys.stderr)


def _find(executable: str) -> str:
    path = os.path.abspath(os.path.expanduser(executable))
    if found := next(filter(os.path.isfile, (path, f"{path}.x86_64")), None):
        return found
    what = "is a folder; name the player in it" if os.path.isdir(path) else "does not exist"
    raise RecipeError(f"{FIELD}.executable", f"{path} {what}")
