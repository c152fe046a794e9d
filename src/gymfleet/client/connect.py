"""`gymfleet.connect`"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial

import psutil
import ray

from gymfleet.client.fleet import Fleet, Timeout
from gymfleet.client.kube import api as kube
from gymfleet.client.kube.ray_head import head_of, obstacle_of, reach_head
from gymfleet.errors import FleetError
from gymfleet.leasing.arguments import checked_timeout
from gymfleet.leasing.provider import SimulatorProvider
from gymfleet.leasing.workers import Workers
from gymfleet.process.waiting import DEFAULT_WAIT_SECONDS
from gymfleet.raycompat import connection, shared
from gymfleet.raycompat.loopback import ray_on_loopback
from gymfleet.spec import names
from gymfleet.spec.names import LOOPBACK

_OWN_JOB = "that of its own job"


def connect(
    name: str | None = None,
    *,
    namespace: str | None = None,
    address: str | None = None,
    token: str | None = None,
    wait_timeout: Timeout = ...,
    direct: bool = True,
) -> Fleet:
    """Connects to a RolloutJob on a cluster, and returns its Fleet.

    Example::

        with gymfleet.connect("cartpole", namespace="team") as fleet:
            envs = fleet.vector_env(8)

    The job, its Ray head and its token are found as kubectl would find them. With `address`, or after your
    own `ray.init`, Kubernetes is not asked. If the head is lost, samplers and envs wait for the next one and
    go on, unless this process is a node of the Ray cluster. Several fleets can be open if they share a head.

    Args:
        name: The job's name. Leave it out in the job's own `driver`, or under `ray job submit`.
        namespace: By default, that of the current context or of this pod.
        address: The head, as `ray://host:10001` or `host:6379`.
        token: Ray's token. By default it is read from the job's Secret.
        wait_timeout: Seconds to wait for the head, and later for simulators. None is no limit. The default
            is 300, and in a driver None.
        direct: If false, envs step through Ray even where pods can be reached.
    """
    if wait_timeout is ...:
        wait_timeout = None if names.COMMAND_VARIABLE in os.environ else DEFAULT_WAIT_SECONDS
    timeout = checked_timeout(wait_timeout)
    if address and _is_users_connection():
        raise FleetError("this process is already connected to a Ray cluster; leave address out")
    if (current := shared.current()) and current.cluster == shared.LAUNCHED:
        raise FleetError(
            "this process is already connected to the Ray cluster of a launched fleet; close that"
        )
    own_namespace, _, own_name = os.environ.get(names.FLEET_VARIABLE, "").partition("/")
    is_own_job = own_name and name in (None, own_name) and namespace in (None, own_namespace)
    with ExitStack() as stack:
        if address:
            _hold(stack, address, partial(_session, address, token, timeout), timeout)
            workers = Workers(*_job_here(name, namespace))
        elif is_own_job or _is_users_connection() or _is_on_own_cluster(name, namespace or own_namespace):
            if not _is_users_connection():  # a connection that the user has made stays theirs
                _hold(stack, _OWN_JOB, _own_job_session, timeout)
            if is_own_job:
                workers = (Workers.on_this_machine if _is_local_run() else Workers)(own_namespace, own_name)
            else:
                workers = Workers(*_job_here(name, namespace))
        elif name is None:
            raise FleetError("outside a job's driver, connect needs the job's name")
        else:
            namespace = namespace or own_namespace or kube.default_namespace()
            opener = partial(_session_by_name, namespace, name, token, timeout)
            _hold(stack, head_of(namespace, name), opener, timeout)
            workers = Workers(namespace, name, obstacle=partial(obstacle_of, namespace, name))
        return Fleet(SimulatorProvider(workers, direct), stack.pop_all(), timeout)


def _is_users_connection() -> bool:
    return ray.is_initialized() and not shared.current()


def _hold(stack: ExitStack, cluster: str, opener: shared.Opener, timeout: float | None) -> None:
    if (current := shared.current()) and current.cluster != cluster:
        raise FleetError(
            f"this process is already connected to another Ray cluster ({current.cluster}), and Ray allows "
            "it one; close that fleet, or have one job join the other's head with spec.ray.address"
        )
    stack.enter_context(shared.holding(cluster, opener, timeout))


@contextmanager
def _session_by_name(namespace: str, name: str, token: str | None, timeout: float | None) -> Iterator[None]:
    with (
        reach_head(namespace, name, token, timeout) as (address, token),
        connection.ray_session(address, token),
    ):
        yield


def _session(address: str, token: str | None, timeout: float | None) -> AbstractContextManager[object]:
    if address.startswith("ray://") or address == "auto" or _on_a_ray_node(address):
        return connection.ray_session(address, token)
    return connection.node_session(address, token, timeout)


@contextmanager
def _own_job_session() -> Iterator[None]:
    """Connects through the Ray node that every pod of a job runs, with the token in its environment."""
    with (
        ray_on_loopback() if _is_local_run() else nullcontext(),
        connection.ray_session(os.environ.get("RAY_ADDRESS", "auto"), None),
    ):
        yield


def _is_local_run() -> bool:
    return os.environ.get(names.POD_IP_VARIABLE) == LOOPBACK


def _is_on_own_cluster(name: str | None, namespace: str) -> bool:
    """Whether a driver that has its own fleet open asks for another job on the same head."""
    current = shared.current()
    if not (name and current and current.cluster == _OWN_JOB):
        return False
    return names.ray_resource(namespace, name) in ray.cluster_resources()


def _job_here(name: str | None, namespace: str | None) -> tuple[str, str]:
    """The namespace and name of the job that is meant on this Ray cluster: by default, the head's owner."""
    resources, prefix = ray.cluster_resources(), names.node_resource("head", "")
    owner = next((r.removeprefix(prefix) for r in resources if r.startswith(prefix)), "")
    owner_namespace, _, owner_name = owner.partition("/")
    if owner and name in (None, owner_name) and namespace in (None, owner_namespace):
        return owner_namespace, owner_name
    if name is None:
        raise FleetError("no job owns this Ray cluster, so connect needs the job's name")
    namespace = namespace or owner_namespace or kube.default_namespace()
    if owner and names.ray_resource(namespace, name) not in resources:
        raise FleetError(f"there is no job {namespace}/{name} here: this Ray cluster is that of {owner}")
    return namespace, name


def _on_a_ray_node(head: str) -> bool:
    if not head.rpartition(":")[2].isdigit():
        raise FleetError(f"address must be ray://host:port or host:port, not {head!r}")
    return any(f"--gcs-address={head}" in (p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))
