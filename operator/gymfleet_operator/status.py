"""Computes a job's status from what was observed."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from gymfleet.spec import names
from gymfleet.spec.reports import DriverReport
from gymfleet.spec.status import Condition, ExternalStatus, Phase, RayStatus, Simulators, Status, timestamp
from gymfleet_operator.autoscale import Sizing, sizing
from gymfleet_operator.ending import ending_of
from gymfleet_operator.faults import faults_of
from gymfleet_operator.fitness import ENV_FAILED, judge
from gymfleet_operator.lifetime import DEADLINE_EXCEEDED, seconds_left
from gymfleet_operator.manifests.common import revision, selector
from gymfleet_operator.observe import Observed
from gymfleet_operator.obstacles import Obstacle, find_obstacles
from gymfleet_operator.source import new_source

_MAX_MESSAGE = 1000
_GO_ON = " of the earlier workers go on: "
# Whether it holds, the reason, and the message.
Verdict = tuple[bool, str, str]


def status_of(seen: Observed, refusals: Sequence[Obstacle]) -> Status:
    job, previous = seen.job, seen.previous
    namespace, name = job.metadata.namespace, job.metadata.name
    workers = [pod for pod in seen.with_role("worker") if not pod.ended]
    ready = sum(pod.ready for pod in workers)
    size = sizing(seen)
    phase: Phase | None = previous.phase
    summary = previous.collect
    verdicts: dict[str, Verdict] = {}
    faults, replacements = previous.faults, previous.replacements
    if not previous.finished:
        ending, fitness = ending_of(seen), judge(seen)
        faults, replacements = faults_of(seen), fitness.replacements
        summary = (ending or seen.driver_report or DriverReport()).summary
        if not job.spec.collect or (
            previous.collect
            and previous.collect.episodes > summary.episodes
            and not (ending and ending.summary.episodes)
        ):
            summary = previous.collect
        phase, verdicts = _judged(seen, ending, fitness.hopeless, refusals, size.workers)
        verdicts |= _scaling(seen, size if phase in ("Pending", "Running") else Sizing(0))
        verdicts |= _dataset(seen)
    finished = phase in ("Succeeded", "Failed")
    desired = 0 if finished or phase == "Suspended" else size.workers
    started = previous.start_time if finished else previous.start_time or timestamp(seen.now)
    each = job.spec.simulators_per_replica
    current = revision(job, "worker", seen.image)
    host = job.ray_address.rpartition(":")[0]
    return Status(
        phase=phase,
        start_time=None if phase == "Suspended" else started,
        completion_time=(previous.completion_time or timestamp(seen.now)) if finished else None,
        observed_generation=seen.generation,
        env=job.spec.env.label,
        renderer=_renderer(seen),
        image=seen.image,
        pinned=seen.pinned,
        replicas=len(workers),
        desired_replicas=desired,
        ready_replicas=ready,
        updated_replicas=sum(pod.revision == current for pod in workers),
        ready=f"{ready}/{desired}",
        selector=",".join(f"{key}={value}" for key, value in selector(name, "worker").items()),
        simulators=Simulators(ready=ready * each, desired=desired * each),
        ray=RayStatus(
            ready=seen.ray_is_ready,
            address=job.ray_address,
            client_address=f"ray://{host}:{names.RAY_CLIENT_PORT}",
            resource=names.ray_resource(namespace, name),
            token_secret=job.token_secret,
        ),
        external=ExternalStatus(url=url, token_secret=names.gateway_secret(name))
        if (url := job.external_url)
        else None,
        source_hash=new_source(seen) or job.metadata.source_hash,
        env_has_started=bool(previous.env_has_started or ready),
        faults=faults,
        replacements=replacements,
        output_claim=seen.output_claim,
        collect=summary,
        conditions=_conditions(previous, verdicts, seen.generation, seen.now),
    )


def _judged(
    seen: Observed,
    ending: DriverReport | None,
    hopeless: str | None,
    refusals: Sequence[Obstacle],
    wanted: int,
) -> tuple[Phase, dict[str, Verdict]]:
    spec = seen.job.spec
    resumed = {}
    if seen.previous.condition("Suspended"):
        resumed["Suspended"] = (False, "Resumed", "the job is not suspended")
    if ending:
        return "Failed" if ending.error else "Succeeded", resumed | _ended(ending, bool(spec.collect))
    if spec.suspend:
        return "Suspended", _halted(
            "Suspended", "Suspended", "the job is suspended; set spec.suspend to false"
        )
    if hopeless:
        return "Failed", resumed | _halted("Failed", ENV_FAILED, hopeless)
    if seconds_left(spec, seen.previous, seen.now) == 0:
        cause = f"the job had not ended after {spec.active_deadline_seconds:,} s (spec.activeDeadlineSeconds)"
        # Whoever sees the job end may fetch its output, so that must be final by then.
        if seen.driver_is_running:
            stopping = _halted("Progressing", DEADLINE_EXCEEDED, f"{cause}; its driver is stopping")
            return seen.previous.phase or "Pending", resumed | stopping
        return "Failed", resumed | _halted("Failed", DEADLINE_EXCEEDED, cause)
    ready = sum(pod.ready for pod in seen.with_role("worker"))
    obstacles = _during_update(
        seen, [*refusals, *find_obstacles(seen, wanted), *_remembered(seen, wanted)], wanted
    )
    verdicts = _unfinished(obstacles, f"{ready} of {wanted} workers are ready")
    usable = seen.ray_is_ready and (ready or not wanted)
    return "Running" if usable or seen.previous.phase == "Running" else "Pending", resumed | verdicts


def _renderer(seen: Observed) -> str | None:
    """Nodes may differ. It stays when the workers have gone."""
    found = {report.renderer for report in seen.worker_reports.values() if report.ready}
    if not found:
        return seen.previous.renderer
    return ", ".join(sorted(filter(None, found)))[:_MAX_MESSAGE] or None


def _remembered(seen: Observed, wanted: int) -> list[Obstacle]:
    """An env that failed is no better for its fleet's having idled to zero."""
    before, unchanged = (
        seen.previous.condition("Degraded"),
        seen.previous.observed_generation == seen.generation,
    )
    if wanted or seen.with_role("worker") or not (unchanged and before and before.reason == ENV_FAILED):
        return []
    return [Obstacle(ENV_FAILED, before.message.split(_GO_ON, 1)[-1])]


