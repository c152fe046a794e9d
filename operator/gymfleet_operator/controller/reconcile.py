"""One pass over one job: observe, plan, apply, report. It gets a key, never an event, and can be repeated."""

import logging
from dataclasses import replace
from datetime import UTC, datetime
from http import HTTPStatus

from pydantic import ValidationError

from gymfleet.spec import names
from gymfleet.spec.load import from_object
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.problems import explain
from gymfleet.spec.status import Pinned, Status
from gymfleet_operator.api import Api, ApiError
from gymfleet_operator.controller.apply import apply, fence, store_reports
from gymfleet_operator.controller.budgets import Budgets
from gymfleet_operator.controller.polling import Poller
from gymfleet_operator.controller.settings import Settings
from gymfleet_operator.controller.workqueue import Key, log_fields
from gymfleet_operator.objects import Object
from gymfleet_operator.observing.read import observe, with_source_hash
from gymfleet_operator.observing.state import Observed, followed_config_map
from gymfleet_operator.planning.failing_workers import ENV_FAILED, reset_after_change
from gymfleet_operator.planning.lifetime import seconds_left
from gymfleet_operator.planning.plan import plan
from gymfleet_operator.planning.workers import min_available_workers
from gymfleet_operator.status.compute import invalid_status, status_of
from gymfleet_operator.status.events import Event, event_manifest, status_events

log = logging.getLogger(__name__)
# Agents, a driver's progress and quotas change with no event of ours, so they are polled.
_BUSY_SECONDS, _STUCK_SECONDS, _UNPLACED_SECONDS, _RESTING_SECONDS = 2.0, 5.0, 20.0, 60.0


class Reconciler:
    def __init__(self, api: Api, settings: Settings, poller: Poller, budgets: Budgets) -> None:
        self._api = api
        self._defaults, self._peers = settings.defaults, settings.peers
        self._budgets = budgets
        self._poller = poller

    async def reconcile(self, key: Key) -> float | None:
        self._poller.forget(key)
        body = await self._api.get(names.KIND, *key)
        if body is None or "deletionTimestamp" in body["metadata"]:
            await self._budgets.remove(*key)
            return None  # owner references clear the rest away
        generation = body["metadata"]["generation"]
        previous = Status.model_validate(body.get("status", {}))
        try:
            job = from_object(body)
        except ValidationError as error:
            await self._budgets.remove(*key)  # its workers are no longer replaced
            problem = "; ".join(map(str, explain(error, RolloutJob)))
            status = invalid_status(previous, problem, generation, datetime.now(UTC))
            return None if await self._publish(body, previous, status) else 0
        job = await with_source_hash(self._api, job, previous)
        seen = await observe(
            self._api, job, body["metadata"], reset_after_change(job, previous), self._pinned(previous)
        )
        expired = seen.previous.finished and seconds_left(job.spec, seen.previous, seen.now) == 0
        if expired and not seen.driver_is_running:
            log.info("%s/%s: deleting it, as ttlSecondsAfterFinished asks", *key, extra=log_fields(key))
            await self._api.delete(names.KIND, body["metadata"])
            return _STUCK_SECONDS  # in case it had changed, and stays
        await store_reports(self._api, seen)
        unfenced = (
            await fence(self._api, seen, self._peers) if self._peers and not seen.previous.finished else []
        )
        applied = await apply(self._api, seen, plan(seen), unfenced)
        await self._record(body, applied.events)
        status = status_of(seen, applied.refusals)
        if not await self._publish(body, previous, status):
            return 0
        await self._keep_budget(seen, min_available_workers(seen, status, bool(applied.refusals)))
        pause = _next_pass(seen, status, bool(applied.refusals))
        if pause == _RESTING_SECONDS:
            self._poller.watch(key, replace(seen, previous=status))
        timer = seconds_left(job.spec, status, datetime.now(UTC))
        if timer == 0 and seen.driver_is_running:
            return _BUSY_SECONDS
        return min((seconds for seconds in (pause, timer) if seconds is not None), default=None)

    async def _keep_budget(self, seen: Observed, least: int) -> None:
        """A job works without one, so a quota or a policy that refuses it holds nothing up."""
        try:
            await self._budgets.keep(seen, least)
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            key = seen.job.metadata.namespace, seen.job.metadata.name
            log.warning("%s/%s: it gets no disruption budget: %s", *key, error, extra=log_fields(key))

    def _pinned(self, previous: Status) -> Pinned:
        """A mistake in the chart's defaults must not stick to the jobs that it has kept from starting."""
        ready = previous.condition("Ready")
        if previous.pinned and ready and ready.reason == "Refused" and not previous.env_has_started:
            return previous.pinned.model_copy(update={"job_defaults": self._defaults.job_defaults})
        return previous.pinned or self._defaults

    async def _publish(self, body: Object, previous: Status, status: Status) -> bool:
        if status != previous and not await self._api.write_status(body, status.stored()):
            return False
        await self._record(body, status_events(previous, status))
        return True

    async def _record(self, body: Object, events: list[Event]) -> None:
        metadata = body["metadata"]
        key = metadata["namespace"], metadata["name"]
        for event in events:
            log.info(
                "%s/%s: %s: %s",
                *key,
                event.reason,
                event.message,
                extra=log_fields(key) | {"reason": event.reason},
            )
            try:
                await self._api.create(event_manifest(event, metadata, datetime.now(UTC)))
            except ApiError as error:
                log.warning("%s/%s: could not record that: %s", *key, error, extra=log_fields(key))


def _next_pass(seen: Observed, status: Status, refused: bool) -> float | None:
    if status.finished and not seen.previous.finished:
        return 0
    if status.source_hash != seen.job.metadata.source_hash:
        return 0
    if status.finished or status.phase == "Suspended":
        # No event comes when a ConfigMap is mended, which gives a fleet whose env failed another start.
        if (
            (failed := status.condition("Failed"))
            and failed.reason == ENV_FAILED
            and followed_config_map(seen.job)
        ):
            return _STUCK_SECONDS
        # They wait for the driver, and no event comes if its node is lost.
        return _STUCK_SECONDS if any(pod.role != "driver" for pod in seen.pods) else None
    holding = {condition.type for condition in status.conditions if condition.status == "True"}
    # They have nothing to be asked, and an event comes when one gets a node.
    if seen.pods and not (any(pod.placed for pod in seen.pods) or refused or seen.job.spec.work):
        return _UNPLACED_SECONDS
    if "Degraded" in holding:
        return _STUCK_SECONDS
    return _RESTING_SECONDS if "Ready" in holding and not status.collect else _BUSY_SECONDS
