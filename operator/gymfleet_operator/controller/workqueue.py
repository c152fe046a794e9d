"""Coalesces events: one pass at a time for each job, and no job waits for another."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

from prometheus_client import Counter, Histogram

from gymfleet_operator.api import OUTAGES

log = logging.getLogger(__name__)
Key = tuple[str, str]
_PAUSE_SECONDS = 0.25
_LONGEST_RETRY_SECONDS = 30.0
_LONGEST_PASS_SECONDS = 300
RECONCILE_SECONDS = Histogram("gymfleet_reconcile_seconds", "Time of one pass over one job.")
RECONCILE_ERRORS = Counter("gymfleet_reconcile_errors", "Passes that failed, and will be tried again.")


def log_fields(key: Key) -> dict[str, str]:
    """The `extra` of a log line about that job."""
    return {"namespace": key[0], "job": key[1]}


class WorkQueue:
    """Calls `reconcile` for marked jobs. That returns the seconds until its next run, or None for never."""

    def __init__(self, reconcile: Callable[[Key], Awaitable[float | None]]) -> None:
        self._reconcile = reconcile
        self._active: dict[Key, tuple[asyncio.Event, asyncio.Task[None]]] = {}

    def mark(self, key: Key) -> None:
        """Asks for a pass over that job. If one is running, another follows it."""
        if key not in self._active:
            dirty = asyncio.Event()
            self._active[key] = dirty, asyncio.create_task(self._work(key, dirty))
        self._active[key][0].set()

    async def close(self) -> None:
        """Cancels all passes, and waits until they have ended."""
        tasks = [task for _, task in self._active.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _work(self, key: Key, dirty: asyncio.Event) -> None:
        retry = _PAUSE_SECONDS
        while True:
            dirty.clear()
            try:
                async with asyncio.timeout(_LONGEST_PASS_SECONDS):
                    with RECONCILE_SECONDS.time():
                        again = await self._reconcile(key)
                retry = _PAUSE_SECONDS
            except Exception as error:
                again = retry = min(retry * 2, _LONGEST_RETRY_SECONDS)
                unexpected = not isinstance(error, OUTAGES)
                RECONCILE_ERRORS.inc()
                message = "%s/%s: %r; trying again in %g s"
                log.error(message, *key, error, retry, exc_info=unexpected, extra=log_fields(key))
            await asyncio.sleep(_PAUSE_SECONDS)  # lets a burst of events become one pass
            if again is None and not dirty.is_set():
                del self._active[key]
                return
            with contextlib.suppress(TimeoutError):
                # Not wait_for, which on Python 3.11 can swallow a cancellation.
                async with asyncio.timeout(again):
                    await dirty.wait()
