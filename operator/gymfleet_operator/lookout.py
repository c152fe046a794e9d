"""Watches the agents of jobs at rest, so that a fault shows within seconds at no cost to the API server."""

import asyncio
import contextlib
from collections.abc import Callable

from pydantic import ValidationError

from gymfleet.spec.reports import FaultTally, WorkerReport
from gymfleet_operator.api import Api
from gymfleet_operator.workqueue import Key

_PERIOD_SECONDS = 5


class Lookout:
    def __init__(self, api: Api, mark: Callable[[Key], None]) -> None:
        self._api, self._mark = api, mark
        self._watches: dict[Key, asyncio.Task[None]] = {}

    def watch(self, key: Key, tallies_by_address: dict[str, FaultTally]) -> None:
        """Marks the job once any of those pods has another tally."""
        self.forget(key)
        self._watches[key] = asyncio.create_task(self._watch(key, tallies_by_address))

    def forget(self, key: Key) -> None:
        if watch := self._watches.pop(key, None):
            watch.cancel()

    def close(self) -> None:
        for key in list(self._watches):
            self.forget(key)

    async def _watch(self, key: Key, tallies: dict[str, FaultTally]) -> None:
        while True:
            await asyncio.sleep(_PERIOD_SECONDS)
            if any(await asyncio.gather(*(self._has_news(*pair) for pair in tallies.items()))):
                self._mark(key)
                return

    async def _has_news(self, address: str, known: FaultTally) -> bool:
        if reply := await self._api.ask_pod(address):
            with contextlib.suppress(ValidationError):
                return WorkerReport.model_validate_json(reply).faults.counts != known.counts
        return False
