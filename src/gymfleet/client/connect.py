"""`gymfleet.connect`"""

from contextlib import ExitStack

import psutil
import ray

from gymfleet.client import kube, session
from gymfleet.client.fleet import Fleet
from gymfleet.client.head import reach_head
from gymfleet.errors import FleetError
from gymfleet.host.patience import DEFAULT_WAIT_SECONDS


def connect(
    name: str,
    *,
    namespace: str | None = None,
    address: str | None = None,
    token: str | None = None,
    wait_timeout: float | None = DEFAULT_WAIT_SECONDS,
) -> Fleet:
    """Connects to a RolloutJob on a cluster.

    By default the job, its head and its token are found as kubectl would find them. With `address`
    (`ray://host:10001` or `host:6379`) and `token`, or after your own `ray.init`, Kubernetes is not asked.
    `wait_timeout` is how many seconds to wait for the head, and later for a simulator; None waits for ever.
    """
    if session.is_ours() or (ray.is_initialized() and address):
        raise FleetError(
            "this process is already connected to a Ray cluster; close that fleet or connection first"
        )
    namespace = namespace or kube.default_namespace()
    with ExitStack() as stack:
        if not ray.is_initialized():
            if address is None:
                address, token = stack.enter_context(reach_head(namespace, name, token, wait_timeout))
            if address.startswith("ray://") or address == "auto" or _on_a_ray_node(address):
                stack.enter_context(session.ray_session(address, token))
            else:
                stack.enter_context(session.node_session(address, token, wait_timeout))
        return Fleet(namespace, name, stack.pop_all(), wait_timeout)


def _on_a_ray_node(head: str) -> bool:
    if not head.rpartition(":")[2].isdigit():
        raise FleetError(f"address must be ray://host:port or host:port, not {head!r}")
    return any(f"--gcs-address={head}" in (p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))
