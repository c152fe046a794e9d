"""Carries out a plan."""

import asyncio
import secrets
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus

from gymfleet.spec.model import RolloutJob
from gymfleet_operator.actions import Action, Delete, Part
from gymfleet_operator.api import Api, ApiError, Object
from gymfleet_operator.events import Event
from gymfleet_operator.manifests.claim import own_claim
from gymfleet_operator.manifests.common import queued, with_status_key
from gymfleet_operator.manifests.driver import driver_job
from gymfleet_operator.manifests.head import head_pod
from gymfleet_operator.manifests.merge import TemplateError
from gymfleet_operator.manifests.network_policy import Peers, network_policy
from gymfleet_operator.manifests.secret import gateway_secret, token_secret
from gymfleet_operator.manifests.service import gateway_service, head_service
from gymfleet_operator.manifests.watcher import watcher_pod
from gymfleet_operator.manifests.worker import worker_pod
from gymfleet_operator.observe import Observed
from gymfleet_operator.obstacles import Obstacle, name_taken, refusal

_NAMES_SHOWN = 5
_CREATES_AT_ONCE = 16
_REFUSED = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)
_BUILDERS: dict[Part, Callable[[Observed], Object]] = {
    "service": lambda seen: head_service(seen.job),
    "secret": lambda seen: token_secret(seen.job, secrets.token_hex(32)),
    "gateway service": lambda seen: gateway_service(seen.job),
    "gateway secret": lambda seen: gateway_secret(seen.job, secrets.token_hex(32)),
    "head": lambda seen: head_pod(_with_head_image(seen), seen.pinned),
    "watcher": lambda seen: watcher_pod(_with_head_image(seen), seen.pinned),
    "claim": lambda seen: own_claim(seen.job),
    "driver": lambda seen: with_status_key(
        driver_job(seen.job, seen.pinned, seen.gets_own_claim), secrets.token_hex(16)
    ),
    "worker": lambda seen: with_status_key(worker_pod(seen.job, seen.pinned), secrets.token_hex(16)),
}


@dataclass
class Applied:
    refusals: list[Obstacle] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)


async def apply(api: Api, seen: Observed, actions: list[Action], refusals: list[Obstacle]) -> Applied:
    """Stops creating at the first refusal: the rest would be refused too, or be of no use without it."""
    applied = Applied(list(refusals))
    done: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    pending, at_once = deque(actions), 1
    while pending:
        action = pending.popleft()
        if isinstance(action, Delete):
            await api.delete(action.kind, action.metadata)
            done["Deleted", action.kind, f": {action.why}"].append(action.metadata["name"])
        elif not applied.refusals:
            # The first worker goes alone, so that a template that is refused is refused once.
            count = 1
            while count < at_once and pending and pending[0] == action:
                pending.popleft()
                count += 1
            at_once = _CREATES_AT_ONCE if action.part == "worker" else 1
            for created in await _create(api, seen, action.part, count, applied):
                done["Created", created["kind"], ""].append(created["metadata"]["name"])
                pending.extendleft(action.then)
    for (verb, kind, why), objects in done.items():
        more = f" and {len(objects) - _NAMES_SHOWN} more" if len(objects) > _NAMES_SHOWN else ""
        applied.events.append(Event(verb, f"{verb} {kind} {', '.join(objects[:_NAMES_SHOWN])}{more}{why}"))
    return applied


def _with_head_image(seen: Observed) -> RolloutJob:
    return seen.job.model_copy(update={"spec": seen.job.spec.model_copy(update={"image": seen.head_image})})


async def _create(api: Api, seen: Observed, part: Part, count: int, applied: Applied) -> list[Object]:
    try:
        body = queued(_BUILDERS[part](seen), seen.job, seen.queue_labels)
    except TemplateError as error:
        applied.refusals.append(refusal(part, str(error), seen.job.spec))
        return []
    # All are awaited, since one still under way could be missed by the next pass, and made twice.
    answers = await asyncio.gather(*(api.create(body) for _ in range(count)), return_exceptions=True)
    for answer in answers:
        if isinstance(answer, ApiError) and answer.status != HTTPStatus.TOO_MANY_REQUESTS:
            if answer.status != HTTPStatus.CONFLICT and not applied.refusals:
                applied.refusals.append(refusal(part, str(answer), seen.job.spec))
        elif isinstance(answer, BaseException):
            raise answer  # no fault of the job's; the whole pass backs off
    return [answer for answer in answers if isinstance(answer, dict)]


async def fence(api: Api, seen: Observed, peers: Peers) -> list[Obstacle]:
    """Brings the job's NetworkPolicy up to date. Returns why it cannot, and then no pod is to be created."""
    wanted = network_policy(seen.job, peers)
    name = wanted["metadata"]["name"]
    try:
        if not (present := await api.get(wanted["kind"], seen.job.metadata.namespace, name)):
            await api.create(wanted)
        elif not seen.owns(present):
            return [name_taken(wanted["kind"], name)]
        elif present["spec"] != wanted["spec"]:
            await api.replace(present | {"spec": wanted["spec"]})
    except ApiError as error:
        if error.status not in _REFUSED:
            raise
        return [
            Obstacle("Refused", f"the NetworkPolicy was refused: {error}; check the chart's networkPolicy")
        ]
    return []
