"""`gymfleet.launch`"""

import os
from contextlib import ExitStack

import ray

from gymfleet.client.fleet import Fleet
from gymfleet.errors import FleetError
from gymfleet.leasing.arguments import checked_timeout
from gymfleet.leasing.workers import Workers
from gymfleet.local.workers import local_workers
from gymfleet.process.waiting import DEFAULT_WAIT_SECONDS
from gymfleet.raycompat.connection import ray_session
from gymfleet.raycompat.loopback import ray_on_loopback
from gymfleet.spec.load import Manifest, load


def launch(
    file: str | os.PathLike[str], *, wait_timeout: float | None = DEFAULT_WAIT_SECONDS, verbose: bool = False
) -> Fleet:
    """Starts a manifest's workers on this machine, and returns their Fleet once all are ready.

    Example::

        with gymfleet.launch("job.yaml") as fleet:
            envs = fleet.vector_env(8)

    The job's `collect` and `driver` are not run. The workers stop when the Fleet is closed or this process
    ends, however it ends.

    Args:
        file: The path of a RolloutJob manifest.
        wait_timeout: Seconds to wait for the workers, and later for simulators. None is no limit.
        verbose: Pass the output of simulators and Ray to stderr.
    """
    return launch_manifest(load(file), wait_timeout=checked_timeout(wait_timeout), verbose=verbose)


def launch_manifest(manifest: Manifest, *, wait_timeout: float | None, verbose: bool) -> Fleet:
    """As `launch`, for a manifest that has been read."""
    job = manifest.job
    if ray.is_initialized():
        raise FleetError(
            "this process is already connected to a Ray cluster, and a launched fleet has its own; "
            "close the other fleet, or launch before ray.init and leave that call out"
        )
    with ExitStack() as stack:
        started = stack.enter_context(local_workers(manifest, wait_timeout, verbose))
        stack.enter_context(ray_on_loopback())
        stack.enter_context(
            ray_session(started.address, started.token, _temp_dir=str(started.layout.head_started.parent))
        )
        workers = Workers.on_this_machine(job.metadata.namespace, job.metadata.name, started.source.folder)
        return Fleet.of(workers, stack.pop_all(), wait_timeout)
