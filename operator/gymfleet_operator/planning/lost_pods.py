"""Pods whose node has died or is cut off. Kubernetes takes a minute to notice, and never ends them."""

from datetime import datetime

from gymfleet_operator.objects import Pod
from gymfleet_operator.observing.state import Observed
from gymfleet_operator.planning.actions import Action, Delete

# A container that has just ended is silent too, until its kubelet has said so.
_KUBELET_SECONDS = 10
_NODE_LOST = "its node is lost"


def seconds_out_of_ray(worker: Pod, seen: Observed) -> int | None:
    """Seconds since Ray gave this worker up. None if it has not, or if the worker has come back."""
    seconds = seen.ray_report.lost_seconds.get(worker.address or "") if seen.ray_report else None
    if seconds is None:
        return None
    # What Ray gave up may be an earlier container, or an earlier pod with the same address.
    running = seen.now - datetime.fromisoformat(worker.main_state["running"]["startedAt"])
    return seconds if running.total_seconds() > seconds + 5 else None


def silent_workers(seen: Observed) -> list[Pod]:
    """The workers that answer neither Ray nor the operator."""
    unheard = (pod for pod in seen.with_role("worker") if pod.name not in seen.worker_reports)
    return [pod for pod in unheard if (seconds_out_of_ray(pod, seen) or 0) >= _KUBELET_SECONDS]


def plan_lost_pods(seen: Observed) -> list[Action]:
    """Removes what a lost node has left, which frees its volumes, and lets another driver start."""
    drivers = [pod for pod in seen.with_role("driver") if pod.is_lost(seen.now)]
    actions: list[Action] = [
        Delete("Pod", pod.metadata, _NODE_LOST, at_once=True) for pod in drivers + seen.left_behind
    ]
    # A Job would wait for that pod to end, even once it has been deleted by force.
    if drivers and seen.live_driver_job:
        actions.append(Delete("Job", seen.live_driver_job["metadata"], _NODE_LOST, at_once=True))
    return actions
