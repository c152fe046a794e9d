"""Runs passes while this replica leads, and checks that the watch of jobs still brings their changes."""

import asyncio
import contextlib
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from prometheus_client import Gauge

from gymfleet.spec import names
from gymfleet_operator.api import OUTAGES, Api
from gymfleet_operator.controller.budgets import Budgets
from gymfleet_operator.controller.polling import Poller
from gymfleet_operator.controller.reconcile import Reconciler
from gymfleet_operator.controller.settings import Settings
from gymfleet_operator.controller.workqueue import Key, WorkQueue
from gymfleet_operator.objects import Object

LEADER = Gauge("gymfleet_leader", "Whether this replica is the one that works.")
log = logging.getLogger(__name__)
_AUDIT_SECONDS, _RETRY_SECONDS = 60, 2


class Controller:
    """Gives each job a pass when it starts to lead, and another whenever the job is marked."""

    def __init__(self, api: Api, settings: Settings) -> None:
        self._api = api
        self._settings = settings
        self._budgets = Budgets(api, settings)
        self._queue: WorkQueue | None = None
        self.watch_check = WatchCheck()

    def mark(self, key: Key) -> None:
        """Asks for a pass over that job. A replica that does not lead ignores this."""
        if self._queue:
            self._queue.mark(key)

    async def run(self) -> None:
        """Runs passes until it is cancelled."""
        poller = Poller(self._api, self.mark)
        reconciler = Reconciler(self._api, self._settings, poller, self._budgets)
        self._queue = queue = WorkQueue(reconciler.reconcile)
        LEADER.set(1)
        try:
            due = await self._list_jobs()
            await self._sweep_budgets()
            while True:
                for job in due:
                    self.mark((job["namespace"], job["name"]))
                await asyncio.sleep(_AUDIT_SECONDS)
                due = self.watch_check.missed(await self._list_jobs())
        finally:
            self._queue = None
            await queue.close()
            poller.close()
            LEADER.set(0)

    async def stop(self, running: Sequence[asyncio.Task[None]]) -> None:
        """Removes the budgets, and only then cancels `running`, which hands the Lease to a successor."""
        queue, self._queue = self._queue, None
        if queue:
            await queue.close()
            await self._budgets.remove_all()
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)

    async def _sweep_budgets(self) -> None:
        """Marks the job of each budget, which may have been deleted while no operator ran."""
        with contextlib.suppress(*OUTAGES):
            for budget in await self._budgets.existing():
                self.mark((budget["namespace"], budget["labels"][names.JOB_LABEL]))

    async def _list_jobs(self) -> list[Object]:
        """Returns every job's metadata. Tries again until the API server answers."""
        while True:
            try:
                jobs = await self._api.find_in(names.KIND, self._settings.namespaces)
                return [job["metadata"] for job in jobs]
            except OUTAGES as error:
                log.warning("cannot list jobs: %r", error)
                await asyncio.sleep(_RETRY_SECONDS)


class WatchCheck:
    """Finds out whether the watch of jobs has stalled, which kopf does not report."""

    def __init__(self) -> None:
        self._generations: dict[str, int] = {}
        self._unlisted: set[str] = set()
        self._missed: list[Object] = []
        self._missed_twice: list[Object] = []

    def saw_event(self, metadata: Mapping[str, Any]) -> None:
        """Notes that the watch has brought this generation of a job."""
        self._generations[metadata["uid"]] = metadata["generation"]

    def missed(self, listed: list[Object]) -> list[Object]:
        """Takes every job's metadata, and returns the jobs whose latest change the watch has not brought."""
        uids = {job["uid"] for job in listed}
        # An event may merely be on its way, so only what the audit before also missed counts.
        self._missed_twice = [job for job in self._behind(self._missed) if job["uid"] in uids]
        self._missed = self._behind(listed)
        # A job that was created while the list was on its way is not in it, so it gets one audit's grace.
        for uid in self._unlisted - uids:
            self._generations.pop(uid, None)
        self._unlisted = self._generations.keys() - uids
        return self._missed

    @property
    def stalled(self) -> bool:
        """Whether a change that two calls of `missed` have found has still not come."""
        return bool(self._behind(self._missed_twice))

    def _behind(self, jobs: list[Object]) -> list[Object]:
        return [job for job in jobs if self._generations.get(job["uid"], 0) < job["generation"]]
