"""A player's process and its log, and what that log says about a failure."""

import contextlib
import os
import re
import subprocess
import sys
import threading
from collections import deque

from gymfleet.simulator.problems import EngineFault, RecipeError
from gymfleet.wire.messages import Recipe

FIELD = "spec.env.unity"
_OURS = ("--mlagents-port", "-logfile", "-nographics")
_LOG_LINES, _LOG_CHARACTERS = 300, 8000
_QUIT_SECONDS = 2
# The player dials localhost. gRPC would ask a name server about that, or go through the machine's proxy.
_DIAL_DIRECTLY = {"GRPC_DNS_RESOLVER": "native", "no_grpc_proxy": "localhost,127.0.0.1"}
_WHEN = {"connect": "before it connected", "handshake": "in the handshake", "play": "while playing"}
_AT_THE_START = (
    (
        r"error while loading shared libraries: (\S+?):",
        "it lacks the library {0}; install that in the image, or copy the build's whole folder",
    ),
    (
        r"Data folder not found|There should be '.*_Data'|Failed to load UnityPlayer",
        "its _Data folder or UnityPlayer.so is missing; copy the build's whole folder",
    ),
    (
        r"(?i)(unable to|failed to|could not|cannot) open (x )?display|valid graphics context|"
        r"No supported renderers|Unable to find a supported OpenGL|Desktop is 0 x 0|video subsystem",
        "it got no display or graphics; use rendering.mode xvfb, or a server build in mode none",
    ),
    (
        r"DllNotFoundException.*grpc|Error loading native library",
        "it could not load gRPC's plug-in; build for Linux x86_64, and copy the build's whole folder",
    ),
    (
        r"Couldn't connect to trainer|Will perform inference|communication API version",
        "it gave the connection up and plays by itself; its ML-Agents package must speak protocol 1.x",
    ),
)
_AT_ANY_TIME = ((r"(?m)^(\w*Exception\b.{0,200})", "a script threw {0}"),)
_BY_MOMENT = {
    "connect": "the first scene has no agent whose Behavior Type is Default, or the build has no ML-Agents",
    "handshake": "its ML-Agents package does not fit mlagents-envs 1.1.0, or the scene fails as it loads",
    "play": "a script is stuck, or no agent asks for decisions",
}


class PlayerProcess:
    """Starts the player. mlagents-envs would discard its output, and give it a session of its own."""

    def __init__(self, recipe: Recipe, port: int) -> None:
        settings = recipe.settings
        if taken := next((word for word in settings["args"] if word.lower() in _OURS), None):
            raise RecipeError(f"{FIELD}.args", f"{taken} is set for you; leave it out")
        program = _find(settings["executable"])
        graphics = ["-nographics", "-batchmode"] if recipe.rendering_mode == "none" else []
        port_and_log = ["--mlagents-port", str(port), "-logFile", "/dev/stdout"]
        command = [program, *graphics, *port_and_log, *settings["args"]]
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
        """Kills the player, so that its log is whole, and returns the fault with its likely cause."""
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
                text = line.decode(errors="replace").rstrip()
                self._log.append(text)
                print(f"player: {text}", file=sys.stderr)


def _find(executable: str) -> str:
    path = os.path.abspath(os.path.expanduser(executable))
    if found := next(filter(os.path.isfile, (path, f"{path}.x86_64")), None):
        return found
    what = "is a folder; name the player in it" if os.path.isdir(path) else "does not exist"
    raise RecipeError(f"{FIELD}.executable", f"{path} {what}")


def likely_cause(log: str, moment: str, status: int | None) -> str:
    """Guesses from the log why the player failed. `status` is None if the player was still running."""
    if status == -9:
        return "it was killed, perhaps for lack of memory"
    for pattern, cause in _AT_ANY_TIME if moment == "play" else (*_AT_THE_START, *_AT_ANY_TIME):
        if found := re.search(pattern, log):
            return cause.format(*found.groups())
    if status is not None and moment != "handshake":
        return "it crashed; see its log" if status else "a script called Application.Quit"
    return _BY_MOMENT[moment]
