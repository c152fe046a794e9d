"""`gymfleet.launch`"""

import contextlib
import itertools
import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import ray

from gymfleet.client.fleet import Fleet
from gymfleet.client.local.env_argument import PackedEnv, pack_env
from gymfleet.client.local.workers import Started, local_workers
from gymfleet.errors import EnvError, FleetError, UsageError
from gymfleet.leasing.arguments import checked_timeout, whole_number
from gymfleet.leasing.provider import SimulatorProvider
from gymfleet.leasing.workers import Workers
from gymfleet.process.waiting import DEFAULT_WAIT_SECONDS
from gymfleet.raycompat import shared
from gymfleet.raycompat.connection import ray_session
from gymfleet.raycompat.loopback import ray_on_loopback
from gymfleet.spec.load import Manifest, from_dict, load
from gymfleet.spec.model import MAX_ENVS_PER_SIMULATOR, MAX_NAME_LENGTH, MAX_SIMULATORS_PER_REPLICA

log = logging.getLogger("gymfleet")


def launch(
    file: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    *,
    env: str | Callable[..., Any] | None = None,
    simulators: int | None = None,
    envs_per_simulator: int | None = None,
    wait_timeout: float | None = DEFAULT_WAIT_SECONDS,
    verbose: bool = False,
) -> Fleet:
    """Starts simulators on this machine, and returns their Fleet once all are ready.

    Example::

        with gymfleet.launch(env=lambda: make_my_env(level=3), simulators=4) as fleet:
            envs = fleet.vector_env(4)

    A job's `collect` and `driver` are not run. The workers stop when the Fleet is closed or this process
    ends, however it ends. Several launched fleets can be open at once, and threads may launch them. A
    process that was forked after its parent had used a fleet cannot.

    Args:
        file: The path of a RolloutJob manifest, or a dict that holds a manifest or just its `spec`.
        env: A Gymnasium id, or a callable that builds an env. It takes the place of the spec's `env.id` or
            `env.factory`.
        simulators: How many simulator processes. By default the spec's, or 1.
        envs_per_simulator: How many envs each of them runs. By default the spec's, or 1.
        wait_timeout: Seconds to wait for the workers, and later for simulators. None is no limit.
        verbose: Pass the output of simulators and Ray to stderr.
    """
    timeout = checked_timeout(wait_timeout)
    is_an_id = isinstance(file, str) and file in gymnasium.registry
    if is_an_id or not isinstance(file, str | os.PathLike | Mapping | None):
        raise UsageError("launch takes a manifest first; pass an id or a callable as env=")
    if file is None and env is None:
        raise UsageError('launch needs an env, as in launch(env="CartPole-v1"), or a manifest')
    packed = None if env is None else pack_env(env)
    changes: dict[str, Any] = {}
    if simulators is not None:
        count = whole_number("simulators", simulators, 1, MAX_SIMULATORS_PER_REPLICA)
        changes |= {"replicas": 1, "simulatorsPerReplica": count}
    if envs_per_simulator is not None:
        count = whole_number("envs_per_simulator", envs_per_simulator, 1, MAX_ENVS_PER_SIMULATOR)
        changes["envsPerSimulator"] = count
    if isinstance(file, str | os.PathLike):
        manifest = load(file)
        if packed or changes:
            manifest = replace(manifest, job=_changed(manifest.job.plain(), changes, packed).job)
    else:
        manifest = _changed(file or {}, changes, packed)
    try:
        return launch_manifest(manifest, timeout, verbose, packed)
    except EnvError as error:
        if packed and error.field in ("spec.env.id", "spec.env.factory", "spec.env.kwargs"):
            error.field = "env"  # the user wrote none of those
        raise


def _changed(body: Mapping[str, Any], changes: dict[str, Any], env: PackedEnv | None) -> Manifest:
    spec = body.get("spec", body)
    if env and isinstance(spec, Mapping) and isinstance(given := spec.get("env", {}), Mapping):
        if "python" in given:
            raise UsageError("env= cannot reach the other Python that env.python names; use env.factory")
        kept = {key: value for key, value in given.items() if key not in ("id", "factory")}
        imports = [*given.get("imports", ()), *env.fields.get("imports", ())]
        changes = changes | {"env": kept | env.fields | {"imports": imports}}
    spec = {**spec, **changes} if isinstance(spec, Mapping) else spec
    return from_dict({**body, "spec": spec} if "spec" in body else spec)


def launch_manifest(
    manifest: Manifest, wait_timeout: float | None, verbose: bool, env: PackedEnv | None = None
) -> Fleet:
    """Does what `launch` does, for a manifest that has been read."""
    if shared.was_forked_after_connecting():
        raise FleetError(
            "this process is a fork of one that has used a fleet, and Ray does not survive a fork; "
            'start it with multiprocessing\'s "spawn" method, or launch in the parent'
        )
    with ExitStack() as stack:
        opener = partial(_first_fleet, manifest, wait_timeout, verbose, env)
        with shared.lock:  # of two threads that launch at once, only one may start the head
            current = _launched_connection()
            connection = stack.enter_context(shared.holding(shared.LAUNCHED, opener, wait_timeout))
            started: Started = connection.details
            if current:
                manifest = _with_unused_name(manifest, started.job_names)
        if current:
            started = stack.enter_context(local_workers(manifest, wait_timeout, verbose, env, started))
        else:
            # The first fleet's head stays for as long as other fleets use it.
            stack.callback(lambda: started.stop_agents() if len(connection.fleets) > 1 else None)
        if (count := len(connection.fleets)) > 2:
            log.warning("gymfleet: %d launched fleets are open; close() those that you no longer use", count)
        job = manifest.job.metadata
        workers = Workers.on_this_machine(job.namespace, job.name, started.source.folder)
        return Fleet(SimulatorProvider(workers), stack.pop_all(), wait_timeout)


def _launched_connection() -> shared.Connection | None:
    """The connection of the launched fleets that are open. Raises FleetError if the process has another."""
    current = shared.current()
    has_another = current.cluster != shared.LAUNCHED if current else ray.is_initialized()
    if has_another:
        raise FleetError(
            "this process is already connected to a Ray cluster, and a launched fleet has its own; "
            "close the other fleet, or launch before ray.init and leave that call out"
        )
    if shared.was_shut_down():
        raise FleetError("ray.shutdown() has ended the connection of a fleet that is still open; close it")
    return current


@contextlib.contextmanager
def _first_fleet(
    manifest: Manifest, wait_timeout: float | None, verbose: bool, env: PackedEnv | None
) -> Iterator[Started]:
    with (
        local_workers(manifest, wait_timeout, verbose, env) as started,
        ray_on_loopback(),
        ray_session(started.address, started.token, _temp_dir=str(started.layout.head_started.parent)),
    ):
        yield started


def _with_unused_name(manifest: Manifest, used: set[str]) -> Manifest:
    """Numbers the job's name if it is taken, since Ray tells the fleets on one head apart by name."""
    job, given = manifest.job, manifest.job.metadata.name
    numbered = (f"{given[: MAX_NAME_LENGTH - 6]}-{number}" for number in itertools.count(2))
    name = next(name for name in itertools.chain([given], numbered) if name not in used)
    used.add(name)
    metadata = job.metadata.model_copy(update={"name": name})
    return replace(manifest, job=job.model_copy(update={"metadata": metadata}))
