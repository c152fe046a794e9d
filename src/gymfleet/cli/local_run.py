"""What `gymfleet run` does alike for `collect` and `evaluate`."""

import argparse
import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from gymfleet.cli.console import BAD_INPUT, FAILED, INTERRUPTED, Console
from gymfleet.errors import EnvError, FleetError, PolicyError, UsageError
from gymfleet.process.waiting import DEFAULT_WAIT_SECONDS
from gymfleet.spec import names
from gymfleet.spec.faults import Fault
from gymfleet.spec.load import Manifest
from gymfleet.worker.failure_streak import STRIKES_AT_FIRST

if TYPE_CHECKING:
    from gymfleet.client.fleet import Fleet
    from gymfleet.runs.folder import Resume

_FAULTS_SHOWN = 20


class Problem(NamedTuple):
    """Why a run has failed, and the exit status for that."""

    status: int
    message: str
    details: str = ""


class FaultNotes:
    """Tells of each fault that is unlike the earlier ones."""

    def __init__(self, folder: object, console: Console) -> None:
        self._folder, self._console, self._shown = folder, console, set[str]()

    def show(self, fault: Fault) -> None:
        if fault.message in self._shown or len(self._shown) >= _FAULTS_SHOWN:
            return
        self._shown.add(fault.message)
        self._console.note(f"gymfleet: {fault.kind}: {fault.headline}")
        report = f"{self._folder}/{names.FAULTS_FOLDER}/{fault.id}"
        self._console.note(f"  report: {report}.json; repeats go only to that folder")


def resume_of(arguments: argparse.Namespace) -> "Resume":
    """What the flags allow."""
    return "changed" if arguments.resume_changed else "asked" if arguments.resume else "never"


def start_seconds(manifest: Manifest) -> float:
    """How long the workers may take to be ready."""
    return DEFAULT_WAIT_SECONDS + STRIKES_AT_FIRST * manifest.job.spec.health.start_timeout_seconds


def launched(manifest: Manifest, arguments: argparse.Namespace, console: Console) -> "Fleet":
    """The manifest's fleet, once it is ready."""
    from gymfleet.client.launch import launch_manifest

    spec = manifest.job.spec
    console.note(f"Starting {spec.env.label} on {spec.replicas} worker{'s' * (spec.replicas != 1)}")
    return launch_manifest(manifest, wait_timeout=start_seconds(manifest), verbose=arguments.verbose)


def problem_of(
    error: BaseException,
    manifest: Manifest,
    arguments: argparse.Namespace,
    keep: Callable[[Fault, bool], str | None],
) -> Problem:
    """For a FleetError or Ctrl-C. `keep` saves the report of a fault that has ended the run."""
    if not isinstance(error, FleetError):
        return Problem(INTERRUPTED, "interrupted")
    details = error.details
    if (
        isinstance(error, EnvError)
        and error.fault
        and not error.field
        and manifest.job.spec.env.can.seeds_episodes
    ):
        with contextlib.suppress(FleetError):
            report = str(keep(error.fault, True))
            hint = (
                "Its report, for gymfleet replay, is"
                if "://" in report
                else "To run it again: gymfleet replay"
            )
            details += f"\n{hint} {report}"
    status = BAD_INPUT if error.field or isinstance(error, UsageError) else FAILED
    return Problem(status, located(error, manifest, arguments), details)


def located(error: FleetError, manifest: Manifest, arguments: argparse.Namespace) -> str:
    """The error's headline, after the flag or the manifest's line that is to blame."""
    if error.field and isinstance(error, PolicyError) and arguments.policy:
        return f"--policy: {error.message}"
    if error.field == "spec.replicas" and arguments.replicas:
        return f"--replicas: {error.message}"
    return f"{manifest.locate(error.field)}: {error.headline}" if error.field else error.message
