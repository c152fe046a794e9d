"""Reads a job's state from the API server and its pods. A stale cache could cause a duplicate pod."""

import asyncio
from datetime import UTC, datetime
from http import HTTPStatus
from typing import TypeVar

from pydantic import ValidationError

from gymfleet.spec import names
from gymfleet.spec.config_map import files_of, hash_of
from gymfleet.spec.model import RolloutJob
from gymfleet.spec.reports import DriverReport, RayReport, WorkerReport
from gymfleet.spec.status import Pinned, Status, StatusModel
from gymfleet_operator.api import Api, ApiError
from gymfleet_operator.manifests.storage import own_claim
from gymfleet_operator.objects import Object, Pod, owner_of
from gymfleet_operator.observing.state import Observed, OwnClaim, final_report, followed_config_map

_PODS_AT_ONCE = 64
Report = TypeVar("Report", bound=StatusModel)


async def observe(api: Api, job: RolloutJob, metadata: Object, previous: Status, pinned: Pinned) -> Observed:
    """Reads all that a pass needs to know about a job, and changes nothing."""
    namespace, name = job.metadata.namespace, job.metadata.name
    seen = Observed(job, metadata, previous, pinned, datetime.now(UTC))
    if not job.spec.ray.foreign:
        seen.service = await api.get("Service", namespace, names.head_service(name))
    if job.external_url:
        seen.gateway_service = await api.get("Service", namespace, names.gateway_service(name))
    if seen.needs_source_pod:
        seen.source_service = await api.get("Service", namespace, names.source_service(name))
    if job.spec.work:
        # Before its pod, so that a Job that has ended is never seen with a pod that has not.
        seen.driver_job = await api.get("Job", namespace, names.driver_job(name))
    if job.spec.has_unplaced_results and not (seen.driver_job or previous.finished):
        seen.own_claim = await _own_claim(api, job)
    if job.spec.collect and job.spec.results.claim_name and not previous.finished:
        claim = await api.get("PersistentVolumeClaim", namespace, job.spec.results.claim_name)
        seen.shares_claim = bool(claim and "ReadWriteMany" in claim["spec"].get("accessModes", ()))
    driver_uid = seen.driver_job["metadata"]["uid"] if seen.driver_job and seen.owns(seen.driver_job) else ""
    for body in await api.find("Pod", namespace, labelSelector=f"{names.JOB_LABEL}={name}"):
        pod = Pod(body)
        if (seen.owns(body) and not pod.terminating) or owner_of(body) == driver_uid:
            seen.pods.append(pod)
        elif seen.owns(body) and pod.is_lost(seen.now):
            seen.left_behind.append(pod)
    if not previous.finished:
        await ask_pods(api, seen)
        for position, role, _ in seen.wanted_policy_pods:
            if role == "server":
                service = await api.get("Service", namespace, names.server_service(name, position))
                seen.server_services[position] = service
        for pod in seen.with_role("source"):
            if job.spec.upload and pod.address:
                seen.has_upload |= bool(await api.ask_pod(pod.body, f"has/{job.spec.upload.digest}"))
        await _read_warnings(api, seen, driver_uid)
        await ask_watcher(api, seen)  # last, since its report must be fresh
    return seen


async def _own_claim(api: Api, job: RolloutJob) -> OwnClaim:
    """Finds the job's own claim, or whether it could have one."""
    wanted = own_claim(job)
    # A full quota would refuse the dry run of a claim that the job already has.
    if present := await api.get(wanted["kind"], job.metadata.namespace, wanted["metadata"]["name"]):
        if "deletionTimestamp" in present["metadata"]:
            return OwnClaim("not yet", "the earlier claim of that name is being deleted")
        return OwnClaim("exists")
    if job.spec.summary_only:
        return OwnClaim("unwanted")
    try:
        # A dry run shows whether there is a default StorageClass, and needs no right outside the namespace.
        claim = await api.create(wanted, dryRun="All")
    except ApiError as error:
        will_pass = error.will_pass or error.status == HTTPStatus.CONFLICT
        return OwnClaim("not yet" if will_pass else "refused", str(error))
    return OwnClaim("allowed" if claim["spec"].get("storageClassName") else "no class")


