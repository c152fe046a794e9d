"""Makes unscheduled pods look ready, and answers for their agents. One node cannot run a thousand."""

import contextlib
from collections.abc import AsyncIterator
from datetime import UTC, datetime

from aiohttp import web

from gymfleet.spec import names
from gymfleet.spec.reports import SimulatorReport, WorkerReport
from gymfleet.spec.status import timestamp
from gymfleet_operator.objects import Object, Pod
from tests.cluster.harness.layout import FIRST

_REPORT = WorkerReport(ready=True, reason="Ready", simulators=[SimulatorReport(state="idle")])


def ready_status(pod: Object) -> Object:
    now = timestamp(datetime.now(UTC))
    running = {"ready": True, "imageID": "", "restartCount": 0, "state": {"running": {"startedAt": now}}}
    return {
        "phase": "Running",
        # Kubernetes would keep failing to make an endpoint of a head that has an address and no node.
        "podIP": FIRST.ip if Pod(pod).role == "worker" else None,
        "conditions": [
            {"type": kind, "status": "True", "lastTransitionTime": now} for kind in ("PodScheduled", "Ready")
        ],
        "containerStatuses": [
            {"name": each["name"], "image": each["image"], **running} for each in pod["spec"]["containers"]
        ],
    }


@contextlib.asynccontextmanager
async def answering() -> AsyncIterator[None]:
    async def status(_: web.BaseRequest) -> web.Response:
        return web.json_response(text=_REPORT.model_dump_json())

    runner = web.ServerRunner(web.Server(status, access_log=None))
    await runner.setup()
    await web.TCPSite(runner, FIRST.ip, names.STATUS_PORT, backlog=1024).start()
    try:
        yield
    finally:
        await runner.cleanup()