def _during_update(seen: Observed, obstacles: list[Obstacle], wanted: int) -> list[Obstacle]:
    current = revision(seen.job, "worker", seen.image)
    workers = [pod for pod in seen.with_role("worker") if pod.ready]
    if not (old := sum(pod.revision != current for pod in workers)):
        return obstacles
    halted = f"the update has halted, and {old}{_GO_ON}"
    return [
        *(Obstacle(each.reason, halted + each.message) for each in obstacles if not each.passing),
        *(each for each in obstacles if each.reason == "Queued"),
        Obstacle("Updating", f"{len(workers) - old} of {wanted} workers have been replaced"),
    ]


def _scaling(seen: Observed, size: Sizing) -> dict[str, Verdict]:
    if size.limit:
        return {"ScalingLimited": (True, *size.limit)}
    if seen.job.spec.autoscaling or seen.previous.condition("ScalingLimited"):
        return {"ScalingLimited": (False, "WithinLimits", "no request waits beyond what the job may have")}
    return {}


def _dataset(seen: Observed) -> dict[str, Verdict]:
    """It is decided when the driver is created, and then stands."""
    if not seen.job.spec.collect or seen.job.spec.output or seen.driver_job:
        return {}
    if seen.gets_own_claim:
        kept = (False, "OwnClaim", "the job has a claim of its own")
        return {"DatasetNotKept": kept} if seen.previous.condition("DatasetNotKept") else {}
    message = (
        "only the summary will be kept: the job has no spec.output, and found no default StorageClass for a "
        "claim of its own. To keep the dataset, create the job again with spec.output.claimName"
    )
    return {"DatasetNotKept": (True, "NoStorageClass", message)}


def _halted(holding: str, reason: str, message: str) -> dict[str, Verdict]:
    over = dict.fromkeys(("Ready", "Progressing", "Degraded"), (False, reason, message))
    return over | {holding: (True, reason, message)}


def invalid_status(previous: Status, problem: str, generation: int, now: datetime) -> Status:
    """For a spec that the CRD let through and the model refuses. Its pods are left as they are."""
    verdicts = (
        {}
        if previous.finished
        and (previous.collect or previous.condition("Complete") or _driver_failed(previous))
        else _unfinished([Obstacle("InvalidSpec", problem)], "")
    )
    return previous.model_copy(
        update={
            "phase": previous.phase or "Pending",
            "observed_generation": generation,
            "conditions": _conditions(previous, verdicts, generation, now),
        }
    )


def _driver_failed(status: Status) -> bool:
    failed = status.condition("Failed")
    return failed is not None and failed.reason != ENV_FAILED


def _ended(ending: DriverReport, collect: bool) -> dict[str, Verdict]:
    over = (False, "Finished", "the job has ended")
    verdicts = {"Ready": over, "Progressing": over, "Degraded": over}
    if ending.error:
        return verdicts | {"Failed": (True, "CollectFailed" if collect else "DriverFailed", ending.error)}
    if not collect:
        return verdicts | {"Complete": (True, "DriverSucceeded", "the driver's command exited with status 0")}
    return verdicts | {"Complete": (True, "Collected", f"collected {ending.summary.episodes:,} episodes")}


def _unfinished(obstacles: list[Obstacle], counts: str) -> dict[str, Verdict]:
    if not obstacles:
        fine = ("FleetReady", counts)
        return {"Ready": (True, *fine), "Progressing": (False, *fine), "Degraded": (False, *fine)}
    worst = min(obstacles, key=lambda obstacle: (obstacle.passing, obstacle.reason == "Starting"))
    cause = (worst.reason, worst.message)
    return {
        "Ready": (False, *cause),
        "Progressing": (worst.passing, *cause),
        "Degraded": (not worst.passing, *cause),
    }


def _conditions(
    previous: Status, verdicts: dict[str, Verdict], generation: int, now: datetime
) -> list[Condition]:
    # kubectl wait passes over a condition from an earlier generation, so those that stand are renewed.
    conditions = {
        c.type: c.model_copy(update={"observed_generation": generation}) for c in previous.conditions
    }
    for kind, (holds, reason, message) in verdicts.items():
        status: Literal["True", "False"] = "True" if holds else "False"
        before = conditions.get(kind)
        conditions[kind] = Condition(
            type=kind,
            status=status,
            reason=reason,
            message=message[:_MAX_MESSAGE],
            last_transition_time=before.last_transition_time
            if before and before.status == status
            else timestamp(now),
            observed_generation=generation,
        )
    return list(conditions.values())
