"""Runs passes while this replica leads, and checks that it still hears of changes to jobs."""

import asyncio
import contextlib
import logging
from collections.abc import Sequence

from gymfleet.spec import names
from gymfleet_operator.api import OUTAGES, Api, Object
from gymfleet_operator.budgets import Budgets
from gymfleet_operator.hearing import Hearing
from gymfleet_operator.lookout import Lookout
from gymfleet_operator.metrics import LEADER
from gymfleet_operator.reconcile import Reconciler
from gymfleet_operator.settings import Settings
from gymfleet_operator.workqueue import Key, WorkQueue

log = logging.getLogger(__name__)
_AUDIT_SECONDS, _RETRY_SECONDS = 60, 2


class Controller:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self._settings = api, settings
        self._budgets = Budgets(api, settings)
        self._queue: WorkQueue | None = None
        self.hearing = Hearing()

    def mark(self, key: Key) -> None:
        if self._queue:
            self._queue.mark(key)

    async def run(self) -> None:
        lookout = Lookout(self._api, self.mark)
        self._queue = queue = WorkQueue(
            Reconciler(self._api, self._settings, lookout, self._budgets).reconcile
        )
        LEADER.set(1)
        try:
            due = await self._list_jobs()
            await self._sweep_budgets()
            while True:
                for job in due:
                    self.mark((job["namespace"], job["name"]))
                await asyncio.sleep(_AUDIT_SECONDS)
                due = self.hearing.missed(await self._list_jobs())
        finally:
            self._queue = None
            await queue.close()
            lookout.close()
            LEADER.set(0)

    async def stop(self, running: Sequence[asyncio.Task[None]]) -> None:
        """The Lease is handed over last, so that the successor's budgets stay."""
        if queue := self._queue:
            self._queue = None
            await queue.close()
            await self._budgets.remove_all()
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)

    async def _sweep_budgets(self) -> None:
        """Finds those of jobs that were deleted while no operator ran."""
        with contextlib.suppress(*OUTAGES):
            for budget in await self._budgets.existing():
                self.mark((budget["namespace"], budget["labels"][names.JOB_LABEL]))

    async def _list_jobs(self) -> list[Object]:
        """The metadata of each."""
        while True:
            try:
                lists = [await self._api.find(names.KIND, each) for each in self._settings.namespaces or [""]]
                return [job["metadata"] for jobs in lists for job in jobs]
            except OUTAGES as error:
                log.warning("cannot list jobs: %r", error)
                await asyncio.sleep(_RETRY_SECONDS)
