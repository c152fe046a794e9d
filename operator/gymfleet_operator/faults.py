"""Adds the faults that pods report to a job's status, and stores their reports."""

import asyncio
import logging
import re
from collections import Counter
from typing import get_args

from gymfleet.spec import names
from gymfleet.spec.faults import ID_PATTERN, Kind
from gymfleet.spec.status import LATEST_FAULTS, FaultBrief, Faults, Status
from gymfleet_operator.api import Api, ApiError
from gymfleet_operator.manifests.config_map import fault_reports
from gymfleet_operator.observe import Observed

log = logging.getLogger(__name__)
_MAX_MESSAGE = 300


def faults_of(seen: Observed) -> Faults | None:
    """Pods count from their start, so only what is beyond the note in the status is added."""
    before = seen.previous.faults or Faults()
    counts, latest = Counter(before.counts), {brief.id: brief for brief in before.latest}
    pods = {pod.name for pod in seen.pods}
    # A pod that did not answer keeps its note, and one whose agent has restarted gets a new one.
    counted = {
        key: note
        for key, note in before.counted.items()
        if key.partition("/")[0] in pods - seen.tallies.keys()
    }
    for pod, tally in seen.tallies.items():
        # Pods run users' code, so nothing of theirs is taken on trust.
        now = Counter(
            {kind: min(count, 2**40) for kind, count in tally.counts.items() if kind in get_args(Kind)}
        )
        if +now:
            key = f"{pod}/{tally.log}"
            counts += now - Counter(before.counted.get(key, {}))
            counted[key] = dict(+now)
        for brief in tally.latest:
            if re.fullmatch(ID_PATTERN, brief.id) and brief.kind in get_args(Kind):
                trimmed = {
                    "pod": pod,
                    "time": brief.time[:20],
                    "message": brief.message[:_MAX_MESSAGE],
                    "task": brief.task and brief.task[:100],
                }
                latest.setdefault(brief.id, brief.model_copy(update=trimmed))
    if not counts:
        return None
    newest = [latest[key] for key in sorted(latest)[-LATEST_FAULTS:]]
    return Faults(counts=dict(counts), latest=newest, counted=counted)


def new_faults(before: Status, after: Faults | None) -> list[FaultBrief]:
    known = {brief.id for brief in before.faults.latest} if before.faults else set()
    return [brief for brief in after.latest if brief.id not in known] if after else []


async def store_reports(api: Api, seen: Observed) -> None:
    """Call it before any pod is deleted. A job goes on without its reports, so a refusal is only logged."""
    pods = {pod.name: pod.body for pod in seen.pods if pod.address}
    wanted = {
        brief.id: pods[brief.pod] for brief in new_faults(seen.previous, faults_of(seen)) if brief.pod in pods
    }
    replies = await asyncio.gather(*(api.ask_pod(pod, f"faults/{key}") for key, pod in wanted.items()))
    reports = {
        f"{key}.json": reply.decode(errors="replace")
        for key, reply in zip(wanted, replies, strict=True)
        if reply
    }
    if not reports:
        return
    namespace, name = seen.job.metadata.namespace, names.fault_reports(seen.job.metadata.name)
    try:
        existing = await api.get("ConfigMap", namespace, name)
        if existing is None:
            await api.create(fault_reports(seen.job, reports))
        elif seen.owns(existing):
            data = fault_reports(seen.job, existing.get("data", {}) | reports)["data"]
            await api.replace(existing | {"data": data})
        else:
            log.warning("%s/%s belongs to something else, so fault reports are not kept", namespace, name)
    except ApiError as error:
        log.warning("%s/%s: could not keep fault reports: %s", namespace, name, error)
