"""Carries out a plan."""

import asyncio
import logging
import secrets
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet_operator.api import Api, ApiError
from gymfleet_operator.controller.budgets import Budgets
from gymfleet_operator.controller.workqueue import log_fields
from gymfleet_operator.manifests import access
from gymfleet_operator.manifests.driver import driver_job
from gymfleet_operator.manifests.head import head_pod, watcher_pod
from gymfleet_operator.manifests.merge import TemplateError
from gymfleet_operator.manifests.metadata import with_queue_labels, with_status_key
from gymfleet_operator.manifests.placement import away_from
from gymfleet_operator.manifests.policy import policy_pod, server_pod
from gymfleet_operator.manifests.source import source_pod
from gymfleet_operator.manifests.storage import fault_reports, own_claim, source_claim
from gymfleet_operator.manifests.worker import worker_pod
from gymfleet_operator.objects import Object, Pod
from gymfleet_operator.observing.state import Observed
from gymfleet_operator.planning.actions import (
    Action,
    Create,
    Delete,
    Part,
    RemoveBudget,
    SaveFaultReports,
    SetBudget,
    SetNetworkPolicy,
)
from gymfleet_operator.status.events import Event
from gymfleet_operator.status.not_ready import NotReady, name_taken, refusal, retrying

_NAMES_SHOWN = 5
_CREATES_AT_ONCE = 16
_REFUSED = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)
_BUILDERS: dict[Part, Callable[[Observed], Object]] = {
    "service": lambda seen: access.head_service(seen.job),
    "secret": lambda seen: access.token_secret(seen.job, secrets.token_hex(32)),
    "gateway service": lambda seen: access.gateway_service(seen.job),
    "gateway secret": lambda seen: access.gateway_secret(seen.job, secrets.token_hex(32)),
    "head": lambda seen: head_pod(_with_head_image(seen), seen.pinned),
    "watcher": lambda seen: watcher_pod(_with_head_image(seen), seen.pinned),
    "source": lambda seen: source_pod(seen.job, seen.pinned),
    "source claim": lambda seen: source_claim(seen.job),
    "source service": lambda seen: access.source_service(seen.job),
    "claim": lambda seen: own_claim(seen.job),
    "driver": lambda seen: with_status_key(
        driver_job(seen.job, seen.pinned, seen.gets_own_claim), secrets.token_hex(16)
    ),
    "worker": lambda seen: with_status_key(
        worker_pod(seen.job, seen.pinned, seen.shares_claim), secrets.token_hex(16)
    ),
}
_POLICY_BUILDERS: dict[Part, Callable[[Observed, int | None], Object]] = {
    "policy": lambda seen, position: policy_pod(seen.job, seen.pinned, position),
    "server": lambda seen, position: server_pod(seen.job, seen.pinned, position),
    "server service": lambda seen, position: access.server_service(seen.job, position),
}
log = logging.getLogger(__name__)


@dataclass
class Applied:
    """What came of a plan: what was refused, and the Events that say what was done."""

    refusals: list[NotReady] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)


async def apply(api: Api, budgets: Budgets, actions: list[Action], seen: Observed | None = None) -> Applied:
    """Carries out the actions in order. Only the plan of a job that cannot be observed needs no `seen`.

    It stops creating at the first refusal: the rest would be refused too, or be of no use without it.
    """
    applied = Applied()
    done: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    pending, at_once = deque(actions), 1
    while pending:
        action = pending.popleft()
        if isinstance(action, RemoveBudget):
            await budgets.remove(action.namespace, action.job)
            continue
        assert seen
        if isinstance(action, SetBudget):
            await budgets.set(seen.job, action.min_available)
        elif isinstance(action, SaveFaultReports):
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


def _with_head_image(seen: Observed) -> RolloutJob:
    return seen.job.with_spec(image=seen.head_image)


async def _create(api: Api, seen: Observed, action: Create, count: int, applied: Applied) -> list[Object]:
    part, position = action.part, action.policy
    try:
        body = _POLICY_BUILDERS[part](seen, position) if part in _POLICY_BUILDERS else _BUILDERS[part](seen)
        body = with_queue_labels(
            away_from(body, action.away_from), seen.job.for_policy(position), seen.queue_labels
        )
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
    """Returns the refusal, if there is one."""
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
    """A job goes on without its reports, so a refusal is only logged."""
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
