"""Writes and removes PodDisruptionBudgets.

A budget that outlived the operator would block a node's drain for good. So the operator removes them all
when it stops, and they belong to its role and not to their jobs: `helm uninstall` takes its rights first.
"""

import asyncio
import contextlib
import logging
from http import HTTPStatus

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet_operator.api import OUTAGES, Api, ApiError
from gymfleet_operator.controller.settings import Settings
from gymfleet_operator.controller.workqueue import log_fields
from gymfleet_operator.manifests.worker import disruption_budget
from gymfleet_operator.objects import Object, label_of

log = logging.getLogger(__name__)
_KIND = "PodDisruptionBudget"
_STOP_SECONDS = 15


class Budgets:
    """The disruption budgets that the operator has made. Others of the same name are left alone."""

    def __init__(self, api: Api, settings: Settings) -> None:
        self._api = api
        self._settings = settings

    async def set(self, job: RolloutJob, min_available: int) -> None:
        """Creates, updates or, with 0, removes a job's budget. A refusal is only logged."""
        key = job.metadata.namespace, job.metadata.name
        try:
            if min_available:
                await self._write(disruption_budget(job, min_available), *key)
            else:
                await self.remove(*key)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            log.warning("%s/%s: the job gets no disruption budget: %s", *key, error, extra=log_fields(key))

    async def remove(self, namespace: str, job: str) -> None:
        """Removes a job's budget, if it has one."""
        present = await self._api.get(_KIND, namespace, names.disruption_budget(job))
        if present and _is_ours(present, job):
            await self._api.delete(_KIND, present["metadata"])

    async def existing(self) -> list[Object]:
        """The metadata of every budget that the operator has made."""
        found = await self._api.find_in(_KIND, self._settings.namespaces, labelSelector=names.JOB_LABEL)
        return [each["metadata"] for each in found if _is_ours(each, label_of(each, names.JOB_LABEL))]

    async def remove_all(self) -> None:
        """Removes every budget, as far as that can be done before the operator must stop."""
        with contextlib.suppress(*OUTAGES):
            async with asyncio.timeout(_STOP_SECONDS):
                await asyncio.gather(*(self._api.delete(_KIND, each) for each in await self.existing()))

    async def _write(self, wanted: Object, namespace: str, job: str) -> None:
        present = await self._api.get(_KIND, namespace, wanted["metadata"]["name"])
        if present is None:
            wanted["metadata"] |= await self._owned_by_role(namespace)
            await self._api.create(wanted)
        elif _is_ours(present, job) and present["spec"] != wanted["spec"]:
            await self._api.replace(present | {"spec": wanted["spec"]})

    async def _owned_by_role(self, namespace: str) -> Object:
        kind, place = ("Role", namespace) if self._settings.namespaces else ("ClusterRole", "")
        name = self._settings.role
        role = await self._api.get(kind, place, name) if name else None
        if not role:
            return {}
        owner = {"apiVersion": role["apiVersion"], "kind": kind, "name": name, "uid": role["metadata"]["uid"]}
        return {"ownerReferences": [owner]}


def _is_ours(budget: Object, job: str | None) -> bool:
    managed = label_of(budget, "app.kubernetes.io/managed-by") == "gymfleet"
    return managed and label_of(budget, names.JOB_LABEL) == job
