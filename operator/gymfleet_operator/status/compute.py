"""Computes a job's status from what was observed."""

from datetime import datetime
from typing import Literal

from gymfleet.spec import names
from gymfleet.spec.reports import DriverReport
from gymfleet.spec.status import Condition, ExternalStatus, Phase, RayStatus, Simulators, Status, timestamp
from gymfleet_operator.manifests.metadata import selector
from gymfleet_operator.observing.state import Observed, faults_of, new_source
from gymfleet_operator.planning.autoscale import DesiredSize, desired_size
from gymfleet_operator.planning.failing_workers import ENV_FAILED, decide_replacements
from gymfleet_operator.planning.lifetime import DEADLINE_EXCEEDED, driver_result, seconds_left
from gymfleet_operator.status.not_ready import NotReady, why_not_ready

_MAX_MESSAGE = 1000
_STATE_CONDITIONS = ("Ready", "Progressing", "Degraded")
_OLD_WORKERS_GO_ON = " of the earlier workers go on: "
# For each type of condition: whether it holds, the reason, and the message.
Verdicts = dict[str, tuple[bool, str, str]]


def status_of(seen: Observed, refusals: list[NotReady]) -> Status:
    """The job's new status. `refusals` are those of this pass's plan."""
    job, previous = seen.job, seen.previous
    namespace, name = job.metadata.namespace, job.metadata.name
    workers = [pod for pod in seen.with_role("worker") if not pod.ended]
    ready = sum(pod.ready for pod in workers)
    size = desired_size(seen)
    phase: Phase | None = previous.phase
    summary, evaluation = previous.collect, previous.evaluate
    verdicts: Verdicts = {}
    faults, replacements = previous.faults, previous.replacements
    if not previous.finished:
        result = driver_result(seen)
        decision = decide_replacements(seen)
        faults = faults_of(seen)
        replacements = decision.replacements
        summary = (result or seen.driver_report or DriverReport()).summary
        # A driver that has restarted, or does not answer, must not take the progress back.
        behind = previous.collect and previous.collect.episodes > summary.episodes
        if not job.spec.collect or (behind and not (result and result.summary.episodes)):
            summary = previous.collect
        evaluation = (result and result.evaluation) or seen.evaluation
        phase, verdicts = _phase_and_verdicts(seen, result, decision.fatal_error, refusals, size.workers)
        verdicts |= _scaling(seen, size if phase in ("Pending", "Running") else DesiredSize(0))
        verdicts |= _dataset(seen)
    finished = phase in ("Succeeded", "Failed")
    desired = 0 if finished or phase == "Suspended" else size.workers
    started = previous.start_time if finished else previous.start_time or timestamp(seen.now)
    each = job.spec.simulators_per_replica
    current = seen.worker_revision
    host = job.ray_address.rpartition(":")[0]
    url = job.external_url
    return Status(
        phase=phase,
        start_time=None if phase == "Suspended" else started,
        completion_time=(previous.completion_time or timestamp(seen.now)) if finished else None,
        observed_generation=seen.metadata["generation"],
        env=job.spec.env.label,
        rendering=job.spec.rendering.mode,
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
            auth=None if job.spec.ray.uses_secret else job.spec.ray.auth,
        ),
        external=ExternalStatus(url=url, token_secret=names.gateway_secret(name)) if url else None,
        source_hash=new_source(seen) or job.metadata.source_hash,
        env_has_started=bool(previous.env_has_started or ready),
        faults=faults,
        replacements=replacements,
        output_claim=seen.output_claim,
        collect=summary,
        evaluate=evaluation,
        conditions=_conditions(previous, verdicts, seen.metadata["generation"], seen.now),
    )


def _phase_and_verdicts(
    seen: Observed, result: DriverReport | None, error: str | None, refusals: list[NotReady], wanted: int
) -> tuple[Phase, Verdicts]:
    spec = seen.job.spec
    resumed = {}
    if seen.previous.condition("Suspended"):
        resumed["Suspended"] = (False, "Resumed", "the job is not suspended")
    if result:
        return "Failed" if result.error else "Succeeded", resumed | _ended(result, spec.work_field)
    if spec.suspend:
        message = "the job is suspended; set spec.suspend to false"
        return "Suspended", _halted("Suspended", "Suspended", message)
    if error:
        return "Failed", resumed | _halted("Failed", ENV_FAILED, error)
    if seconds_left(spec, seen.previous, seen.now) == 0:
        cause = f"the job had not ended after {spec.active_deadline_seconds:,} s (spec.activeDeadlineSeconds)"
        # Whoever sees the job end may fetch its output, so that must be final by then.
        if seen.driver_is_running:
            stopping = _halted("Progressing", DEADLINE_EXCEEDED, f"{cause}; its driver is stopping")
            return seen.previous.phase or "Pending", resumed | stopping
        return "Failed", resumed | _halted("Failed", DEADLINE_EXCEEDED, cause)
    ready = sum(pod.ready for pod in seen.with_role("worker"))
    causes = [*refusals, *why_not_ready(seen, wanted), *_earlier_env_failure(seen, wanted)]
    verdicts = _unfinished(_during_update(seen, causes, wanted), f"{ready} of {wanted} workers are ready")
    if verdicts["Ready"][0] and seen.evaluation and seen.waits_for_checkpoint:
        verdicts["Ready"] = (
            True,
            "WaitingForCheckpoint",
            "workers start when there is a checkpoint to score",
        )
    usable = seen.ray_is_ready and (ready or not wanted)
    return "Running" if usable or seen.previous.phase == "Running" else "Pending", resumed | verdicts


