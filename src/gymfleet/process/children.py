"""Starts child processes that cannot outlive us, and ends them with all their descendants."""

import contextlib
import functools
import logging
import os
import signal
import subprocess
import sys
import sysconfig
import threading
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

import psutil

from gymfleet.process import reaper

# Given a level, this logger takes the children's output, which otherwise goes straight to stderr.
output_log = logging.getLogger("gymfleet.output")
_TAIL_LINES = 40
# A process inside a stuck driver call cannot be killed, and must not hold its replacement up.
_DEATH_SECONDS = 10


def search_path(python: str) -> str:
    """A PATH on which `python` is that interpreter, and which has the programs of this one too."""
    folders = [os.path.dirname(python), sysconfig.get_path("scripts"), *os.get_exec_path()]
    return os.pathsep.join(dict.fromkeys(folders))


def python_module(module: str, *args: str, python: str = sys.executable) -> list[str]:
    """The command that runs a module."""
    # -P: a user's file in the working directory must not shadow a module that we import.
    return [python, "-P", "-u", "-m", module, *args]


def start_under_reaper(command: list[str], env: Mapping[str, str], **options: Any) -> subprocess.Popen[bytes]:
    """Starts a command, and returns its reaper's process, which ends as the command ends."""
    options.setdefault("start_new_session", True)
    return subprocess.Popen(
        [sys.executable, "-I", "-S", reaper.__file__, str(os.getpid())],
        env={**env, reaper.COMMAND_VARIABLE: b"\0".join(map(os.fsencode, command)).hex()},
        **options,
    )


def describe_ending(status: int) -> str:
    """A process's exit status in words."""
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


class Child:
    """A process under a reaper, in a session of its own, whose output is passed on under its name."""

    def __init__(
        self,
        name: str,
        command: list[str],
        echo: bool = True,
        env: Mapping[str, str] = os.environ,
        **options: Any,
    ) -> None:
        self.name = name
        self._echo = echo
        self.process = start_under_reaper(
            command,
            env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            **options,
        )
        self._tail: deque[str] = deque(maxlen=_TAIL_LINES)
        self._reader = threading.Thread(target=self._pass_output_on, daemon=True)
        self._reader.start()

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    @property
    def tail(self) -> str:
        """The last lines of output. Once the child has ended, these include the very last."""
        if not self.running:
            self._reader.join(_DEATH_SECONDS)  # the reader can be a whole pipe behind
        return "\n".join(self._tail.copy())

    @property
    def ending(self) -> str:
        return describe_ending(self.process.wait())

    def descendants(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.running:
                return psutil.Process(self.process.pid).children(recursive=True)
        return []

    def recent_descendants(self) -> list[psutil.Process]:
        """The descendants as of up to a second ago, so that all children share one reading of /proc."""
        children = _children_by_parent(int(time.monotonic()))
        family = []
        pids = list(children.get(self.process.pid, ()))
        for pid in pids:
            pids += (child for child in children.get(pid, ()) if child not in pids)
            with contextlib.suppress(psutil.NoSuchProcess):
                family.append(psutil.Process(pid))
        return family

    def wait(self, seconds: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)

    def stop(self, grace: float = 0) -> None:
        """Gives the child `grace` seconds after SIGTERM, then kills it and whatever it started."""
        if grace:
            self.process.terminate()
            self.wait(grace)
        self.process.send_signal(reaper.KILL_ALL)
        self.process.send_signal(signal.SIGCONT)
        self.wait(_DEATH_SECONDS)
        with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS gives that for zombies
            os.killpg(self.process.pid, signal.SIGKILL)  # in case the reaper itself was killed
        self.process.wait()
        self._reader.join(1)

    def _pass_output_on(self) -> None:
        assert self.process.stdout
        with self.process.stdout as output:
            while line := output.readline(4096):
                text = line.decode(errors="replace").rstrip()
                self._tail.append(text[:400])
                if self._echo and output_log.level:
                    output_log.info(text, extra={"source": self.name})
                elif self._echo:
                    # Keep reading when nobody listens, or the child would block.
                    with contextlib.suppress(OSError):
                        os.write(2, f"[{self.name}] {text}\n".encode())


@functools.lru_cache(maxsize=1)
def _children_by_parent(_second: int) -> dict[int | None, list[int]]:
    children: dict[int | None, list[int]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        children.setdefault(reaper.parent_of(pid), []).append(int(pid))
    return children


def reap_orphans(keep: set[int]) -> None:
    """Kills and reaps every child but those in `keep`, and in turn the children they leave."""
    while orphans := [child for child in psutil.Process().children() if child.pid not in keep]:
        kill_all(orphans)
        for orphan in orphans:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(orphan.pid, 0)


def kill_all(processes: list[psutil.Process]) -> None:
    """Kills these processes, passing over any that have ended."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def is_alive(pid: int) -> bool:
    """Whether the process exists and is no zombie."""
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
