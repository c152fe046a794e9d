"""Runs the command of `spec.driver`, in a pod or on this machine."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path

from gymfleet.errors import FleetError
from gymfleet.process import reaper
from gymfleet.process.children import search_path, start_under_reaper
from gymfleet.simulator.lookup import EXTRA_PATH_VARIABLE


def run_trainer(
    command: list[str],
    python: str,
    folder: Path,
    env: Mapping[str, str],
    must_stop: Callable[[], bool],
    grace: float,
    stdout: int | None = None,
) -> int | None:
    """Returns the command's exit status, or None if it had to stop, with `grace` seconds after SIGTERM."""
    imports = filter(None, (str(folder), env.get(EXTRA_PATH_VARIABLE), env.get("PYTHONPATH")))
    env = {
        "PYTHONUNBUFFERED": "1",
        **env,
        "PATH": search_path(python),
        "PYTHONPATH": os.pathsep.join(imports),
    }
    require_program(command[0], python, folder)
    process = start_under_reaper(command, env, cwd=folder, stdout=stdout)
    try:
        while not must_stop():
            with contextlib.suppress(subprocess.TimeoutExpired):
                return process.wait(0.1)
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(grace)
        return None
    finally:
        process.send_signal(reaper.KILL_ALL)
        process.wait()


def require_program(program: str, python: str, folder: Path) -> None:
    """Raises unless the first word of `spec.driver.command` can be run."""
    if not shutil.which(folder / program if os.sep in program else program, path=search_path(python)):
        hint = "; to run a script, use [python, SCRIPT]" if program.endswith(".py") else ""
        if " " in program:
            hint = "; give each argument as an item of the list"
        raise FleetError(f"{program!r:.100} is not a program that can be run{hint}", "spec.driver.command")
