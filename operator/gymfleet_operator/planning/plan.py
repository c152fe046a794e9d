"""Decides all that the operator writes for a job, besides its status and Events."""

import math

from gymfleet.spec import names
from gymfleet.spec.status import Status
from gymfleet_operator.manifests.access import Peers
from gymfleet_operator.manifests.metadata import revision
from gymfleet_operator.objects import Pod, label_of, true_conditions
from gymfleet_operator.observing.state import Observed, OwnClaim, faults_of, new_faults
from gymfleet_operator.planning.actions import (
    Action,
    Create,
    Delete,
    SaveFaultReports,
    SetNetworkPolicy,
    delete_pod,
)
from gymfleet_operator.planning.failing_workers import ENV_FAILED
from gymfleet_operator.planning.lifetime import (
    DEADLINE_EXCEEDED,
    driver_result,
    has_expired,
    is_last_driver,
    seconds_left,
)
from gymfleet_operator.planning.lost_pods import plan_lost_pods
from gymfleet_operator.planning.workers import SPEC_CHANGED, plan_workers, why_it_ended

_TOKEN_LOST = "the Ray token's Secret was deleted"
_EVICTED_AT_ONCE = 0.25


def plan(seen: Observed, peers: Peers | None = None) -> list[Action]:
    """What to do about a job, in order. Without `peers` it gets no NetworkPolicy."""
    if has_expired(seen):
        return [Delete(names.KIND, seen.metadata, "ttlSecondsAfterFinished asks")]
    # Reports are saved before any pod is deleted, and the policy is there before any is created.
    actions = _fault_reports(seen)
    if peers and not seen.previous.finished:
        actions.append(SetNetworkPolicy(peers))
    return actions + plan_lost_pods(seen) + _parts(seen)


def budget_minimum(seen: Observed, status: Status, refused: bool) -> int:
    """How many workers evictions must leave, given the new status and whether a part was refused.

    The workers have a disruption budget only for as long as evicted ones are being replaced.
    """
    workers = seen.with_role("worker")
    wanted = status.desired_replicas or 0
    late = any(pod.unready_seconds(seen.now) > seen.job.spec.drain_seconds for pod in workers)
    # Pods that their node turns away are replaced too soon for any to be late.
    turned_away = any(pod.ended and not why_it_ended(pod, seen) for pod in workers)
    if refused or late or turned_away:
        return 0
    return wanted - math.ceil(wanted * _EVICTED_AT_ONCE)


def _fault_reports(seen: Observed) -> list[Action]:
    running = {pod.name: pod for pod in seen.pods if pod.address}
    faults = new_faults(seen.previous, faults_of(seen))
    pods = {fault.id: running[fault.pod] for fault in faults if fault.pod in running}
    return [SaveFaultReports(pods)] if pods else []


def _parts(seen: Observed) -> list[Action]:
    # Going by the stored status: pods are released only once the result is safe.
    if seen.previous.finished:
        return _release(seen)
    if seen.job.spec.suspend:
        return [] if driver_result(seen) else _stop(seen, "the job is suspended")
    if seconds_left(seen.job.spec, seen.previous, seen.now) == 0:
        return [] if driver_result(seen) else _stop(seen, "the job is past its deadline")
    if _secret_is_gone(seen, names.token_secret(seen.job.metadata.name)):
        # A new token is of no use to pods that hold the old one.
        driver = [] if _driver_started(seen) else _delete_driver(seen, _TOKEN_LOST)
        return _delete_fleet(seen, _TOKEN_LOST) + driver
    if seen.waits_for_claim:
        # `gymfleet submit` needs the source pod to hand its folder over.
        return _delete_idle_fleet(seen) + _source(seen)
    service: list[Action] = [] if seen.service or seen.job.spec.ray.foreign else [Create("service")]
    # The workers come last, so that they cannot take all the room or quota.
    others = _gateways(seen) + _source(seen) + _head(seen) + _driver(seen) + _policy_pods(seen)
    return service + others + plan_workers(seen)


def _source(seen: Observed) -> list[Action]:
    """Plans the pod that hands out a large submitted folder. One that works is left as it is."""
    wanted = int(seen.needs_source_pod)
    current = revision(seen.job, "source", seen.image)
    pods = seen.with_role("source")
    outdated = [pod for pod in pods if pod.revision != current and not pod.ready]
    actions, missing = _keep(wanted, pods, outdated, seen)
    if wanted and not seen.source_service:
        actions.append(Create("source service"))
    return actions + [Create("source claim"), Create("source")] * missing


def _release(seen: Observed) -> list[Action]:
    why = "the job has ended"
    failed = seen.previous.condition("Failed")
    if failed and failed.reason in (ENV_FAILED, DEADLINE_EXCEEDED):
        return _stop(seen, why)
    # The driver stays for its log, unless a container of the user's would keep running for ever.
    driver = _delete_driver(seen, why) if any(map(_has_live_sidecar, seen.with_role("driver"))) else []
    return _delete_fleet(seen, why) + driver


def _stop(seen: Observed, why: str) -> list[Action]:
    """Deletes the driver, and once it has stopped the fleet, which it may need to write a checkpoint."""
    return _delete_driver(seen, why) + ([] if seen.driver_is_running else _delete_fleet(seen, why))


