"""Runs passes while this replica leads, and checks that it still hears of changes to jobs."""

import asyncio
import logging
from collections.abc import Sequence

from gymfleet.spec import names
from gymfleet.spec.status import Pinned
from gymfleet_operator.api import OUTAGES, Api, Object
from gymfleet_operator.hearing import Hearing
from gymfleet_operator.lookout import Lookout
from gymfleet_operator.reconcile import Reconciler
from gymfleet_operator.workqueue import Key, WorkQueue

log = logging.getLogger(__name__)
_AUDIT_SECONDS, _RETRY_SECONDS = 60, 2


class Controller:
    def __init__(self, api: Api, defaults: Pinned, namespaces: Sequence[str]) -> None:
        self._api, self._defaults, self._namespaces = api, defaults, namespaces
        self._queue: WorkQueue | None = None
        self.hearing = Hearing()

    def mark(self, key: Key) -> None:
        if self._queue:
            self._queue.mark(key)

    async def run(self) -> None:
        lookout = Lookout(self._api, self.mark)
        self._queue = queue = WorkQueue(Reconciler(self._api, self._defaults, lookout).reconcile)
        try:
            due = await self._list_jobs()
            while True:
                for job in due:
                    queue.mark((job["namespace"], job["name"]))
                await asyncio.sleep(_AUDIT_SECONDS)
                due = self.hearing.missed(await self._list_jobs())
        finally:
            self._queue = None
            await queue.close()
            lookout.close()

    async def _list_jobs(self) -> list[Object]:
        """The metadata of each."""
        while True:
            try:
                lists = [await self._api.find(names.KIND, each) for each in self._namespaces or [""]]
                return [job["metadata"] for jobs in lists for job in jobs]
            except OUTAGES as error:
                log.warning("cannot list jobs: %r", error)
                await asyncio.sleep(_RETRY_SECONDS)