async def _report_of(api: Api, pod: Pod, model: type[Report]) -> Report | None:
    """The pod's report, or None if it gives no valid one."""
    reply = await api.ask_pod(pod.body) if pod.address else None
    try:
        return model.model_validate_json(reply) if reply else None
    except ValidationError:
        return None


async def ask_watcher(api: Api, seen: Observed) -> None:
    """Puts the watcher's latest report on Ray into `seen`."""
    seen.ray_report = None
    for pod in seen.with_role(seen.job.spec.ray.role):
        seen.ray_report = await _report_of(api, pod, RayReport) or seen.ray_report


async def ask_pods(api: Api, seen: Observed) -> None:
    """Puts the reports and faults of the workers and of gymfleet's own driver into `seen`."""
    turns = asyncio.Semaphore(_PODS_AT_ONCE)

    async def ask_worker(pod: Pod) -> None:
        async with turns:
            report = await _report_of(api, pod, WorkerReport)
        if report:
            seen.worker_reports[pod.name] = report
            seen.tallies[pod.name] = report.faults

    async def ask_driver(pod: Pod) -> None:
        progress = await _report_of(api, pod, DriverReport)
        seen.driver_report = progress or seen.driver_report
        if report := final_report(pod) or progress:
            seen.tallies[pod.name] = report.faults

    drivers = seen.with_role("driver") if seen.job.spec.built_in_work else []
    await asyncio.gather(*map(ask_driver, drivers), *map(ask_worker, seen.with_role("worker")))


async def _read_warnings(api: Api, seen: Observed, driver_uid: str) -> None:
    """Reads the Events of what is stuck: only they show a volume that will not mount, or a refused pod."""
    stuck = {pod.role: pod.metadata["uid"] for pod in reversed(seen.pods) if pod.placed and not pod.started}
    if driver_uid and all(pod.ended for pod in seen.with_role("driver")):
        stuck["driver"] = driver_uid
    for uid in stuck.values():
        selector = f"involvedObject.uid={uid},type=Warning,reason!=FailedScheduling,reason!=Unhealthy"
        events = await api.find("Event", seen.job.metadata.namespace, fieldSelector=selector)
        if events:
            latest = max(events, key=lambda event: event.get("lastTimestamp") or "")
            seen.warnings[uid] = latest.get("message", "")


async def with_source_hash(api: Api, job: RolloutJob, previous: Status) -> RolloutJob:
    """The job with its source's hash, which is in the workers' revision. A missing ConfigMap keeps it."""
    name = followed_config_map(job)
    body = await api.get("ConfigMap", job.metadata.namespace, name) if name else None
    known = previous.source_hash if job.spec.source else None
    if body:
        known = hash_of(files_of(body).items())
    return job.model_copy(update={"metadata": job.metadata.model_copy(update={"source_hash": known})})


async def with_ray_cluster(api: Api, job: RolloutJob) -> RolloutJob:
    """The job with its RayCluster's settings. If that is missing or forbidden, KubeRay's defaults apply."""
    if not job.spec.ray.cluster:
        return job
    try:
        body = await api.get("RayCluster", job.metadata.namespace, job.spec.ray.cluster)
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        return job
    return following(job, body.get("spec", {})) if body else job


def following(job: RolloutJob, cluster: Object) -> RolloutJob:
    """The job as if it had named what the RayCluster's spec says."""
    ray = job.spec.ray
    options, head = cluster.get("authOptions", {}), cluster.get("headGroupSpec", {})
    groups = [*cluster.get("workerGroupSpecs", ()), head]
    accounts = (group.get("template", {}).get("spec", {}).get("serviceAccountName") for group in groups)
    service = head.get("headService", {}).get("metadata", {}).get("name")
    auth = "kubernetes" if options.get("enableK8sTokenAuth") else None
    if options.get("mode") == "disabled":
        auth = "none"
    found = {
        "address": service and f"{service}.{job.metadata.namespace}.svc:{names.RAY_PORT}",
        "token_secret": options.get("secretName"),
        "auth": None if ray.token_secret else auth,
        "service_account_name": next(filter(None, accounts), None),
    }
    added = {name: value for name, value in found.items() if value and getattr(ray, name) is None}
    return job.with_spec(ray=ray.model_copy(update=added))
