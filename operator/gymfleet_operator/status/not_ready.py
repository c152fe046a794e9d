"""Why a job is not ready, in words that name the cause and the fix."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from gymfleet.spec.model import Spec
from gymfleet_operator.manifests.metadata import settings_field
from gymfleet_operator.objects import Object, Pod, describe_exit
from gymfleet_operator.observing.state import Observed, OwnClaim

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
_RAY_FAILURES = ("RayUnreachable", "RayTokenRefused", "RayVersionMismatch")
# How long a name server may go on saying that a new head has no address.
_DNS_SECONDS = 45
# Leaves room for the fix in a condition's message.
_MAX_CAUSE = 500
_WAITING_FOR_POLICY = "WaitingForPolicy"
_TEMPORARY = ("Starting", "Retrying", "Queued", "Updating", "WaitingForSource", _WAITING_FOR_POLICY)
_STARTING = ("ContainerCreating", "PodInitializing")


@dataclass(frozen=True)
class NotReady:
    """One cause of a job's not being ready, as a condition's reason and message."""

    reason: str
    message: str

    @property
    def temporary(self) -> bool:
        """Whether waiting is all it takes."""
        return self.reason in _TEMPORARY


def refusal(part: str, cause: str, spec: Spec) -> NotReady:
    """Explains that a part of the job could not be created, and what to change."""
    # Each attempt has a new generated name, which would make each message new as well.
    cause = re.sub(r'^(Error creating: )?(pods|Pod) "[^"]*" is (forbidden|invalid): ', "", cause)
    settings = settings_field(part, spec)
    if part == "claim":
        size = f", or set a smaller {spec.work_field}.claimSize in a new job" if spec.built_in_work else ""
        fix = f"Raise the quota{size}" if "quota" in cause else "Have the namespace allow it"
        return _without_claim("ClaimRefused", f"the claim was refused: {cause[:_MAX_CAUSE]}", fix, spec)
    if "exceeded quota" in cause or "failed quota" in cause:
        fix = f"raise the quota, or change {settings}.resources" if settings else "raise the quota"
        return NotReady("QuotaExceeded", f"the {part} was refused: {cause}; {fix}")
    fix = f"; check {settings}.podTemplate and .resources, and the chart's jobDefaults" if settings else ""
    return NotReady("Refused", f"the {part} was refused: {cause}{fix}")


def retrying(part: str, cause: str) -> NotReady:
    """Explains that a part of the job could not be created, for a cause that passes by itself."""
    return NotReady("Retrying", f"the {part} cannot be created just now, and is tried again: {cause}")


def _without_claim(reason: str, cause: str, fix: str, spec: Spec) -> NotReady:
    places = "spec.output.claimName" if spec.driver else "spec.output.claimName or url"
    return NotReady(
        reason,
        f"the job waits for a claim to keep its results on, and starts once it can have one; {cause}. {fix}. "
        f"Or create the job again with {places}, or set spec.summaryOnly to true to keep no files",
    )


def _of_own_claim(claim: OwnClaim, spec: Spec) -> NotReady:
    if claim.state == "not yet":
        return retrying("claim", claim.cause)
    if claim.state == "refused":
        return refusal("claim", claim.cause, spec)
    fix = "Annotate a class with storageclass.kubernetes.io/is-default-class=true"
    return _without_claim("NoStorageClass", "the cluster has no default StorageClass", fix, spec)


def name_taken(kind: str, name: str) -> NotReady:
    """Explains that an object which the job needs belongs to something else."""
    fix = "delete it, or rename this job"
    return NotReady("NameTaken", f"the {kind} {name} belongs to something else; {fix}")


def why_not_ready(seen: Observed, workers: int) -> Iterator[NotReady]:
    """Every cause that can be seen in the job's objects, given how many workers it should have."""
    spec, driver_job = seen.job.spec, seen.driver_job
    if seen.own_claim and seen.waits_for_claim:
        yield _of_own_claim(seen.own_claim, spec)
    services = (seen.service, seen.gateway_service, seen.source_service, *seen.server_services.values())
    for kind, body in (*(("Service", service) for service in services), ("Job", driver_job)):
        if body and not seen.owns(body):
            yield name_taken(kind, body["metadata"]["name"])
    warning = seen.warnings.get(driver_job["metadata"]["uid"]) if driver_job else None
    if warning:
        yield refusal("driver", warning, spec)
    if seen.live_driver_job and seen.live_driver_job["spec"].get("suspend"):
        yield NotReady("Queued", "the driver's Job is suspended, as by a queue that has not admitted it")
    roles = {spec.ray.role: 1, "worker": workers, "driver": 1 if spec.work else 0}
    if seen.needs_source_pod:
        roles["source"] = 1
        if not seen.has_upload and any(pod.ready for pod in seen.with_role("source")):
            fix = "if gymfleet submit has stopped, run it again"
            yield NotReady("WaitingForSource", f"the job's folder has not arrived; {fix}")
    for _, policy_role, settings in seen.wanted_policy_pods:
        roles[policy_role] = roles.get(policy_role, 0) + settings.replicas
    if seen.driver_report and seen.driver_report.policy_obstacle:
        yield NotReady(_WAITING_FOR_POLICY, seen.driver_report.policy_obstacle)
    for role, wanted in roles.items():
        pods = seen.with_role(role)
        if role == "driver":  # a Job keeps those that have ended, and starts another
            pods = [pod for pod in pods if not (pod.ended or "terminated" in pod.main_state)]
        yield from (_of_pod(pod, seen) for pod in pods if not pod.ready or pod.overdue(seen.now))
        if len(pods) < wanted:
            yield NotReady("Starting", f"creating {role} pods")