def _delete_driver(seen: Observed, why: str) -> list[Action]:
    return [Delete("Job", seen.live_driver_job["metadata"], why)] if seen.live_driver_job else []


def _delete_fleet(seen: Observed, why: str) -> list[Action]:
    return [delete_pod(pod, why) for pod in seen.pods if pod.role != "driver"]


def _delete_idle_fleet(seen: Observed) -> list[Action]:
    """Frees the nodes of a job that has lost its driver and can have no claim for the next one."""
    if seen.own_claim and seen.own_claim.state == "not yet":
        return []
    return [delete_pod(pod, "the job waits for a claim") for pod in seen.pods if pod.role != "source"]


def _has_live_sidecar(driver: Pod) -> bool:
    containers = driver.status.get("containerStatuses", ())
    return any(c["name"] != "driver" and "terminated" not in c["state"] for c in containers)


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
    """Whether a container cannot start for lack of that Secret. The operator may not read Secrets."""
    complaint = f'secret "{name}" not found'
    return any(complaint in pod.main_state.get("waiting", {}).get("message", "") for pod in seen.pods)


def _head(seen: Observed) -> list[Action]:
    """Plans the job's head, or the watcher of another's."""
    role = seen.job.spec.ray.role
    pods = seen.with_role("head", "watcher")
    actions, missing = _keep(1, pods, [pod for pod in pods if _is_outdated(pod, seen)], seen)
    if not missing:
        return actions
    holders = tuple(delete_pod(pod, _TOKEN_LOST) for pod in seen.pods if pod.role in ("worker", "policy"))
    token: list[Action] = [Create("secret", then=holders)] if role == "head" else []
    return [*token, *actions, Create(role)]


def _is_outdated(pod: Pod, seen: Observed) -> bool:
    role = seen.job.spec.ray.role
    # A working head is not changed under a driver, which would have to start again.
    if pod.role == "head" and pod.ready and _driver_started(seen):
        return False
    changed = (pod.role, pod.revision) != (role, revision(seen.job, role, seen.image))
    upload = seen.job.spec.upload if seen.job.spec.requirements else None
    other_folder = upload is not None and label_of(pod.body, names.UPLOAD_LABEL) != upload.label
    return changed or ((pod.image != seen.head_image or other_folder) and not pod.ready)


def _driver(seen: Observed) -> list[Action]:
    job = seen.driver_job
    if job is None:
        claim: list[Action] = [Create("claim")] if seen.own_claim == OwnClaim("allowed") else []
        return [*claim, Create("driver")] if seen.job.spec.work else []
    outdated = label_of(job, names.REVISION_LABEL) != revision(seen.job, "driver", seen.image)
    unstarted = not _driver_started(seen) and true_conditions(job) <= {"Suspended"}
    if seen.live_driver_job and outdated and unstarted:
        return _delete_driver(seen, "its settings changed before it started")
    # A Job starts the next driver only once the last one's pod has ended.
    stopped = [pod for pod in seen.with_role("driver") if "terminated" in pod.main_state]
    return [
        delete_pod(pod, "its driver has stopped, and its other containers have not")
        for pod in stopped
        if not is_last_driver(pod) and _has_live_sidecar(pod) and not pod.terminating
    ]


def _driver_started(seen: Observed) -> bool:
    return any(pod.started for pod in seen.with_role("driver"))


def _keep(wanted: int, pods: list[Pod], outdated: list[Pod], seen: Observed) -> tuple[list[Action], int]:
    """Keeps `wanted` pods, ready and old ones first. Returns the rest's deletions, and the number missing."""
    deletions: list[Action] = []
    missing = wanted
    for pod in sorted(pods, key=lambda pod: (not pod.ready, pod.created)):
        if why := why_it_ended(pod, seen):
            deletions.append(delete_pod(pod, why))
        elif pod in outdated:
            deletions.append(delete_pod(pod, SPEC_CHANGED))
        elif not missing:
            deletions.append(delete_pod(pod, "fewer are wanted"))
        else:
            missing -= 1
    return deletions, missing


def _policy_pods(seen: Observed) -> list[Action]:
    """Plans shared policies and servers. A pod goes before its successor is ready, which may need its GPU."""
    actions: list[Action] = []
    others = seen.with_role("policy", "server")
    for position, role, settings in seen.wanted_policy_pods:
        if role == "server" and not seen.server_services.get(position):
            actions.append(Create("server service", policy=position))
        label = None if position is None else str(position)
        pods = [pod for pod in others if label_of(pod.body, names.POLICY_LABEL) == label]
        others = [pod for pod in others if pod not in pods]
        current = role, revision(seen.job.for_policy(position), role, seen.image)
        outdated = [pod for pod in pods if (pod.role, pod.revision) != current]
        deletions, missing = _keep(settings.replicas, pods, outdated, seen)
        actions += deletions + [Create(role, policy=position)] * missing
    why = "its policy is not being scored now" if seen.job.spec.evaluate else SPEC_CHANGED
    return [*(delete_pod(pod, why) for pod in others), *actions]
