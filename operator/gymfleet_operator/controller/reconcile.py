"""One pass over one job: observe, plan, apply, report. A pass gets a key, never an event, and can repeat."""

import logging
from dataclasses import replace
from datetime import UTC, datetime

from pydantic import ValidationError

from gymfleet.spec import names
from gymfleet.spec.load import from_object
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.problems import explain
from gymfleet.spec.status import Pinned, Status
from gymfleet_operator.api import Api, ApiError
from gymfleet_operator.controller.apply import apply
from gymfleet_operator.controller.budgets import Budgets
from gymfleet_operator.controller.polling import Poller
from gymfleet_operator.controller.settings import Settings
from gymfleet_operator.controller.workqueue import Key, log_fields
from gymfleet_operator.objects import Object
from gymfleet_operator.observing.read import observe, with_ray_cluster, with_source_hash
from gymfleet_operator.observing.state import Observed, followed_config_map
from gymfleet_operator.planning.failing_workers import ENV_FAILED, reset_after_change
from gymfleet_operator.planning.lifetime import has_expired, seconds_left
from gymfleet_operator.planning.plan import budget_minimum, plan
from gymfleet_operator.status.compute import invalid_status, status_of
from gymfleet_operator.status.events import Event, event_manifest, status_events

log = logging.getLogger(__name__)
# Agents, a driver's progress and quotas change with no event of ours, so they are polled.
_BUSY_SECONDS, _STUCK_SECONDS, _UNPLACED_SECONDS, _RESTING_SECONDS = 2.0, 5.0, 20.0, 60.0


class Reconciler:
    """Runs passes, and keeps nothing from one to the next."""

    def __init__(self, api: Api, settings: Settings, poller: Poller, budgets: Budgets) -> None:
        self._api = api
        self._settings = settings
        self._poller = poller
        self._budgets = budgets

    async def reconcile(self, key: Key) -> float | None:
        """Runs one pass. Returns the seconds until the next, or None if only an event is to bring one."""
        self._poller.stop(key)
        body = await self._api.get(names.KIND, *key)
        if body is None or "deletionTimestamp" in body["metadata"]:
            await self._budgets.remove(*key)
            return None  # owner references clear the rest away
        metadata = body["metadata"]
        previous = Status.model_validate(body.get("status", {}))
        try:
            job = from_object(body)
        except ValidationError as error:
            await self._budgets.remove(*key)  # evicted workers are no longer replaced
            problem = "; ".join(map(str, explain(error, RolloutJob)))
            status = invalid_status(previous, problem, metadata["generation"], datetime.now(UTC))
            return None if await self._publish(body, previous, status) else 0
        job = await with_source_hash(self._api, await with_ray_cluster(self._api, job), previous)
        earlier = reset_after_change(job, previous)
        seen = await observe(self._api, job, metadata, earlier, self._pinned(previous))
        applied = await apply(self._api, seen, plan(seen, self._settings.peers))
        if has_expired(seen):
            return _STUCK_SECONDS  # the deletion is refused if the job has changed since it was read
        await self._record(body, applied.events)
        status = status_of(seen, applied.refusals)
        refused = bool(applied.refusals)
        if not await self._publish(body, previous, status):
            return 0
        await self._budgets.set(job, budget_minimum(seen, status, refused))
        pause = _next_pass(seen, status, refused)
        if pause == _RESTING_SECONDS:
            self._poller.start(key, replace(seen, previous=status))
        timer = seconds_left(job.spec, status, datetime.now(UTC))
        if timer == 0 and seen.driver_is_running:
            return _BUSY_SECONDS
        return min((seconds for seconds in (pause, timer) if seconds is not None), default=None)

    def _pinned(self, previous: Status) -> Pinned:
        """The chart's defaults for this job. One that they kept from starting gets the mended ones."""
        ready = previous.condition("Ready")
        if previous.pinned and ready and ready.reason == "Refused" and not previous.env_has_started:
            mended = self._settings.defaults.model_dump(include={"job_defaults", "assigned_user_ids"})
            return previous.pinned.model_copy(update=mended)
        return previous.pinned or self._settings.defaults

    async def _publish(self, body: Object, previous: Status, status: Status) -> bool:
        if status != previous and not await self._api.write_status(body, status.stored()):
            return False
        await self._record(body, status_events(previous, status))
        return True

    async def _record(self, body: Object, events: list[Event]) -> None:
        metadata = body["metadata"]
        key = metadata["namespace"], metadata["name"]
        for event in events:
            extra = log_fields(key) | {"reason": event.reason}
            log.info("%s/%s: %s: %s", *key, event.reason, event.message, extra=extra)
            try:
                await self._api.create(event_manifest(event, metadata, datetime.now(UTC)))
            except ApiError as error:
                log.warning("%s/%s: could not record the Event: %s", *key, error, extra=log_fields(key))


def _next_pass(seen: Observed, status: Status, refused: bool) -> float | None:
    if status.finished and not seen.previous.finished:
        return 0
    if status.source_hash != seen.job.metadata.source_hash:
        return 0
    if status.finished or status.phase == "Suspended":
        failed = status.condition("Failed")
        # No event comes when a ConfigMap is mended, which gives a fleet whose env failed another start.
        if failed and failed.reason == ENV_FAILED and followed_config_map(seen.job):
            return _STUCK_SECONDS
        # The other pods wait for the driver, and no event comes if its node is lost.
        return _STUCK_SECONDS if any(pod.role != "driver" for pod in seen.pods) else None
    holding = {condition.type for condition in status.conditions if condition.status == "True"}
    # Pods without a node have nothing to be asked, and an event comes when one gets a node.
    if seen.pods and not (any(pod.placed for pod in seen.pods) or refused or seen.job.spec.work):
        return _UNPLACED_SECONDS
    if "Degraded" in holding:
        return _STUCK_SECONDS
    return _RESTING_SECONDS if "Ready" in holding and not seen.job.spec.built_in_work else _BUSY_SECONDS
