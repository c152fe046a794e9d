"""`gymfleet.connect`"""

import os
from contextlib import ExitStack
from functools import partial

import psutil
import ray

from gymfleet.client.fleet import Fleet, Timeout
from gymfleet.errors import FleetError
from gymfleet.kube import api as kube
from gymfleet.kube.ray_head import obstacle_of, reach_head
from gymfleet.leasing.arguments import checked_timeout
from gymfleet.leasing.workers import Workers
from gymfleet.process.waiting import DEFAULT_WAIT_SECONDS
from gymfleet.raycompat import connection
from gymfleet.raycompat.loopback import ray_on_loopback
from gymfleet.spec import names
from gymfleet.spec.names import LOOPBACK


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
    own `ray.init`, Kubernetes is not asked.

    Args:
        name: The job's name. Leave it out in the job's own `driver`, or under `ray job submit`.
        namespace: By default, that of the current context or of this pod.
        address: The head, as `ray://host:10001` or `host:6379`.
        token: Ray's token. By default it is read from the job's Secret.
        wait_timeout: Seconds to wait for the head, and later for simulators. None is no limit. The default
            is 300, and in a driver None.
        direct: If false, envs step through Ray even where pods can be reached.
    """
    if connection.is_ours() or (ray.is_initialized() and address):
        raise FleetError(
            "this process is already connected to a Ray cluster; close that fleet or connection first"
        )
    if wait_timeout is ...:
        wait_timeout = None if names.COMMAND_VARIABLE in os.environ else DEFAULT_WAIT_SECONDS
    wait_timeout = checked_timeout(wait_timeout)
    own_namespace, _, own_name = os.environ.get(names.FLEET_VARIABLE, "").partition("/")
    with ExitStack() as stack:
        if own_name and not address and name in (None, own_name) and namespace in (None, own_namespace):
            return Fleet.of(
                _join_own_job(stack, own_namespace, own_name), stack.pop_all(), wait_timeout, direct
            )
        workers = None
        if not ray.is_initialized():
            if address is None:
                if name is None:
                    raise FleetError("outside a job's driver, connect needs the job's name")
                namespace = namespace or own_namespace or kube.default_namespace()
                address, token = stack.enter_context(reach_head(namespace, name, token, wait_timeout))
                workers = Workers(namespace, name, obstacle=partial(obstacle_of, namespace, name))
            if address.startswith("ray://") or address == "auto" or _on_a_ray_node(address):
                stack.enter_context(connection.ray_session(address, token))
            else:
                stack.enter_context(connection.node_session(address, token, wait_timeout))
        return Fleet.of(
            workers or Workers(*_job_here(name, namespace)), stack.pop_all(), wait_timeout, direct
        )


def _join_own_job(stack: ExitStack, namespace: str, name: str) -> Workers:
    """Every pod of a job runs a Ray node, and has the token in its environment."""
    local = os.environ.get(names.POD_IP_VARIABLE) == LOOPBACK
    if not ray.is_initialized():
        if local:
            stack.enter_context(ray_on_loopback())
        stack.enter_context(connection.ray_session(os.environ.get("RAY_ADDRESS", "auto"), None))
    return Workers.on_this_machine(namespace, name) if local else Workers(namespace, name)


def _job_here(name: str | None, namespace: str | None) -> tuple[str, str]:
    """The namespace and the name. A head that a job owns says which job that is."""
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
