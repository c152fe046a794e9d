"""Starts child processes that cannot outlive us, and ends them with all their descendants."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import threading
from collections import deque
from pathlib import Path
from typing import Any

import psutil

_TETHER = Path(__file__).with_name("tether.py")
_PR_SET_CHILD_SUBREAPER = 36


def python_module(module: str, *args: str) -> list[str]:
    # -P: a user's file in the working directory must not shadow a module that we import.
    return [sys.executable, "-P", "-u", "-m", module, *args]


class Child:
    """A process in a session of its own, whose output is passed on under its name.

    The kernel kills it when the *thread* that started it ends.
    """

    def __init__(self, name: str, command: list[str], echo: bool = True, **options: Any) -> None:
        self.name = name
        self._echo = echo
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-S", _TETHER, str(os.getpid()), *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            **options,
        )
        self._tail: deque[str] = deque(maxlen=20)
        self._reader = threading.Thread(target=self._pass_output_on, daemon=True)
        self._reader.start()

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    @property
    def tail(self) -> str:
        return "\n".join(self._tail.copy())

    @property
    def ending(self) -> str:
        status = self.process.wait()
        if status >= 0:
            return f"exited with status {status}"
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"

    def descendants(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.running:
                return psutil.Process(self.process.pid).children(recursive=True)
        return []

    def wait(self, seconds: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(seconds)

    def stop(self, grace: float = 0) -> None:
        """Gives it `grace` seconds after SIGTERM, then kills it and whatever it started."""
        descendants = self.descendants()
        if grace:
            self.process.terminate()
            self.wait(grace)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        _kill(descendants)
        self.process.wait()
        self._reader.join(1)

    def _pass_output_on(self) -> None:
        assert self.process.stdout
        with self.process.stdout as output:
            while line := output.readline(4096):
                text = line.decode(errors="replace").rstrip()
                self._tail.append(text[:400])
                # Keep reading when nobody listens, or the child would block.
                with contextlib.suppress(OSError):
                    if self._echo:
                        os.write(2, f"[{self.name}] {text}\n".encode())


def adopt_orphans() -> None:
    """Makes this process the parent of any descendant whose own parent dies, so that none escapes."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def reap_orphans(keep: set[int]) -> None:
    """Kills and reaps every child but those in `keep`, and in turn the children they leave."""
    while orphans := [child for child in psutil.Process().children() if child.pid not in keep]:
        _kill(orphans)
        for orphan in orphans:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(orphan.pid, 0)


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
