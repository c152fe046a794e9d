"""`gymfleet run`"""

import argparse
import secrets
import time
from dataclasses import replace
from pathlib import Path

from gymfleet.cli.console import Console
from gymfleet.cli.overrides import located, with_overrides
from gymfleet.errors import FleetError, UsageError
from gymfleet.process.waiting import DEFAULT_WAIT_SECONDS
from gymfleet.spec.load import Manifest, load
from gymfleet.spec.model import RolloutJob
from gymfleet.storage.disk import Disk
from gymfleet.storage.places import store_at
from gymfleet.storage.store import Store
from gymfleet.worker.failure_streak import STRIKES_AT_FIRST


def run_command(arguments: argparse.Namespace, console: Console) -> int:
    """Runs a manifest on this machine. Returns the exit status."""
    arguments.resume |= arguments.resume_changed
    manifest = load(arguments.file)
    manifest = replace(manifest, job=with_overrides(manifest, arguments))
    folder = _output_of(manifest.job, arguments)
    if manifest.job.spec.driver:
        return _train(manifest, folder, arguments, console)
    # Imported late: Ray takes a second to load, and a bad manifest should not wait for it.
    from gymfleet.cli.local_run import LocalRun

    return LocalRun(manifest, folder, arguments, console).play(_start_seconds(manifest))


def _output_of(job: RolloutJob, arguments: argparse.Namespace) -> Store:
    output = job.spec.results
    if place := arguments.output or output.url:
        return store_at(str(place), output.endpoint)
    if arguments.resume:
        raise UsageError("--resume needs --output, the folder of the run to continue")
    return Disk(Path("runs", f"{job.metadata.name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"))


def _start_seconds(manifest: Manifest) -> float:
    """How long the workers may take to be ready."""
    return DEFAULT_WAIT_SECONDS + STRIKES_AT_FIRST * manifest.job.spec.health.start_timeout_seconds


def _train(manifest: Manifest, place: Store, arguments: argparse.Namespace, console: Console) -> int:
    from gymfleet.cli.train import train

    if not isinstance(place, Disk):
        raise UsageError("a driver writes its own files, so --output must be a folder on this machine")
    folder = place.path
    arguments.no_result = {"exit_status": None, "output": str(folder)}
    try:
        return train(manifest, folder, arguments.resume, _start_seconds(manifest), arguments.verbose, console)
    except FleetError as error:
        if error.field:
            raise UsageError(located(error, manifest, arguments), details=error.details) from None
        raise
