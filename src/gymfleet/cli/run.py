"""`gymfleet run`"""

import argparse
import contextlib
import os
import secrets
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gymfleet.agent.failure_streak import STRIKES_AT_FIRST
from gymfleet.cli.console import BAD_INPUT, DONE, FAILED, INTERRUPTED, Console, summary_table
from gymfleet.errors import EnvError, FleetError, PolicyError, UsageError
from gymfleet.process.waiting import DEFAULT_WAIT_SECONDS
from gymfleet.spec import names
from gymfleet.spec.faults import Fault
from gymfleet.spec.load import Manifest, load
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.patterns import is_saved_model
from gymfleet.spec.problems import ManifestError
from gymfleet.spec.work import Collect

if TYPE_CHECKING:
    from gymfleet.datasets.folder import Resume
    from gymfleet.jobs.collect import Collection

_FAULTS_SHOWN = 20


def run_command(arguments: argparse.Namespace, console: Console) -> int:
    """Runs a manifest on this machine. Returns the exit status."""
    arguments.resume |= arguments.resume_changed
    if arguments.resume and not arguments.output:
        raise UsageError("--resume needs --output, the folder of the run to continue")
    manifest = load(arguments.file)
    manifest = replace(manifest, job=_with_overrides(manifest, arguments))
    folder = arguments.output or Path(
        "runs", f"{manifest.job.metadata.name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    )
    if manifest.job.spec.driver:
        return _train(manifest, folder, arguments, console)
    # Imported late: Ray takes a second to load, and a bad manifest should not wait for it.
    from gymfleet.jobs.collect import Collection

    status, problem, details = DONE, None, ""
    resume: Resume = "changed" if arguments.resume_changed else "asked" if arguments.resume else "never"
    with Collection(manifest.job, folder, resume) as collection:
        try:
            _collect(collection, manifest, folder, arguments.verbose, console)
        except FleetError as error:
            status = BAD_INPUT if error.field or isinstance(error, UsageError) else FAILED
            problem, details = _located(error, manifest, arguments), error.details
            if (
                isinstance(error, EnvError)
                and error.fault
                and not error.field
                and manifest.job.spec.env.can.seeds_episodes
            ):
                with contextlib.suppress(FleetError):
                    details += (
                        f"\nTo run it again: gymfleet replay {collection.keep(error.fault, always=True)}"
                    )
        except KeyboardInterrupt:
            status, problem = INTERRUPTED, "interrupted"
    summary = collection.summary()
    if problem and summary.episodes and "cannot resume" not in problem:
        flag = "--resume, or --resume-changed once you have changed code"
        details += f"\nTo go on from episode {summary.episodes:,}, add: --output {folder} {flag}"
    if summary.episodes and (report := folder / names.REPORT_FILE).exists():
        console.note(f"The report is {report}")
    if problem:
        console.error(problem, details)
    console.json(summary.model_dump() | {"error": problem})
    if summary.episodes:
        console.text(summary_table(summary))
    return status


def _with_overrides(manifest: Manifest, arguments: argparse.Namespace) -> RolloutJob:
    spec = manifest.job.spec
    if not (spec.work or arguments.episodes):
        raise ManifestError(
            f"{manifest.path}: has no spec.collect or spec.driver, so it is a standing fleet; "
            "pass --episodes N, or use gymfleet.launch from Python"
        )
    changes: dict[str, object] = {"replicas": arguments.replicas or spec.replicas or 1}
    if spec.collect or arguments.episodes:
        collect = spec.collect.plain() if spec.collect else {}
        if spec.shared:
            collect["shared"] = spec.shared.plain()
        if arguments.policy and arguments.policy != collect.get("policy"):
            # They describe the policy that it replaces.
            collect = {key: it for key, it in collect.items() if key not in ("policyKwargs", "server")}
        flags = {name: getattr(arguments, name) for name in ("episodes", "policy", "videos")}
        given = {name: value for name, value in flags.items() if value is not None}
        if is_saved_model(arguments.policy):  # as typed, it is not relative to the manifest
            given["policy"] = os.path.abspath(arguments.policy)
        changes |= {"collect": Collect.model_validate(collect | given), "driver": None, "shared": None}
    elif arguments.policy or arguments.videos:
        flag = "--policy" if arguments.policy else "--videos"
        raise UsageError(f"this job runs spec.driver; to collect with {flag} instead, add --episodes N")
    return manifest.job.model_copy(update={"spec": spec.model_copy(update=changes)})


def _train(manifest: Manifest, folder: Path, arguments: argparse.Namespace, console: Console) -> int:
    from gymfleet.cli.train import train

    arguments.no_result = {"exit_status": None, "output": str(folder)}
    try:
        return train(manifest, folder, arguments.resume, _start_seconds(manifest), arguments.verbose, console)
    except FleetError as error:
        if error.field:
            raise UsageError(_located(error, manifest, arguments), details=error.details) from None
        raise


def _start_seconds(manifest: Manifest) -> float:
    return DEFAULT_WAIT_SECONDS + STRIKES_AT_FIRST * manifest.job.spec.health.start_timeout_seconds


def _collect(
    collection: "Collection", manifest: Manifest, folder: Path, verbose: bool, console: Console
) -> None:
    from gymfleet.client.launch import launch_manifest

    spec = manifest.job.spec
    shown: set[str] = set()
    assert spec.collect

    def show(fault: Fault) -> None:
        if fault.message in shown or len(shown) >= _FAULTS_SHOWN:
            return
        shown.add(fault.message)
        console.note(f"gymfleet: {fault.kind}: {fault.headline}")
        console.note(
            f"  report: {folder / names.FAULTS_FOLDER / fault.id}.json; repeats go only to that folder"
        )

    if done := collection.summary().episodes:
        console.note(f"{folder} has {done:,} episodes, and {collection.remaining:,} are left to collect")
    if not collection.remaining:
        return
    sys.path.append(os.getcwd())  # for --policy
    console.note(f"Starting {spec.env.label} on {spec.replicas} worker{'s' * (spec.replicas != 1)}")
    with (
        launch_manifest(manifest, wait_timeout=_start_seconds(manifest), verbose=verbose) as fleet,
        console.progress(spec.collect.episodes, done) as bar,
    ):
        if spec.env.can.calls_in:
            console.note(f"Simulators can call in at {fleet.external.url}")
            if not os.environ.get(names.EXTERNAL_TOKEN_VARIABLE):
                console.note(f"with the token {fleet.external.token}; or set {names.EXTERNAL_TOKEN_VARIABLE}")
        collection.run(fleet, bar.update, show)


def _located(error: FleetError, manifest: Manifest, arguments: argparse.Namespace) -> str:
    if error.field and isinstance(error, PolicyError) and arguments.policy:
        return f"--policy: {error.message}"
    if error.field == "spec.replicas" and arguments.replicas:
        return f"--replicas: {error.message}"
    return f"{manifest.locate(error.field)}: {error.headline}" if error.field else error.message
