"""Everything that one pass knows about a job. It is read afresh, so no cache can cause a duplicate pod."""

import asyncio
import contextlib
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus

from pydantic import ValidationError

from gymfleet.spec import names
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.reports import DriverReport, FaultTally, RayReport, WorkerReport
from gymfleet.spec.status import Pinned, Status
from gymfleet_operator.api import Api, ApiError, Object
from gymfleet_operator.manifests.claim import claim_of, own_claim
from gymfleet_operator.pods import Pod

_PODS_AT_ONCE = 64


@dataclass
class Observed:
    job: RolloutJob
    generation: int
    previous: Status
    pinned: Pinned
    now: datetime
    queue_labels: dict[str, str] = field(default_factory=dict)
    # Without those that are being deleted, except the driver's, whose last words still count.
    pods: list[Pod] = field(default_factory=list)
    service: Object | None = None
    gateway_service: Object | None = None
    driver_job: Object | None = None
    # Whether a driver that is created now is to have a claim of the job's own.
    gets_own_claim: bool = False
    worker_reports: dict[str, WorkerReport] = field(default_factory=dict)
    driver_report: DriverReport | None = None
    ray_report: RayReport | None = None
    tallies: dict[str, FaultTally] = field(default_factory=dict)
    # By UID, the latest warning of things that are stuck without saying why themselves.
    warnings: dict[str, str] = field(default_factory=dict)

    @property
    def image(self) -> str:
        return self.job.spec.image or self.pinned.image

    @property
    def head_image(self) -> str:
        """For a new head or watcher: the earlier one, while an update's has not run in any worker."""
        running = [pod.image for pod in self.with_role("worker") if pod.image and "running" in pod.main_state]
        return (
            running[0]
            if running and self.image not in running and self.previous.env_has_started
            else self.image
        )

    @property
    def live_driver_job(self) -> Object | None:
        """The driver's Job, if it is this job's and is not being deleted."""
        job = self.driver_job
        return job if job and self.owns(job) and "deletionTimestamp" not in job["metadata"] else None

    @property
    def output_claim(self) -> str | None:
        """That the driver has, or last had."""
        if self.job.spec.output:
            return self.job.spec.output.claim_name
        return claim_of(self.live_driver_job) if self.live_driver_job else self.previous.output_claim

    @property
    def driver_is_running(self) -> bool:
        return any(
            "running" in pod.main_state and not pod.overdue(self.now) for pod in self.with_role("driver")
        )

    @property
    def ray_is_ready(self) -> bool:
        return any(pod.ready for pod in self.with_role(self.job.spec.ray.role))

    def idle_seconds(self, worker: Pod) -> int | None:
        """How long it has had no Ray work: 0 if it is busy, and None if that is not known."""
        report = self.worker_reports.get(worker.name)
        return self.ray_report.idle_seconds.get(report.ray_node or "") if report and self.ray_report else None

    def with_role(self, role: str) -> list[Pod]:
        return [pod for pod in self.pods if pod.role == role]

    def owns(self, body: Object | None) -> bool:
        return body is not None and owner_of(body) == self.job.metadata.uid


async def observe(api: Api, job: RolloutJob, metadata: Object, previous: Status, pinned: Pinned) -> Observed:
    namespace, name = job.metadata.namespace, job.metadata.name
    queue = {key: value for key, value in metadata.get("labels", {}).items() if key in names.QUEUE_LABELS}
    seen = Observed(job, metadata["generation"], previous, pinned, datetime.now(UTC), queue)
    if not job.spec.ray.foreign:
        seen.service = await api.get("Service", namespace, names.head_service(name))
    if job.external_url:
        seen.gateway_service = await api.get("Service", namespace, names.gateway_service(name))
    if job.spec.work:
        # Before its pod, so that a Job that has ended is never seen with a pod that has not.
        seen.driver_job = await api.get("Job", namespace, names.driver_job(name))
    if job.spec.collect and not (job.spec.output or seen.driver_job or previous.finished):
        seen.gets_own_claim = await _can_have_own_claim(api, job)
    driver_uid = seen.driver_job["metadata"]["uid"] if seen.driver_job and seen.owns(seen.driver_job) else ""
    for body in await api.find("Pod", namespace, labelSelector=f"{names.JOB_LABEL}={name}"):
        if (seen.owns(body) and not Pod(body).terminating) or owner_of(body) == driver_uid:
            seen.pods.append(Pod(body))
    if not previous.finished:
        await ask_pods(api, seen)
        await _read_warnings(api, seen, driver_uid)
        await ask_watcher(api, seen)  # last, since its report must be fresh
    return seen


async def _can_have_own_claim(api: Api, job: RolloutJob) -> bool:
    """A dry run shows whether there is a default StorageClass, and needs no right outside the namespace."""
    try:
        return bool((await api.create(own_claim(job), dryRun="All"))["spec"].get("storageClassName"))
    except ApiError as error:
        if error.status >= HTTPStatus.INTERNAL_SERVER_ERROR or error.status == HTTPStatus.TOO_MANY_REQUESTS:
            raise
        return True  # it is there already, or creating it will show why it is refused


async def ask_watcher(api: Api, seen: Observed) -> None:
    seen.ray_report = None
    for pod in seen.with_role(seen.job.spec.ray.role):
        if pod.address and (reply := await api.ask_pod(pod.body)):
            with contextlib.suppress(ValidationError):
                seen.ray_report = RayReport.model_validate_json(reply)


async def ask_pods(api: Api, seen: Observed) -> None:
    turns = asyncio.Semaphore(_PODS_AT_ONCE)

    async def ask(pod: Pod) -> None:
        async with turns:
            reply = pod.address and await api.ask_pod(pod.body)
        if reply:
            with contextlib.suppress(ValidationError):
                if pod.role == "driver":
                    seen.driver_report = report = DriverReport.model_validate_json(reply)
                    seen.tallies[pod.name] = report.faults
                else:
                    seen.worker_reports[pod.name] = WorkerReport.model_validate_json(reply)
                    seen.tallies[pod.name] = seen.worker_reports[pod.name].faults

    collectors = seen.with_role("driver") if seen.job.spec.collect else []
    await asyncio.gather(*map(ask, collectors + seen.with_role("worker")))
    for pod in collectors:
        if report := last_words(pod):
            seen.tallies[pod.name] = report.faults


def last_words(driver: Pod) -> DriverReport | None:
    try:
        return DriverReport.from_fitted(driver.main_state.get("terminated", {}).get("message", ""))
    except ValueError:
        return None


async def _read_warnings(api: Api, seen: Observed, driver_uid: str) -> None:
    """A volume that will not mount, and a Job's refused pod, show only in Events."""
    stuck = {pod.role: pod.metadata["uid"] for pod in reversed(seen.pods) if pod.placed and not pod.started}
    if driver_uid and all(pod.ended for pod in seen.with_role("driver")):
        stuck["driver"] = driver_uid
    for uid in stuck.values():
        selector = f"involvedObject.uid={uid},type=Warning,reason!=FailedScheduling,reason!=Unhealthy"
        if events := await api.find("Event", seen.job.metadata.namespace, fieldSelector=selector):
            seen.warnings[uid] = max(events, key=lambda event: event.get("lastTimestamp") or "").get(
                "message", ""
            )


def owner_of(body: Object) -> str | None:
    return next(
        (ref["uid"] for ref in body["metadata"].get("ownerReferences", ()) if ref.get("controller")), None
    )
