"""`gymfleet run`"""

import argparse
import os
import secrets
import sys
import time
from pathlib import Path

from gymfleet.cli.console import Console
from gymfleet.errors import FleetError, PolicyError, UsageError
from gymfleet.host.signals import interrupt_on_signals
from gymfleet.spec.load import Manifest, load
from gymfleet.spec.model import Collect, RolloutJob
from gymfleet.spec.problems import ManifestError

DONE, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


def run_command(arguments: argparse.Namespace) -> int:
    interrupt_on_signals()
    console = Console(as_json=arguments.json)
    try:
        manifest = load(arguments.file)
        return _run(manifest, _with_overrides(manifest, arguments), arguments, console)
    except ManifestError as error:
        console.result(None, str(error))
        return BAD_INPUT
    except KeyboardInterrupt:
        console.result(None, "interrupted")
        return INTERRUPTED


def _with_overrides(manifest: Manifest, arguments: argparse.Namespace) -> RolloutJob:
    spec = manifest.job.spec
    if not (spec.collect or arguments.episodes):
        raise ManifestError(
            f"{manifest.path}: has no spec.collect, so it is a standing fleet; "
            "pass --episodes N, or use gymfleet.launch from Python"
        )
    given = {name: value for name in ("episodes", "policy") if (value := getattr(arguments, name))}
    collect = Collect.model_validate((spec.collect.plain() if spec.collect else {}) | given)
    spec = spec.model_copy(update={"collect": collect, "replicas": arguments.replicas or spec.replicas})
    return manifest.job.model_copy(update={"spec": spec})


def _run(manifest: Manifest, job: RolloutJob, arguments: argparse.Namespace, console: Console) -> int:
    # Imported late: Ray takes a second to load, and a bad manifest should not wait for it.
    from gymfleet.collect.collection import Collection
    from gymfleet.collect.dataset import require_free
    from gymfleet.host.patience import DEFAULT_WAIT_SECONDS
    from gymfleet.local.launch import launch_job

    spec = job.spec
    assert spec.collect
    folder = arguments.output or Path(
        "runs", f"{job.metadata.name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    )
    collection = Collection(job, folder)
    wait = DEFAULT_WAIT_SECONDS + spec.health.start_timeout_seconds
    sys.path.append(os.getcwd())  # for --policy
    try:
        require_free(folder)
        console.note(f"Starting {spec.env.label} on {spec.replicas} worker{'s' * (spec.replicas != 1)}")
        with (
            launch_job(job, manifest.path.parent, wait_timeout=wait, verbose=arguments.verbose) as fleet,
            console.progress(spec.collect.episodes) as bar,
        ):
            collection.run(fleet, bar.update)
    except FleetError as error:
        console.result(collection.summary(), _located(error, manifest, arguments), error.details)
        return BAD_INPUT if error.field or isinstance(error, UsageError) else FAILED
    except KeyboardInterrupt:
        console.result(collection.summary(), "interrupted")
        return INTERRUPTED
    console.result(collection.summary())
    return DONE


def _located(error: FleetError, manifest: Manifest, arguments: argparse.Namespace) -> str:
    if error.field and isinstance(error, PolicyError) and arguments.policy:
        return f"--policy: {error.message}"
    if error.field == "spec.replicas" and arguments.replicas:
        return f"--replicas: {error.message}"
    return f"{manifest.locate(error.field)}: {error.headline}" if error.field else error.message
