"""`gymfleet run` for a job with `driver`."""

import json
import os
from pathlib import Path

from gymfleet.cli.console import DONE, FAILED, Console
from gymfleet.client.local.workers import local_workers
from gymfleet.errors import FleetError, UsageError
from gymfleet.process.children import describe_ending
from gymfleet.process.signals import interrupted
from gymfleet.raycompat.node import local_driver_environment
from gymfleet.spec import names
from gymfleet.spec.load import Manifest
from gymfleet.storage.store import explained
from gymfleet.worker.driver_command import run_trainer

_GRACE_SECONDS = 25


def train(
    manifest: Manifest, folder: Path, resume: bool, wait: float, verbose: bool, console: Console
) -> int:
    """Starts the workers, and runs the job's command beside them. Returns the exit status."""
    spec = manifest.job.spec
    assert spec.driver
    with explained(folder, UsageError, "use"):
        if resume and not folder.is_dir():
            raise UsageError(f"--resume needs the folder of an earlier run, and {folder} is none")
        if not resume and folder.exists() and any(folder.iterdir()):
            raise UsageError(f"{folder} is not empty; choose a new folder, or add --resume to go on in it")
    console.note(f"Starting {spec.env.label} on {spec.replicas} worker{'s' * (spec.replicas != 1)}")
    with local_workers(manifest, wait, verbose) as started:
        with explained(folder, UsageError, "make"):
            folder.mkdir(parents=True, exist_ok=True)
        console.note(f"{names.OUTPUT_VARIABLE} is {folder}")
        env = started.env | {
            names.COMMAND_VARIABLE: json.dumps(spec.driver.command),
            names.OUTPUT_VARIABLE: os.path.abspath(folder),
            **local_driver_environment(started.address, started.layout.root),
        }
        status = run_trainer(
            spec.driver.command,
            started.python,
            started.source.folder,
            env,
            lambda: interrupted() or started.manager.poll() is not None,
            _GRACE_SECONDS,
            stdout=console.passed_on,
        )
    if interrupted():
        console.note(f"To give the command the same folder again, add: --output {folder} --resume")
        raise KeyboardInterrupt
    if status is None:
        raise FleetError("the local fleet has stopped; --verbose shows why")
    problem = f"spec.driver.command {describe_ending(status)}" if status else None
    if problem:
        console.error(problem)
    console.json({"exit_status": status, "output": str(folder), "error": problem})
    return FAILED if problem else DONE