def _renderer(seen: Observed) -> str | None:
    """All the workers' renderers, since nodes may differ. The last value stays when they have gone."""
    found = {report.renderer for report in seen.worker_reports.values() if report.ready}
    if not found:
        return seen.previous.renderer
    return ", ".join(sorted(filter(None, found)))[:_MAX_MESSAGE] or None


def _earlier_env_failure(seen: Observed, wanted: int) -> list[NotReady]:
    """The env's last failure, which is still reported after its fleet has scaled to zero."""
    before = seen.previous.condition("Degraded")
    unchanged = seen.previous.observed_generation == seen.metadata["generation"]
    if wanted or seen.with_role("worker") or not (unchanged and before and before.reason == ENV_FAILED):
        return []
    return [NotReady(ENV_FAILED, before.message.split(_OLD_WORKERS_GO_ON, 1)[-1])]


def _during_update(seen: Observed, causes: list[NotReady], wanted: int) -> list[NotReady]:
    current = seen.worker_revision
    workers = [pod for pod in seen.with_role("worker") if pod.ready]
    old = sum(pod.revision != current for pod in workers)
    if not old:
        return causes
    halted = f"the update has halted, and {old}{_OLD_WORKERS_GO_ON}"
    return [
        *(NotReady(each.reason, halted + each.message) for each in causes if not each.temporary),
        *(each for each in causes if each.reason == "Queued"),
        NotReady("Updating", f"{len(workers) - old} of {wanted} workers have been replaced"),
    ]


def _scaling(seen: Observed, size: DesiredSize) -> Verdicts:
    if size.limit:
        return {"ScalingLimited": (True, *size.limit)}
    if seen.job.spec.autoscaling or seen.previous.condition("ScalingLimited"):
        return {"ScalingLimited": (False, "WithinLimits", "no request waits beyond what the job may have")}
    return {}


def _dataset(seen: Observed) -> Verdicts:
    """The verdict on keeping results, which is made when a driver is created and stands until the next."""
    if seen.own_claim is None:
        return {}
    if seen.own_claim.state == "unwanted":
        message = "only the summary will be kept, as spec.summaryOnly asks"
        return {"DatasetNotKept": (True, "SummaryOnly", message)}
    kept = (False, "OwnClaim", "the job runs only with a claim of its own")
    return {"DatasetNotKept": kept} if seen.previous.condition("DatasetNotKept") else {}


def _halted(holding: str, reason: str, message: str) -> Verdicts:
    over = dict.fromkeys(_STATE_CONDITIONS, (False, reason, message))
    return over | {holding: (True, reason, message)}


def invalid_status(previous: Status, problem: str, generation: int, now: datetime) -> Status:
    """The status for a spec that the CRD let through and the model refuses. Its pods stay as they are."""
    failed = previous.condition("Failed")
    ended = (
        previous.collect
        or previous.evaluate
        or previous.condition("Complete")
        or (failed and failed.reason != ENV_FAILED)
    )
    stands = previous.finished and ended
    verdicts = {} if stands else _unfinished([NotReady("InvalidSpec", problem)], "")
    return previous.model_copy(
        update={
            "phase": previous.phase or "Pending",
            "observed_generation": generation,
            "conditions": _conditions(previous, verdicts, generation, now),
        }
    )


def _ended(result: DriverReport, work: str) -> Verdicts:
    over = (False, "Finished", "the job has ended")
    verdicts = dict.fromkeys(_STATE_CONDITIONS, over)
    if result.error:
        reason = "RequirementNotMet" if result.unmet else f"{work.title()}Failed"
        return verdicts | {"Failed": (True, reason, result.error)}
    reason, message = f"{work.title()}Succeeded", "summary.json in the output has the results"
    if work == "driver":
        message = "the driver's command exited with status 0"
    elif work == "collect":
        reason, message = "Collected", f"collected {result.summary.episodes:,} episodes"
    elif work == "evaluate":
        reason, message = "Evaluated", (result.evaluation and result.evaluation.verdict) or message
    return verdicts | {"Complete": (True, reason, message)}


def _unfinished(causes: list[NotReady], counts: str) -> Verdicts:
    if not causes:
        fine = ("FleetReady", counts)
        return {"Ready": (True, *fine), "Progressing": (False, *fine), "Degraded": (False, *fine)}
    worst = min(causes, key=lambda each: (each.temporary, each.reason == "Starting"))
    cause = (worst.reason, worst.message)
    return {
        "Ready": (False, *cause),
        "Progressing": (worst.temporary, *cause),
        "Degraded": (not worst.temporary, *cause),
    }


def _conditions(previous: Status, verdicts: Verdicts, generation: int, now: datetime) -> list[Condition]:
    # kubectl wait passes over a condition from an earlier generation, so those that stand are renewed.
    conditions = {
        c.type: c.model_copy(update={"observed_generation": generation}) for c in previous.conditions
    }
    for kind, (holds, reason, message) in verdicts.items():
        status: Literal["True", "False"] = "True" if holds else "False"
        before = conditions.get(kind)
        since = before.last_transition_time if before and before.status == status else timestamp(now)
        conditions[kind] = Condition(
            type=kind,
            status=status,
            reason=reason,
            message=message[:_MAX_MESSAGE],
            last_transition_time=since,
            observed_generation=generation,
        )
    return list(conditions.values())
