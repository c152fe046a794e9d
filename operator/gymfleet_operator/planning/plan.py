"""Decides all that the operator writes for a job, besides its status and Events."""

from gymfleet.spec import names
from gymfleet_operator.manifests.metadata import revision
from gymfleet_operator.objects import Pod, true_conditions
from gymfleet_operator.observing.state import Observed
from gymfleet_operator.planning.actions import Action, Create, Delete, delete_pod
from gymfleet_operator.planning.failing_workers import ENV_FAILED
from gymfleet_operator.planning.lifetime import DEADLINE_EXCEEDED, driver_result, is_last_driver, seconds_left
from gymfleet_operator.planning.workers import SPEC_CHANGED, plan_workers, why_it_ended

_TOKEN_LOST = "the Ray token's Secret was deleted"


def plan(seen: Observed) -> list[Action]:
    # Going by the stored status: pods are released only once the result is safe.
    if seen.previous.finished:
        return _release(seen)
    if seen.job.spec.suspend:
        return [] if driver_result(seen) else _stop(seen, "the job is suspended")
    if seconds_left(seen.job.spec, seen.previous, seen.now) == 0:
        return [] if driver_result(seen) else _stop(seen, "the job is past its deadline")
    if _token_is_gone(seen):
        return _start_over(seen)
    service: list[Action] = [] if seen.service or seen.job.spec.ray.foreign else [Create("service")]
    # The driver before the workers, so that they cannot take all the room or quota.
    return service + _gateways(seen) + _head(seen) + _driver(seen) + plan_workers(seen)


def _release(seen: Observed) -> list[Action]:
    why = "the job has ended"
    if (failed := seen.previous.condition("Failed")) and failed.reason in (ENV_FAILED, DEADLINE_EXCEEDED):
        return _stop(seen, why)
    actions: list[Action] = [delete_pod(pod, why) for pod in seen.pods if pod.role != "driver"]
    # The driver stays for its log, unless a container of the user's would keep running for ever.
    if (job := seen.live_driver_job) and any(map(_has_live_sidecar, seen.with_role("driver"))):
        actions.append(Delete("Job", job["metadata"], why))
    return actions


def _stop(seen: Observed, why: str) -> list[Action]:
    """The driver goes first, since it may need the fleet to write a checkpoint."""
    actions: list[Action] = [Delete("Job", job["metadata"], why)] if (job := seen.live_driver_job) else []
    if seen.driver_is_running:
        return actions
    return actions + [delete_pod(pod, why) for pod in seen.pods if pod.role != "driver"]


def _has_live_sidecar(driver: Pod) -> bool:
    containers = driver.status.get("containerStatuses", ())
    return any(c["name"] != "driver" and "terminated" not in c["state"] for c in containers)


def _token_is_gone(seen: Observed) -> bool:
    return _secret_is_gone(seen, names.token_secret(seen.job.metadata.name))


def _gateways(seen: Observed) -> list[Action]:
    if not seen.job.external_url:
        return []
    service: list[Action] = [] if seen.gateway_service else [Create("gateway service")]
    if service or _secret_is_gone(seen, names.gateway_secret(seen.job.metadata.name)):
        why = "the gateways' token has changed"
        holders = tuple(delete_pod(pod, why) for pod in seen.with_role("worker") if pod.started)
        return [Create("gateway secret", then=holders), *service]
    return []


def _secret_is_gone(seen: Observed, name: str) -> bool:
    """The operator may not read Secrets, so it learns this from a container that cannot start."""
    complaint = f'secret "{name}" not found'
    return any(complaint in pod.main_state.get("waiting", {}).get("message", "") for pod in seen.pods)


def _start_over(seen: Observed) -> list[Action]:
    """A new token is of no use to pods that hold the old one."""
    why = _TOKEN_LOST
    actions: list[Action] = [delete_pod(pod, why) for pod in seen.pods if pod.role != "driver"]
    if (job := seen.live_driver_job) and not _driver_started(seen):
        actions.append(Delete("Job", job["metadata"], why))
    return actions


def _head(seen: Observed) -> list[Action]:
    """The job's head, or the watcher of another's."""
    role = seen.job.spec.ray.role
    actions: list[Action] = []
    kept = False
    for pod in sorted(
        [*seen.with_role("head"), *seen.with_role("watcher")], key=lambda pod: (not pod.ready, pod.created)
    ):
        if why := why_it_ended(pod, seen) or _why_outdated(pod, seen) or (kept and "the job needs only one"):
            actions.append(delete_pod(pod, why))
        else:
            kept = True
    if kept:
        return actions
    holders = tuple(delete_pod(pod, _TOKEN_LOST) for pod in seen.with_role("worker"))
    token: list[Action] = [Create("secret", then=holders)] if role == "head" else []
    return [*token, *actions, Create(role)]


def _why_outdated(pod: Pod, seen: Observed) -> str | None:
    role = seen.job.spec.ray.role
    # A working head is not changed under a driver, which would have to start again.
    if pod.role == "head" and pod.ready and _driver_started(seen):
        return None
    changed = (pod.role, pod.revision) != (role, revision(seen.job, role, seen.image))
    return SPEC_CHANGED if changed or (pod.image != seen.head_image and not pod.ready) else None


def _driver(seen: Observed) -> list[Action]:
    job = seen.driver_job
    if job is None:
        claim: list[Action] = [Create("claim")] if seen.gets_own_claim else []
        return [*claim, Create("driver")] if seen.job.spec.work else []
    outdated = job["metadata"].get("labels", {}).get(names.REVISION_LABEL) != revision(
        seen.job, "driver", seen.image
    )
    unstarted = not _driver_started(seen) and true_conditions(job) <= {"Suspended"}
    if seen.live_driver_job and outdated and unstarted:
        return [Delete("Job", job["metadata"], "its settings changed before it started")]
    # A Job starts the next driver only once the last one's pod has ended.
    return [
        delete_pod(pod, "its driver has stopped, and its other containers have not")
        for pod in seen.with_role("driver")
        if "terminated" in pod.main_state
        and not is_last_driver(pod)
        and _has_live_sidecar(pod)
        and not pod.terminating
    ]


def _driver_started(seen: Observed) -> bool:
    return any(pod.started for pod in seen.with_role("driver"))