def _of_pod(pod: Pod, seen: Observed) -> NotReady:
    who = f"pod {pod.name}"
    settings = settings_field(str(pod.role), seen.job.spec)
    if pod.overdue(seen.now):
        return NotReady("PodStuck", f"{who} has not stopped; if its node is lost, it is about to be replaced")
    if pod.ended:
        cause = pod.status.get("message") or pod.status.get("reason") or pod.status["phase"]
        return NotReady("PodFailed", f"{who} ended, and will be replaced: {cause}")
    scheduled = pod.condition("PodScheduled")
    if scheduled.get("reason") == "SchedulingGated":
        gates = ", ".join(gate["name"] for gate in pod.body["spec"].get("schedulingGates", ()))
        return NotReady("Queued", f"{who} is held by the scheduling gate {gates}")
    if scheduled.get("status") == "False":
        # What follows the first sentence is about preemption.
        cause = scheduled.get("message", "").partition(". ")[0].rstrip(".")
        fix = f"make room or supply what is missing, or change {settings}.resources or .podTemplate"
        return NotReady("Unschedulable", f"{who} fits no node: {cause}; {fix}")
    for container in pod.containers:
        not_ready = _of_container(container, f"container {container['name']} of {who}", settings)
        if not_ready:
            return not_ready
    ray, report = seen.ray_report, seen.worker_reports.get(pod.name)
    if pod.role == "watcher" and ray and ray.reason in _RAY_FAILURES:
        return NotReady(ray.reason, ray.message)
    if report:
        if report.reason == "RayVersionMismatch" and not seen.job.spec.ray.foreign:
            fix = "to give the head the new image, delete its pod, which cuts its clients off"
            return NotReady(report.reason, f"{who} {report.message}; {fix}")
        heads = seen.with_role(seen.job.spec.ray.role)
        if report.reason == "RayUnreachable" and all(h.ready_seconds(seen.now) < _DNS_SECONDS for h in heads):
            return NotReady("Starting", f"{who} is waiting for the Ray head")
        if report.reason in ("EnvFailed", "RayFailed", "RequirementsFailed", *_RAY_FAILURES):
            return NotReady(report.reason, f"{report.message} (see the log of {who})")
        return NotReady("Starting", f"{who}: {report.message or 'about to be ready'}")
    warning = seen.warnings.get(pod.metadata["uid"])
    if warning:
        return NotReady("PodStuck", f"{who} cannot start: {warning}")
    if pod.role == "server" and pod.started:
        return NotReady(_WAITING_FOR_POLICY, f"the server in {who} is loading: it does not answer yet")
    return NotReady("Starting", f"{who} is starting")


def _of_container(container: Object, who: str, settings: str) -> NotReady | None:
    state = container.get("state", {})
    waiting = state.get("waiting", {})
    if waiting.get("reason") in _PULL_FAILURES:
        owner = settings if container["name"] in ("policy", "server") else "spec"
        cause = f"{who} cannot pull {container['image']}: {waiting.get('message', '')[:_MAX_CAUSE]}"
        fix = f"push or load the image, add a pull secret, or set {owner}.image"
        return NotReady("ImagePullFailed", f"{cause}; {fix}")
    last = state.get("terminated") or (waiting and container.get("lastState", {}).get("terminated"))
    if last and (last.get("exitCode") or waiting.get("reason") == "CrashLoopBackOff"):
        return NotReady("ContainerFailed", f"{who} {describe_exit(last, settings)}")
    if waiting and waiting.get("reason") not in _STARTING:
        cause = waiting.get("message") or waiting.get("reason")
        return NotReady("ContainerFailed", f"{who} cannot start: {cause}")
    return None
