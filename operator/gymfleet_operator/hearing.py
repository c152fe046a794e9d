"""Finds out whether the watch of jobs has gone deaf, which kopf survives without a word."""

from collections.abc import Mapping
from typing import Any

from gymfleet_operator.api import Object


class Hearing:
    def __init__(self) -> None:
        self._heard: dict[str, int] = {}
        self._unlisted: set[str] = set()
        self._missed: list[Object] = []
        self._missed_twice: list[Object] = []

    def note(self, metadata: Mapping[str, Any]) -> None:
        self._heard[metadata["uid"]] = metadata["generation"]

    def missed(self, listed: list[Object]) -> list[Object]:
        """Those of the jobs, each given by its metadata, whose latest change the watch has not brought."""
        uids = {job["uid"] for job in listed}
        # An event may merely be on its way, so only what the audit before also missed counts.
        self._missed_twice = [job for job in self._unheard(self._missed) if job["uid"] in uids]
        self._missed = self._unheard(listed)
        # A job that was created while the list was on its way is not in it, so it gets one audit's grace.
        for uid in self._unlisted - uids:
            self._heard.pop(uid, None)
        self._unlisted = self._heard.keys() - uids
        return self._missed

    @property
    def deaf(self) -> bool:
        return bool(self._unheard(self._missed_twice))

    def _unheard(self, jobs: list[Object]) -> list[Object]:
        return [job for job in jobs if self._heard.get(job["uid"], 0) < job["generation"]]
