"""Writes and removes PodDisruptionBudgets.

A budget that outlived the operator would block a node's drain for good. So the operator removes them all
when it stops, and they belong to its role and not to their jobs: `helm uninstall` takes its rights first.
"""

import asyncio
import contextlib
from collections.abc import Sequence

from gymfleet.spec import names
from gymfleet_operator.api import OUTAGES, Api
from gymfleet_operator.controller.settings import Settings
from gymfleet_operator.manifests.worker import disruption_budget
from gymfleet_operator.objects import Object
from gymfleet_operator.observing.state import Observed

_KIND = "PodDisruptionBudget"
_STOP_SECONDS = 15


class Budgets:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self._settings = api, settings

    async def keep(self, seen: Observed, least: int) -> None:
        namespace, name = seen.job.metadata.namespace, seen.job.metadata.name
        if not least:
            return await self.remove(namespace, name)
        wanted = disruption_budget(seen.job, least)
        present = await self._api.get(_KIND, namespace, wanted["metadata"]["name"])
        if present is None:
            wanted["metadata"]["ownerReferences"] = (
                await self._role(namespace) or wanted["metadata"]["ownerReferences"]
            )
            await self._api.create(wanted)
        elif _is_ours(present, name) and present["spec"] != wanted["spec"]:
            await self._api.replace(present | {"spec": wanted["spec"]})
        return None

    async def remove(self, namespace: str, job: str) -> None:
        present = await self._api.get(_KIND, namespace, names.disruption_budget(job))
        if present and _is_ours(present, job):
            await self._api.delete(_KIND, present["metadata"])

    async def existing(self) -> Sequence[Object]:
        """The metadata of each."""
        places = self._settings.namespaces or [""]
        lists = [await self._api.find(_KIND, place, labelSelector=names.JOB_LABEL) for place in places]
        found = [budget for budgets in lists for budget in budgets]
        return [b["metadata"] for b in found if _is_ours(b, b["metadata"]["labels"][names.JOB_LABEL])]

    async def remove_all(self) -> None:
        with contextlib.suppress(*OUTAGES):
            async with asyncio.timeout(_STOP_SECONDS):
                await asyncio.gather(*(self._api.delete(_KIND, each) for each in await self.existing()))

    async def _role(self, namespace: str) -> list[Object]:
        kind, place = ("Role", namespace) if self._settings.namespaces else ("ClusterRole", "")
        name = self._settings.role
        if not (name and (role := await self._api.get(kind, place, name))):
            return []
        return [
            {"apiVersion": role["apiVersion"], "kind": kind, "name": name, "uid": role["metadata"]["uid"]}
        ]


def _is_ours(budget: Object, job: str) -> bool:
    labels: dict[str, str] = budget["metadata"].get("labels", {})
    return labels.get(names.JOB_LABEL) == job and labels.get("app.kubernetes.io/managed-by") == "gymfleet"
