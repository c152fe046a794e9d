"""Watches the pods of jobs at rest, so that faults and demand show soon at no cost to the API server."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime

from gymfleet_operator.api import OUTAGES, Api
from gymfleet_operator.autoscale import sizing
from gymfleet_operator.observe import Observed, ask_pods, ask_watcher
from gymfleet_operator.source import followed_config_map, new_source, with_source_hash
from gymfleet_operator.workqueue import Key

_WATCHER_SECONDS, _WORKERS_SECONDS, _SOURCE_SECONDS = 1, 5, 10


class Lookout:
    def __init__(self, api: Api, mark: Callable[[Key], None]) -> None:
        self._api, self._mark = api, mark
        self._watches: dict[Key, list[asyncio.Task[None]]] = {}

    def watch(self, key: Key, seen: Observed) -> None:
        """Marks the job once a worker has another fault, or the job another source or size."""
        self.forget(key)
        self._watches[key] = [asyncio.create_task(self._await_fault(key, seen))]
        if followed_config_map(seen.job):
            self._watches[key].append(asyncio.create_task(self._await_source(key, seen)))
        if seen.job.spec.autoscaling:
            self._watches[key].append(asyncio.create_task(self._await_demand(key, seen)))

    def forget(self, key: Key) -> None:
        for watch in self._watches.pop(key, ()):
            watch.cancel()

    def close(self) -> None:
        for key in list(self._watches):
            self.forget(key)

    async def _await_fault(self, key: Key, seen: Observed) -> None:
        known = {name: tally.counts for name, tally in seen.tallies.items()}
        later = replace(seen, tallies={}, worker_reports={})
        while not new_source(later) and all(
            tally.counts == known.get(name, {}) for name, tally in later.tallies.items()
        ):
            await asyncio.sleep(_WORKERS_SECONDS)
            await ask_pods(self._api, later)
        self._mark(key)

    async def _await_source(self, key: Key, seen: Observed) -> None:
        """A watch would need the right to list every ConfigMap."""
        job = seen.job
        with contextlib.suppress(*OUTAGES):
            while job == seen.job:
                await asyncio.sleep(_SOURCE_SECONDS)
                job = await with_source_hash(self._api, job, seen.previous)
        self._mark(key)

    async def _await_demand(self, key: Key, seen: Observed) -> None:
        present, later = sizing(seen), replace(seen)
        while sizing(later) == present:
            await asyncio.sleep(_WATCHER_SECONDS)
            await ask_watcher(self._api, later)
            later.now = datetime.now(UTC)
        self._mark(key)
