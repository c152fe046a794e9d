"""Keeps a job's PodDisruptionBudget for as long as evicted workers are being replaced, and no longer.

A budget that outlived the operator would block a node's drain for good. So the operator removes them all
when it stops, and they belong to its role and not to their jobs: `helm uninstall` takes its rights first.
"""

import asyncio
import contextlib
import math
from collections.abc import Sequence

from gymfleet.spec import names
from gymfleet.spec.status import Status
from gymfleet_operator.api import OUTAGES, Api, Object
from gymfleet_operator.manifests.disruption_budget import KIND, disruption_budget
from gymfleet_operator.observe import Observed
from gymfleet_operator.roster import why_it_ended
from gymfleet_operator.settings import Settings

_EVICTED_AT_ONCE = 0.25
_STOP_SECONDS = 15


def least_available(seen: Observed, status: Status, refused: bool) -> int:
    """0 where there is to be no budget."""
    workers, wanted = seen.with_role("worker"), status.desired_replicas or 0
    # Pods that their node turns away are replaced too soon for any to be late.
    refused |= any(pod.ended and not why_it_ended(pod, seen) for pod in workers)
    if refused or any(pod.unready_seconds(seen.now) > seen.job.spec.drain_seconds for pod in workers):
        return 0
    return wanted - math.ceil(wanted * _EVICTED_AT_ONCE)


class Budgets:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self._settings = api, settings

    async def keep(self, seen: Observed, least: int) -> None:
        namespace, name = seen.job.metadata.namespace, seen.job.metadata.name
        if not least:
            return await self.remove(namespace, name)
        wanted = disruption_budget(seen.job, least)
        present = await self._api.get(KIND, namespace, wanted["metadata"]["name"])
        if present is None:
            wanted["metadata"]["ownerReferences"] = (
                await self._role(namespace) or wanted["metadata"]["ownerReferences"]
            )
            await self._api.create(wanted)
        elif _is_ours(present, name) and present["spec"] != wanted["spec"]:
            await self._api.replace(present | {"spec": wanted["spec"]})
        return None

    async def remove(self, namespace: str, job: str) -> None:
        present = await self._api.get(KIND, namespace, names.disruption_budget(job))
        if present and _is_ours(present, job):
            await self._api.delete(KIND, present["metadata"])

    async def existing(self) -> Sequence[Object]:
        """The metadata of each."""
        places = self._settings.namespaces or [""]
        lists = [await self._api.find(KIND, place, labelSelector=names.JOB_LABEL) for place in places]
        found = [budget for budgets in lists for budget in budgets]
        return [b["metadata"] for b in found if _is_ours(b, b["metadata"]["labels"][names.JOB_LABEL])]

    async def remove_all(self) -> None:
        with contextlib.suppress(*OUTAGES):
            async with asyncio.timeout(_STOP_SECONDS):
                await asyncio.gather(*(self._api.delete(KIND, each) for each in await self.existing()))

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
