"""kopf's part: watch, and mark jobs dirty. Other kinds of handler add finalizers and annotations."""

from typing import Any

import kopf

from gymfleet.spec import names
from gymfleet.spec.status import Pinned
from gymfleet_operator.api import Api
from gymfleet_operator.lookout import Lookout
from gymfleet_operator.reconcile import Reconciler
from gymfleet_operator.workqueue import WorkQueue

_OWNED = (("", "v1", "pods"), ("", "v1", "services"), ("batch", "v1", "jobs"))


def registry_for(defaults: Pinned) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()
    api = Api()
    lookout = Lookout(api, lambda key: queue.mark(key))
    queue: WorkQueue = WorkQueue(Reconciler(api, defaults, lookout).reconcile)

    @kopf.on.startup(registry=registry)
    async def start(settings: kopf.OperatorSettings, **_: Any) -> None:
        settings.posting.enabled = False
        settings.scanning.disabled = True
        settings.networking.request_timeout = 30
        settings.networking.connect_timeout = 10
        # Without these, a watch whose connection has silently died stays deaf.
        settings.watching.server_timeout = 300
        settings.watching.client_timeout = 330
        settings.watching.connect_timeout = 10
        for resource in _OWNED:
            settings.watching.label_selectors[resource] = names.JOB_LABEL
        await api.open()

    @kopf.on.startup(registry=registry, backoff=2)
    async def await_crd(**_: Any) -> None:
        # With scanning off, kopf looks for the CRD once, and would stay deaf if it came later.
        if not await api.serves_jobs():
            raise kopf.TemporaryError("the RolloutJob CRD is not installed; apply crds/", delay=2)

    @kopf.on.cleanup(registry=registry)
    async def stop(**_: Any) -> None:
        await queue.close()
        lookout.close()
        await api.close()

    @kopf.on.login(registry=registry)
    def login(**context: Any) -> kopf.ConnectionInfo | None:
        return kopf.login_with_service_account(**context) or kopf.login_with_kubeconfig(**context)

    @kopf.on.event(names.GROUP, names.VERSION, names.PLURAL, registry=registry)
    async def job_changed(event: kopf.RawEvent, body: kopf.Body, **_: Any) -> None:
        # Our own writes of the status come back as events too.
        if event["type"] != "MODIFIED" or body.meta.get("generation") != body.status.get(
            "observedGeneration"
        ):
            queue.mark((body.meta["namespace"], body.meta["name"]))

    async def part_changed(body: kopf.Body, **_: Any) -> None:
        if job := body.meta.labels.get(names.JOB_LABEL):
            queue.mark((body.meta["namespace"], job))

    for resource in _OWNED:
        kopf.on.event(*resource, id=resource[2], registry=registry)(part_changed)
    return registry
