"""Carries out a plan."""

import asyncio
import logging
import secrets
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus

from gymfleet.spec import names
from gymfleet_operator.api import Api, ApiError
from gymfleet_operator.controller.workqueue import log_fields
from gymfleet_operator.manifests import access
from gymfleet_operator.manifests.driver import driver_job
from gymfleet_operator.manifests.head import head_pod, watcher_pod
from gymfleet_operator.manifests.merge import TemplateError
from gymfleet_operator.manifests.metadata import with_queue_labels, with_status_key
from gymfleet_operator.manifests.own_files import source_pod
from gymfleet_operator.manifests.placement import away_from
from gymfleet_operator.manifests.policy import policy_pod, server_pod
from gymfleet_operator.manifests.storage import fault_reports, own_claim, source_claim
from gymfleet_operator.manifests.worker import worker_pod
from gymfleet_operator.objects import Object, Pod
from gymfleet_operator.observing.state import Observed
from gymfleet_operator.planning.actions import (
    Action,
    Create,
    Delete,
    Part,
    SaveFaultReports,
    SetNetworkPolicy,
)
from gymfleet_operator.status.events import Event
from gymfleet_operator.status.not_ready import NotReady, name_taken, refusal, retrying

_NAMES_SHOWN = 5
_CREATES_AT_ONCE = 16
_REFUSED = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)
log = logging.getLogger(__name__)


@dataclass
class Applied:
    """What came of a plan: what was refused, and the Events that say what was done."""

    refusals: list[NotReady] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)


async def apply(api: Api, seen: Observed, actions: list[Action]) -> Applied:
    """Carries out the actions in order. After a refusal, further creations would fail too or be useless."""
    applied = Applied()
    done: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    pending = deque(actions)
    at_once = 1
    while pending:
        action = pending.popleft()
        if isinstance(action, SaveFaultReports):
            await _save_fault_reports(api, seen, action.pods)
        elif isinstance(action, SetNetworkPolicy):
            applied.refusals += await _set_network_policy(api, seen, action.peers)
        elif isinstance(action, Delete) and action.kind == names.KIND:
            key = action.metadata["namespace"], action.metadata["name"]
            log.info("%s/%s: deleting it, as %s", *key, action.why, extra=log_fields(key))
            await api.delete(action.kind, action.metadata)  # no Event, since its job is gone
        elif isinstance(action, Delete):
            await api.delete(action.kind, action.metadata, action.at_once)
            done["Deleted", action.kind, f": {action.why}"].append(action.metadata["name"])
        elif not applied.refusals:
            # The first worker goes alone, so that a template that is refused is refused once.
            count = 1
            while count < at_once and pending and pending[0] == action:
                pending.popleft()
                count += 1
            at_once = _CREATES_AT_ONCE if action.part == "worker" else 1
            for created in await _create(api, seen, action, count, applied):
                done["Created", created["kind"], ""].append(created["metadata"]["name"])
                pending.extendleft(action.then)
    for (verb, kind, why), objects in done.items():
        more = f" and {len(objects) - _NAMES_SHOWN} more" if len(objects) > _NAMES_SHOWN else ""
        applied.events.append(Event(verb, f"{verb} {kind} {', '.join(objects[:_NAMES_SHOWN])}{more}{why}"))
    return applied


def _manifest(seen: Observed, action: Create) -> Object:
    """Builds the object to create. Raises TemplateError if a podTemplate cannot be merged."""
    job, pinned, position = seen.job, seen.pinned, action.policy
    builders: dict[Part, Callable[[], Object]] = {
        "service": lambda: access.head_service(job),
        "secret": lambda: access.token_secret(job, secrets.token_hex(32)),
        "gateway service": lambda: access.gateway_service(job),
        "gateway secret": lambda: access.gateway_secret(job, secrets.token_hex(32)),
        "head": lambda: head_pod(job.with_spec(image=seen.head_image), pinned),
        "watcher": lambda: watcher_pod(job.with_spec(image=seen.head_image), pinned),
        "source": lambda: source_pod(job, pinned),
        "source claim": lambda: source_claim(job),
        "source service": lambda: access.source_service(job),
        "claim": lambda: own_claim(job),
        "driver": lambda: with_status_key(driver_job(job, pinned, seen.gets_own_claim)),
        "worker": lambda: with_status_key(worker_pod(job, pinned, seen.shares_claim)),
        "policy": lambda: policy_pod(job, pinned, position),
        "server": lambda: server_pod(job, pinned, position),
        "server service": lambda: access.server_service(job, position),
    }
    body = away_from(builders[action.part](), action.away_from)
    return with_queue_labels(body, job.for_policy(position), seen.metadata.get("labels", {}))


async def _create(api: Api, seen: Observed, action: Create, count: int, applied: Applied) -> list[Object]:
    """Creates `count` such objects and returns those that were stored. A refusal goes into `applied`."""
    part = action.part
    try:
        body = _manifest(seen, action)
    except TemplateError as error:
        applied.refusals.append(refusal(part, str(error), seen.job.spec))
        return []
    # All are awaited, since one still under way could be missed by the next pass, and made twice.
    answers = await asyncio.gather(*(api.create(body) for _ in range(count)), return_exceptions=True)
    for answer in answers:
        if isinstance(answer, ApiError) and answer.status != HTTPStatus.TOO_MANY_REQUESTS:
            if answer.status != HTTPStatus.CONFLICT and not applied.refusals:
                cause = str(answer)
                why = retrying(part, cause) if answer.will_pass else refusal(part, cause, seen.job.spec)
                applied.refusals.append(why)
        elif isinstance(answer, BaseException):
            raise answer  # no fault of the job's; the whole pass backs off
    return [answer for answer in answers if isinstance(answer, dict)]


async def _set_network_policy(api: Api, seen: Observed, peers: access.Peers) -> list[NotReady]:
    """Creates or updates the job's NetworkPolicy. Returns the refusal, if there is one."""
    wanted = access.network_policy(seen.job, peers)
    name = wanted["metadata"]["name"]
    try:
        present = await api.get(wanted["kind"], seen.job.metadata.namespace, name)
        if present is None:
            await api.create(wanted)
        elif not seen.owns(present):
            return [name_taken(wanted["kind"], name)]
        elif present["spec"] != wanted["spec"]:
            await api.replace(present | {"spec": wanted["spec"]})
    except ApiError as error:
        if error.status not in _REFUSED:
            raise
        if error.will_pass:
            return [retrying("NetworkPolicy", str(error))]
        fix = "check the chart's networkPolicy"
        return [NotReady("Refused", f"the NetworkPolicy was refused: {error}; {fix}")]
    return []


async def _save_fault_reports(api: Api, seen: Observed, pods: dict[str, Pod]) -> None:
    """Copies reports into the job's ConfigMap. A job can do without them, so a refusal is only logged."""
    replies = await asyncio.gather(*(api.ask_pod(pod.body, f"faults/{key}") for key, pod in pods.items()))
    answered = zip(pods, replies, strict=True)
    reports = {f"{key}.json": reply.decode(errors="replace") for key, reply in answered if reply}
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
