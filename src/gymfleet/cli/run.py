"""`gymfleet run`"""

import argparse
import os
import secrets
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gymfleet.cli.console import DONE, Console
from gymfleet.cli.local_run import FaultNotes, launched, located, problem_of, resume_of, start_seconds
from gymfleet.cli.tables import summary_table
from gymfleet.errors import FleetError, UsageError
from gymfleet.spec import names
from gymfleet.spec.evaluate import MAX_EPISODES, MAX_VIDEOS_A_TASK, Evaluate
from gymfleet.spec.load import Manifest, load
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.patterns import is_saved_model
from gymfleet.spec.problems import ManifestError
from gymfleet.spec.work import Collect
from gymfleet.storage.disk import Disk
from gymfleet.storage.places import store_at
from gymfleet.storage.store import Store

if TYPE_CHECKING:
    from gymfleet.client.job_collect import JobCollection


def run_command(arguments: argparse.Namespace, console: Console) -> int:
    """Runs a manifest on this machine. Returns the exit status."""
    arguments.resume |= arguments.resume_changed
    manifest = load(arguments.file)
    manifest = replace(manifest, job=_with_overrides(manifest, arguments))
    folder = _output_of(manifest.job, arguments)
    if manifest.job.spec.driver:
        return _train(manifest, folder, arguments, console)
    # Imported late: Ray takes a second to load, and a bad manifest should not wait for it.
    from gymfleet.runs.folder import Destination

    output = Destination(folder, resume_of(arguments), manifest.path)
    if manifest.job.spec.evaluate:
        from gymfleet.cli.evaluate import evaluate

        return evaluate(manifest, output, arguments, console)
    from gymfleet.client.job_collect import JobCollection

    problem = None
    with JobCollection(manifest.job, output) as collection:
        try:
            _collect(collection, manifest, folder, arguments, console)
        except (FleetError, KeyboardInterrupt) as error:
            problem = problem_of(error, manifest, arguments, collection.keep)
    summary = collection.summary()
    if summary.episodes and collection.has_report:
        console.note(f"The report is {folder}/{names.REPORT_FILE}")
    if problem:
        flag = "--resume, or --resume-changed once you have changed code"
        go_on = f"\nTo go on from episode {summary.episodes:,}, add: --output {folder} {flag}"
        can_go_on = summary.episodes and "cannot resume" not in problem.message
        console.error(problem.message, problem.details + (go_on if can_go_on else ""))
    console.json(summary.model_dump() | {"error": problem and problem.message})
    if summary.episodes:
        console.text(summary_table(summary))
    return problem.status if problem else DONE


def _output_of(job: RolloutJob, arguments: argparse.Namespace) -> Store:
    output = job.spec.results
    if place := arguments.output or output.url:
        return store_at(str(place), output.endpoint)
    if arguments.resume:
        raise UsageError("--resume needs --output, the folder of the run to continue")
    return Disk(Path("runs", f"{job.metadata.name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"))


def _with_overrides(manifest: Manifest, arguments: argparse.Namespace) -> RolloutJob:
    spec = manifest.job.spec
    if not (spec.work or arguments.episodes):
        raise ManifestError(
            f"{manifest.path}: has no spec.collect, spec.evaluate or spec.driver, so it is a standing fleet; "
            "pass --episodes N, or use gymfleet.launch from Python"
        )
    changes: dict[str, object] = {"replicas": arguments.replicas or spec.replicas or 1}
    if spec.evaluate:
        changes["evaluate"] = _evaluate_with(spec.evaluate, arguments)
    elif spec.collect or arguments.episodes:
        collect = spec.collect.plain() if spec.collect else {}
        if spec.shared:
            collect["shared"] = spec.shared.plain()
        if arguments.policy and arguments.policy != collect.get("policy"):
            # They describe the policy that it replaces.
            collect = {key: it for key, it in collect.items() if key not in ("policyKwargs", "server")}
        flags = {name: getattr(arguments, name) for name in ("episodes", "policy", "videos")}
        given = {name: value for name, value in flags.items() if value is not None}
        if is_saved_model(arguments.policy):  # as typed, it is not relative to the manifest
            # A final slash may be all that marks a folder.
            given["policy"] = os.path.abspath(arguments.policy) + "/" * arguments.policy.endswith("/")
        if (most := collect.get("maxAttempts")) and given.get("episodes", 0) > most:
            raise UsageError(f"--episodes is more than collect.maxAttempts, which is {most:,}")
        changes |= {"collect": Collect.model_validate(collect | given), "driver": None, "shared": None}
    elif flag := next((name for name in ("policy", "videos", "format") if getattr(arguments, name)), None):
        raise UsageError(f"this job runs spec.driver; to collect with --{flag} instead, add --episodes N")
    if arguments.format and arguments.format != spec.results.format:
        changes["output"] = spec.results.model_copy(update={"format": arguments.format, "lerobot": None})
    return manifest.job.with_spec(**changes)


def _evaluate_with(evaluate: Evaluate, arguments: argparse.Namespace) -> Evaluate:
    if arguments.policy:
        raise UsageError("--policy is for collect; this job scores the policies in spec.evaluate.policies")
    most = {"episodes": len(evaluate.seeds) if evaluate.seeds else MAX_EPISODES, "videos": MAX_VIDEOS_A_TASK}
    given = {name: value for name in most if (value := getattr(arguments, name)) is not None}
    for name, value in given.items():
        if value > most[name]:
            raise UsageError(f"--{name} can be at most {most[name]:,} for each task of this evaluation")
    if evaluate.seeds:
        given["seeds"] = evaluate.seeds[: given.pop("episodes", None)]
    return evaluate.model_copy(update=given)


def _train(manifest: Manifest, place: Store, arguments: argparse.Namespace, console: Console) -> int:
    from gymfleet.cli.train import train

    if not isinstance(place, Disk):
        raise UsageError("a driver writes its own files, so --output must be a folder on this machine")
    folder = place.path
    arguments.no_result = {"exit_status": None, "output": str(folder)}
    try:
        return train(manifest, folder, arguments.resume, start_seconds(manifest), arguments.verbose, console)
    except FleetError as error:
        if error.field:
            raise UsageError(located(error, manifest, arguments), details=error.details) from None
        raise


def _collect(
    collection: "JobCollection",
    manifest: Manifest,
    folder: Store,
    arguments: argparse.Namespace,
    console: Console,
) -> None:
    spec = manifest.job.spec
    assert spec.collect
    if done := collection.summary().episodes:
        console.note(f"{folder} has {done:,} episodes, and {collection.remaining:,} are left to collect")
    if not collection.remaining:
        return
    sys.path.append(os.getcwd())  # for --policy
    with (
        launched(manifest, arguments, console) as fleet,
        console.progress(spec.collect.episodes, collection.made) as bar,
    ):
        if spec.env.can.calls_in:
            console.note(f"Simulators can call in at {fleet.external.url}")
            if not os.environ.get(names.EXTERNAL_TOKEN_VARIABLE):
                console.note(f"with the token {fleet.external.token}; or set {names.EXTERNAL_TOKEN_VARIABLE}")
        collection.run_on(
            fleet, lambda: bar.update(collection.made - bar.n), FaultNotes(folder, console).show
        )
