"""Installs a worker's requirements. It tries again, since an index may only be down."""

import logging
import threading
from collections.abc import Callable

from gymfleet.errors import FleetError
from gymfleet.process.waiting import backoff

log = logging.getLogger(__name__)


class Installer:
    """Repeats an install until it works, and meanwhile says why the worker is not ready."""

    def __init__(self, stopping: threading.Event) -> None:
        self._stopping = stopping
        self.obstacle: tuple[str, str] | None = None
        """The reason and the message of a worker that is not ready because of this."""

    def run(self, what: str, install: Callable[[], str]) -> str | None:
        """Returns the interpreter that `install` does, or None if the worker is stopped first."""
        self.obstacle, failures = ("Starting", f"installing {what}"), 0
        while not self._stopping.is_set():
            try:
                python = install()
            except FleetError as error:
                log.error("%s", error)
                self.obstacle = "RequirementsFailed", error.headline
                failures += 1
                self._stopping.wait(backoff(failures))
            else:
                self.obstacle = None
                return python
        return None
