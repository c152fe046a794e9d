"""Lets one replica of the operator work at a time, by a Lease."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Callable, Coroutine
from typing import Any

from kubernetes.aio.leaderelection.electionconfig import Config
from kubernetes.aio.leaderelection.leaderelection import LeaderElection
from kubernetes.aio.leaderelection.resourcelock.leaselock import LeaseLock

from gymfleet_operator.api import OUTAGES, Api

log = logging.getLogger(__name__)
Work = Callable[[], Coroutine[Any, Any, None]]
# A leader gives up within RENEW + 2 * (RETRY + REQUEST), and so before anyone may take its Lease.
_LEASE_SECONDS, _RENEW_SECONDS, _RETRY_SECONDS, _REQUEST_SECONDS = 20, 8, 2, 3


class _Election(LeaderElection):  # type: ignore[misc]
    async def try_acquire_or_renew(self) -> bool:
        # The library sets no timeout, and lets a connection's error end the election.
        try:
            async with asyncio.timeout(_REQUEST_SECONDS):
                return bool(await super().try_acquire_or_renew())
        except OUTAGES as error:
            log.warning("cannot reach the Lease: %r", error)
            return False


async def run_as_leader(api: Api, lease: str, work: Work) -> None:
    """Runs `work` whenever this pod holds the Lease `NAMESPACE/NAME`, until cancelled."""
    namespace, _, name = lease.partition("/")
    lock = LeaseLock(name, namespace, socket.gethostname(), api.client)
    election = _Election(Config(lock, _LEASE_SECONDS, _RENEW_SECONDS, _RETRY_SECONDS, work, work))
    try:
        while True:
            await election.acquire()
            log.info("leading")
            async with asyncio.TaskGroup() as tasks:
                working = tasks.create_task(work())
                await election.renew_loop()
                working.cancel()
            log.warning("standing by, since the Lease could not be renewed")
    finally:
        await _hand_over(api, namespace, name, lock.identity)


async def _hand_over(api: Api, namespace: str, name: str, identity: str) -> None:
    """Releases the Lease, so that a successor need not wait for it to run out."""
    with contextlib.suppress(*OUTAGES):
        async with asyncio.timeout(_REQUEST_SECONDS):
            lease = await api.get("Lease", namespace, name)
            if lease and lease.get("spec", {}).get("holderIdentity") == identity:
                await api.replace(lease | {"spec": {}})
