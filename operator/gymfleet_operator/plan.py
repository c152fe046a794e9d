"""Decides what to create and delete. Observed state in, actions out, no API call."""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Literal

from gymfleet.spec import names
from gymfleet_operator.api import Object
from gymfleet_operator.ending import ending_of, holding_conditions, is_final
from gymfleet_operator.fitness import ENV_FAILED, judge
from gymfleet_operator.lifetime import DEADLINE_EXCEEDED, seconds_left
from gymfleet_operator.manifests.common import revision
from gymfleet_operator.observe import Observed
from gymfleet_operator.pods import Pod

Part = Literal["service", "secret", "head", "driver", "worker"]

# A pod that a node refuses fails at once. Without this it would be replaced as fast as the API allows.
FAILED_POD_PAUSE = timedelta(seconds=10)
# Status is written between passes, so a large job shows progress. Its pods' events bring the next pass.
MAX_CREATES = 100
_TOKEN_LOST = "the Ray token's Secret was deleted"


@dataclass(frozen=True)
class Create:
    part: Part
    # Carried out only if it did not exist already.
    then: tuple["Delete", ...] = ()


@dataclass(frozen=True)
class Delete:
    kind: str
    metadata: Object
    why: str


Action = Create | Delete


def plan(seen: Observed) -> list[Action]:
    # Going by the stored status: pods are released only once the result is safe.
    if seen.previous.finished:
        return _release(seen)
    if seen.job.spec.suspend:
        return [] if ending_of(seen) else _stop(seen, "the job is suspended")
    if seconds_left(seen.job.spec, seen.previous, seen.now) == 0:
        return [] if ending_of(seen) else _stop(seen, "the job is past its deadline")
    if _token_is_gone(seen):
        return _start_over(seen)
    service: list[Action] = [] if seen.service else [Create("service")]
    # The driver before the workers, so that they cannot take all the room or quota.
    return service + _head(seen) + _driver(seen) + _workers(seen)


def _release(seen: Observed) -> list[Action]:
    why = "the job has ended"
    if (failed := seen.previous.condition("Failed")) and failed.reason in (ENV_FAILED, DEADLINE_EXCEEDED):
        return _stop(seen, why)
    actions: list[Action] = [_delete(pod, why) for pod in seen.pods if pod.role != "driver"]
    # The driver stays for its log, unless a container of the user's would keep running for ever.
    if (job := seen.live_driver_job) and any(map(_lingers, seen.with_role("driver"))):
        actions.append(Delete("Job", job["metadata"], why))
    return actions


def _stop(seen: Observed, why: str) -> list[Action]:
    """The driver goes first, since it may need the fleet to write a checkpoint."""
    actions: list[Action] = [Delete("Job", job["metadata"], why)] if (job := seen.live_driver_job) else []
    if seen.driver_is_running:
        return actions
    return actions + [_delete(pod, why) for pod in seen.pods if pod.role != "driver"]


def _lingers(driver: Pod) -> bool:
    containers = driver.status.get("containerStatuses", ())
    return any(c["name"] != "driver" and "terminated" not in c["state"] for c in containers)


def _token_is_gone(seen: Observed) -> bool:
    """The operator may not read Secrets, so it learns this from a container that cannot start."""
    complaint = f'secret "{names.token_secret(seen.job.metadata.name)}" not found'
    return any(complaint in pod.main_state.get("waiting", {}).get("message", "") for pod in seen.pods)


def _start_over(seen: Observed) -> list[Action]:
    """A new token is of no use to pods that hold the old one."""
    why = _TOKEN_LOST
    actions: list[Action] = [_delete(pod, why) for pod in seen.pods if pod.role != "driver"]
    if (job := seen.live_driver_job) and not _driver_started(seen):
        actions.append(Delete("Job", job["metadata"], why))
    return actions


def _head(seen: Observed) -> list[Action]:
    # A working head is not changed under a driver, which would have to start again.
    spared = [pod for pod in seen.with_role("head") if pod.ready and _driver_started(seen)]
    actions = _converge(seen, "head", 1, spared)
    if Create("head") not in actions:
        return actions
    holders = tuple(_delete(pod, _TOKEN_LOST) for pod in seen.with_role("worker"))
    return [Create("secret", then=holders), *actions]


def _workers(seen: Observed) -> list[Action]:
    unfit = judge(seen).replace
    why = "it cannot keep a simulator alive"
    others = replace(seen, pods=[pod for pod in seen.pods if pod not in unfit])
    return [*(_delete(pod, why) for pod in unfit), *_converge(others, "worker", seen.job.spec.replicas, [])]


def _driver(seen: Observed) -> list[Action]:
    job = seen.driver_job
    if job is None:
        return [Create("driver")] if seen.job.spec.work else []
    outdated = job["metadata"].get("labels", {}).get(names.REVISION_LABEL) != revision(
        seen.job, "driver", seen.image
    )
    unstarted = not _driver_started(seen) and holding_conditions(job) <= {"Suspended"}
    if seen.live_driver_job and outdated and unstarted:
        return [Delete("Job", job["metadata"], "its settings changed before it started")]
    # A Job starts the next driver only once the last one's pod has ended.
    return [
        _delete(pod, "its driver has stopped, and its other containers have not")
        for pod in seen.with_role("driver")
        if "terminated" in pod.main_state and not is_final(pod) and _lingers(pod) and not pod.terminating
    ]


def _converge(
    seen: Observed, role: Literal["head", "worker"], wanted: int, spared: list[Pod]
) -> list[Action]:
    current = revision(seen.job, role, seen.image)
    actions: list[Action] = []
    kept = []
    for pod in seen.with_role(role):
        if pod.ended and seen.now - pod.created >= FAILED_POD_PAUSE:
            actions.append(_delete(pod, f"it ended ({pod.status.get('reason') or pod.status['phase']})"))
        elif pod.revision != current and pod not in spared:
            actions.append(_delete(pod, "the job's spec changed"))
        else:
            kept.append(pod)
    kept.sort(key=lambda pod: (not pod.ready, pod.ended, not pod.started, pod.created, pod.name))
    actions += [_delete(pod, "the job was scaled down") for pod in kept[wanted:]]
    return actions + [Create(role)] * min(wanted - len(kept), MAX_CREATES)


def _driver_started(seen: Observed) -> bool:
    return any(pod.started for pod in seen.with_role("driver"))


def _delete(pod: Pod, why: str) -> Delete:
    return Delete("Pod", pod.metadata, why)
