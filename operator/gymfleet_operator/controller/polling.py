"""Polls the pods of jobs at rest, so that faults and demand show soon at no cost to the API server."""

import asyncio
import contextlib
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime

from gymfleet_operator.api import OUTAGES, Api
from gymfleet_operator.controller.workqueue import Key
from gymfleet_operator.observing.read import ask_pods, ask_watcher, with_source_hash
from gymfleet_operator.observing.state import Observed, followed_config_map, new_source
from gymfleet_operator.planning.autoscale import desired_size
from gymfleet_operator.planning.lost_pods import silent_workers

_WATCHER_SECONDS, _WORKERS_SECONDS, _SOURCE_SECONDS = 1, 5, 10


class Poller:
    """Polls jobs between passes, and calls `mark` for one that needs a pass."""

    def __init__(self, api: Api, mark: Callable[[Key], None]) -> None:
        self._api = api
        self._mark = mark
        self._tasks: dict[Key, list[asyncio.Task[None]]] = {}

    def start(self, key: Key, seen: Observed) -> None:
        """Polls until a worker has another fault or is lost, or the job has another source or size."""
        self.stop(key)
        self._tasks[key] = [asyncio.create_task(self._await_fault(key, seen))]
        if followed_config_map(seen.job):
            self._tasks[key].append(asyncio.create_task(self._await_source(key, seen)))
        if seen.job.spec.autoscaling:
            self._tasks[key].append(asyncio.create_task(self._await_demand(key, seen)))

    def stop(self, key: Key) -> None:
        for task in self._tasks.pop(key, ()):
            task.cancel()

    def close(self) -> None:
        for key in list(self._tasks):
            self.stop(key)

    async def _await_fault(self, key: Key, seen: Observed) -> None:
        known = {name: tally.counts for name, tally in seen.tallies.items()}
        later = replace(seen, tallies={}, worker_reports={})
        while True:
            await asyncio.sleep(_WORKERS_SECONDS)
            later.worker_reports.clear()
            await ask_pods(self._api, later)
            if len(later.worker_reports) < len(seen.with_role("worker")):
                await ask_watcher(self._api, later)
                later.now = datetime.now(UTC)
            faulted = any(tally.counts != known.get(name, {}) for name, tally in later.tallies.items())
            if faulted or new_source(later) or silent_workers(later):
                break
        self._mark(key)

    async def _await_source(self, key: Key, seen: Observed) -> None:
        """Polls the source's ConfigMap, since a watch would need the right to list every ConfigMap."""
        job = seen.job
        with contextlib.suppress(*OUTAGES):
            while job == seen.job:
                await asyncio.sleep(_SOURCE_SECONDS)
                job = await with_source_hash(self._api, job, seen.previous)
        self._mark(key)

    async def _await_demand(self, key: Key, seen: Observed) -> None:
        present = desired_size(seen)
        later = replace(seen)
        while desired_size(later) == present:
            await asyncio.sleep(_WATCHER_SECONDS)
            await ask_watcher(self._api, later)
            later.now = datetime.now(UTC)
        self._mark(key)
