"""Finds out where a simulator hangs."""

import contextlib
import os
import shutil
import subprocess
import sysconfig
import time

from gymfleet.wire.messages import STACK_SIGNAL
from gymfleet.worker.simulator_process import SimulatorProcess

_SPY_SECONDS = 5
_SIGNAL_SECONDS = 1
_MAX_STACK = 8000


def stack_of(process: SimulatorProcess) -> str:
    """The simulator's stack as text, or an empty text if none can be had."""
    if not process.pid:
        return ""
    # py-spy sees native frames and needs no help from the process, but it needs the right to trace.
    return _spied(process.pid, "--native") or _asked(process) or _spied(process.pid, "--nonblocking")


def _spied(pid: int, option: str) -> str:
    program = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or "py-spy"
    try:
        dump = subprocess.check_output(
            [program, "dump", option, f"--pid={pid}"], stderr=subprocess.DEVNULL, timeout=_SPY_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    threads = dump.decode(errors="replace").partition("\n\n")[2].strip()
    return f"Stack (most recent call first):\n{threads}"[:_MAX_STACK] if ".py:" in threads else ""


def _asked(process: SimulatorProcess) -> str:
    """Signals the simulator for its stack. faulthandler answers in the handler, without the GIL."""
    with contextlib.suppress(ProcessLookupError):
        os.kill(process.pid, STACK_SIGNAL)
    deadline, before = time.monotonic() + _SIGNAL_SECONDS, ""
    while time.monotonic() < deadline:
        time.sleep(0.05)
        if before and process.stack == before:
            break
        before = process.stack
    return before
