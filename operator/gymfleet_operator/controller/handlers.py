"""kopf's part: watch, and mark jobs dirty. Other kinds of handler add finalizers and annotations."""

import asyncio
import itertools
from typing import Any

import kopf

from gymfleet.spec import names
from gymfleet_operator.api import Api
from gymfleet_operator.controller.leadership import run_as_leader
from gymfleet_operator.controller.loop import Controller
from gymfleet_operator.controller.settings import Settings

_OWNED = (("", "v1", "pods"), ("", "v1", "services"), ("batch", "v1", "jobs"))


class _NoDiffs(kopf.AnnotationsDiffBaseStorage):
    """Keeps kopf from copying each event's object, which only other kinds of handler need."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}


def registry_for(ours: Settings) -> kopf.OperatorRegistry:
    """The kopf handlers of an operator with these settings."""
    registry = kopf.OperatorRegistry()
    api = Api()
    controller = Controller(api, ours)
    running: list[asyncio.Task[None]] = []

    @kopf.on.startup(registry=registry)
    async def start(settings: kopf.OperatorSettings, **_: Any) -> None:
        settings.posting.enabled = False
        settings.scanning.disabled = True
        settings.persistence.diffbase_storage = _NoDiffs()
        settings.networking.request_timeout = 30
        settings.networking.connect_timeout = 10
        # Once these run out, kopf drops a watch for good.
        settings.networking.error_backoffs = itertools.repeat(2)
        # Without these, a watch whose connection has silently died is never opened again.
        settings.watching.server_timeout = 300
        settings.watching.client_timeout = 330
        settings.watching.connect_timeout = 10
        for resource in _OWNED:
            settings.watching.label_selectors[resource] = names.JOB_LABEL
        await api.open()

    @kopf.on.startup(registry=registry, backoff=2)
    async def await_crd(**_: Any) -> None:
        # With scanning off, kopf looks for the CRD once, and would miss one that came later.
        if not await api.serves_jobs():
            raise kopf.TemporaryError("the RolloutJob CRD is not installed; apply crds/", delay=2)
        work = run_as_leader(api, ours.lease, controller.run) if ours.lease else controller.run()
        running.append(asyncio.create_task(work))

    @kopf.on.probe(registry=registry)
    async def reconciling(**_: Any) -> bool:
        for task in running:
            if task.done():
                raise kopf.PermanentError(f"reconciling has stopped: {task!r}")
        if controller.watch_check.stalled:
            raise kopf.PermanentError("the watch of RolloutJobs has stopped")
        return True

    @kopf.on.cleanup(registry=registry)
    async def stop(**_: Any) -> None:
        await controller.stop(running)
        await api.close()

    @kopf.on.login(registry=registry)
    def login(**context: Any) -> kopf.ConnectionInfo | None:
        return kopf.login_with_service_account(**context) or kopf.login_with_kubeconfig(**context)

    @kopf.on.event(names.GROUP, names.VERSION, names.PLURAL, registry=registry)
    async def job_changed(event: kopf.RawEvent, body: kopf.Body, **_: Any) -> None:
        controller.watch_check.saw_event(body.meta)
        # Our own writes of the status come back as events too.
        spec_changed = body.meta.get("generation") != body.status.get("observedGeneration")
        if event["type"] != "MODIFIED" or spec_changed:
            controller.mark((body.meta["namespace"], body.meta["name"]))

    async def part_changed(body: kopf.Body, **_: Any) -> None:
        job = body.meta.labels.get(names.JOB_LABEL)
        if job:
            controller.mark((body.meta["namespace"], job))

    for resource in _OWNED:
        kopf.on.event(*resource, id=resource[2], registry=registry)(part_changed)
    return registry
