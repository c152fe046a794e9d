"""How many workers a job should have. Autoscaling goes by Ray's demand, and never writes the spec."""

import math
from dataclasses import dataclass

from gymfleet.spec import names
from gymfleet.spec.pods import amount
from gymfleet.spec.reports import Demand, RayReport, how_many_fit
from gymfleet_operator.manifests.merge import TemplateError
from gymfleet_operator.manifests.resources import gpus_of
from gymfleet_operator.manifests.worker import worker_pod
from gymfleet_operator.objects import Pod
from gymfleet_operator.observing.state import Observed

Resources = dict[str, float]
_REFUSALS = ("QuotaExceeded", "Refused")
_FIRST_REPORT_SECONDS = 30


@dataclass(frozen=True)
class DesiredSize:
    """How many workers a job should have."""

    workers: int
    # Why demand is left unmet: a reason and a message.
    limit: tuple[str, str] | None = None


def desired_size(seen: Observed) -> DesiredSize:
    """`spec.replicas`, or with autoscaling what Ray's demand needs. Without a fresh report it stays.

    While the job waits for a checkpoint, `spec.replicas` counts as 0.
    """
    spec, scaling = seen.job.spec, seen.job.spec.autoscaling
    report = seen.ray_report
    least = 0 if seen.waits_for_checkpoint else spec.replicas
    if not scaling:
        return DesiredSize(least)

    def bounded(count: int) -> int:
        return min(max(count, least), scaling.max_replicas)

    present = bounded(seen.previous.desired_replicas or 0)
    if not (report and report.fresh):
        return DesiredSize(present, _limit_without_data(seen))
    offer = _worker_resources(seen) if report.unmet else {}
    fitting = [demand for demand in report.unmet if _how_many_fit(demand, offer)]
    # Pods that are still starting are not among the report's workers, and are in `present`.
    needed = report.workers + _workers_for(fitting, offer) if fitting else 0
    limit = _limit(report, offer, needed, scaling.max_replicas)
    if fitting or report.wish:
        wished = math.ceil(report.wish / spec.simulators_per_replica)
        return DesiredSize(bounded(max(present, needed, wished)), limit)
    if report.calm_seconds < scaling.idle_seconds:
        return DesiredSize(present, limit)
    workers = [pod for pod in seen.with_role("worker") if not pod.ended]
    # During an update the size is held: the idle workers are the new ones, and the busy old ones would go.
    current = seen.worker_revision
    if any(pod.revision != current and not is_spare(pod, seen) for pod in workers):
        return DesiredSize(present, limit)
    ready = seen.previous.condition("Ready")
    # The place of a pod that has just gone is kept: its work is about to ask for another.
    places = len(workers) if ready and ready.reason in _REFUSALS else max(present, len(workers))
    spare = sum(is_spare(pod, seen) for pod in workers)
    return DesiredSize(bounded(min(present, places - spare)), limit)


def is_spare(pod: Pod, seen: Observed) -> bool:
    """Whether the worker has been unused for so long that autoscaling may remove it."""
    scaling = seen.job.spec.autoscaling
    return scaling is not None and _unused_seconds(pod, seen) >= scaling.idle_seconds


def _unused_seconds(pod: Pod, seen: Observed) -> float:
    """How long the worker has been idle or outside Ray, or 0 if that is not known."""
    report = seen.worker_reports.get(pod.name)
    if report and report.ray_node:
        return seen.idle_seconds(pod) or 0
    outside_ray = report is not None or "running" not in pod.main_state
    return pod.unready_seconds(seen.now) if outside_ray else 0


def _worker_resources(seen: Observed) -> Resources:
    """What a new worker tells Ray that it has."""
    job = seen.job
    simulators = job.spec.simulators_per_replica
    offer = {names.ray_resource(job.metadata.namespace, job.metadata.name): float(simulators)}
    try:
        pod = worker_pod(job, seen.pinned)["spec"]
    except TemplateError:
        return offer  # creating one says what is wrong
    resources = pod["containers"][0]["resources"]
    gpus = gpus_of(pod) or job.spec.rendering.gpus_used
    if gpus:
        offer["GPU"] = gpus
    cpus = math.ceil(amount(resources["requests"]["cpu"]))
    memory = int(amount(resources["limits"]["memory"]))
    return offer | {"CPU": max(simulators, cpus), "memory": memory - memory // names.OBJECT_STORE_SHARE}


def _how_many_fit(demand: Demand, free: Resources) -> int:
    return how_many_fit(demand.resources.items(), free)


def _workers_for(demands: list[Demand], offer: Resources) -> int:
    """How many new workers hold the demands, by first fit. Workers that are filled alike form a group."""
    groups: list[tuple[int, Resources]] = []
    for demand in sorted(demands, key=lambda demand: _how_many_fit(demand, offer)):
        left, refilled = demand.count, []
        for count, free in [*groups, (None, offer)]:
            each = _how_many_fit(demand, free)
            count = math.ceil(left / each) if count is None else count
            full = min(count, left // each) if each else 0
            left -= full * each
            partial = int(bool(each and left and count > full))
            for share, taken in ((full, each), (partial, left), (count - full - partial, 0)):
                if share:
                    rest = {name: has - taken * demand.resources.get(name, 0) for name, has in free.items()}
                    refilled.append((share, rest))
            left -= partial * left
        groups = refilled
    return sum(count for count, _ in groups)


def _limit(report: RayReport, offer: Resources, needed: int, most: int) -> tuple[str, str] | None:
    misfit = next((demand for demand in report.unmet if not _how_many_fit(demand, offer)), None)
    if misfit:
        cause = f"a request for {_listed(misfit.resources)} fits no worker, which has {_listed(offer)}"
        return "RequestFitsNoWorker", f"{cause}; ask for less, or raise simulatorsPerReplica or resources"
    if needed > most:
        cause = f"requests wait for {needed:,} workers"
        return "AtMaxReplicas", f"{cause}; raise autoscaling.maxReplicas from {most:,}"
    return None


def _limit_without_data(seen: Observed) -> tuple[str, str] | None:
    held = seen.previous.condition("ScalingLimited")
    if held and held.status == "True":
        return held.reason, held.message
    for pod in seen.with_role(seen.job.spec.ray.role):
        if pod.ready_seconds(seen.now) > _FIRST_REPORT_SECONDS:
            fix = f"see its log, and check that the operator may connect to its port {names.STATUS_PORT}"
            return "DemandUnknown", f"pod {pod.name} does not report Ray's demand, so the size is held; {fix}"
    return None


def _listed(resources: Resources) -> str:
    amounts = {
        name: f"{each / 2**20:.0f} MiB" if name == "memory" else f"{each:g}"
        for name, each in resources.items()
    }
    return ", ".join(f"{name}: {each}" for name, each in sorted(amounts.items()))
