"""Carries out a plan."""

import secrets
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from http import HTTPStatus

from gymfleet.spec.model import RolloutJob
from gymfleet_operator.actions import Action, Create, Delete, Part
from gymfleet_operator.api import Api, ApiError, Object
from gymfleet_operator.events import Event
from gymfleet_operator.manifests.common import queued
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
_REFUSED = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)
_BUILDERS: dict[Part, Callable[[Observed], Object]] = {
    "service": lambda seen: head_service(seen.job),
    "secret": lambda seen: token_secret(seen.job, secrets.token_hex(32)),
    "gateway service": lambda seen: gateway_service(seen.job),
    "gateway secret": lambda seen: gateway_secret(seen.job, secrets.token_hex(32)),
    "head": lambda seen: head_pod(_with_head_image(seen), seen.pinned),
    "watcher": lambda seen: watcher_pod(_with_head_image(seen), seen.pinned),
    "driver": lambda seen: driver_job(seen.job, seen.pinned),
    "worker": lambda seen: worker_pod(seen.job, seen.pinned),
}


@dataclass
class Applied:
    refusals: list[Obstacle] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)


async def apply(api: Api, seen: Observed, actions: list[Action], refusals: list[Obstacle]) -> Applied:
    """Stops creating at the first refusal: the rest would be refused too, or be of no use without it."""
    applied = Applied(list(refusals))
    done: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    pending = deque(actions)
    while pending:
        action = pending.popleft()
        if isinstance(action, Delete):
            await api.delete(action.kind, action.metadata)
            done["Deleted", action.kind, f": {action.why}"].append(action.metadata["name"])
        elif not applied.refusals and (created := await _create(api, seen, action, applied)):
            done["Created", created["kind"], ""].append(created["metadata"]["name"])
            pending.extendleft(action.then)
    for (verb, kind, why), objects in done.items():
        more = f" and {len(objects) - _NAMES_SHOWN} more" if len(objects) > _NAMES_SHOWN else ""
        applied.events.append(Event(verb, f"{verb} {kind} {', '.join(objects[:_NAMES_SHOWN])}{more}{why}"))
    return applied


def _with_head_image(seen: Observed) -> RolloutJob:
    return seen.job.model_copy(update={"spec": seen.job.spec.model_copy(update={"image": seen.head_image})})


async def _create(api: Api, seen: Observed, action: Create, applied: Applied) -> Object | None:
    try:
        return await api.create(queued(_BUILDERS[action.part](seen), seen.job, seen.queue_labels))
    except (ApiError, TemplateError) as error:
        status = error.status if isinstance(error, ApiError) else None
        if status == HTTPStatus.TOO_MANY_REQUESTS:
            raise  # no fault of the job's; the whole pass backs off
        if status != HTTPStatus.CONFLICT:
            applied.refusals.append(refusal(action.part, str(error), seen.job.spec))
        return None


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
