"""Computes a job's status from what was observed."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from gymfleet.spec import names
from gymfleet.spec.reports import DriverReport
from gymfleet.spec.status import Condition, Phase, RayStatus, Simulators, Status, timestamp
from gymfleet_operator.ending import ending_of
from gymfleet_operator.faults import faults_of
from gymfleet_operator.fitness import ENV_FAILED, judge
from gymfleet_operator.manifests.common import revision, selector
from gymfleet_operator.observe import Observed
from gymfleet_operator.obstacles import Obstacle, find_obstacles

_MAX_MESSAGE = 1000
# Whether it holds, the reason, and the message.
Verdict = tuple[bool, str, str]


def status_of(seen: Observed, refusals: Sequence[Obstacle]) -> Status:
    job, previous = seen.job, seen.previous
    namespace, name = job.metadata.namespace, job.metadata.name
    workers = [pod for pod in seen.with_role("worker") if not pod.ended]
    ready = sum(pod.ready for pod in workers)
    head_ready = any(pod.ready for pod in seen.with_role("head"))
    phase: Phase | None = previous.phase
    summary, verdicts = previous.collect, {}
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
        if ending:
            phase, verdicts = (
                "Failed" if ending.error else "Succeeded",
                _ended(ending, bool(job.spec.collect)),
            )
        elif fitness.hopeless:
            cause = (ENV_FAILED, fitness.hopeless)
            over = dict.fromkeys(("Ready", "Progressing", "Degraded"), (False, *cause))
            phase, verdicts = "Failed", over | {"Failed": (True, *cause)}
        else:
            verdicts = _unfinished(
                [*refusals, *find_obstacles(seen)], f"{ready} of {job.spec.replicas} workers are ready"
            )
            running = phase == "Running" or (head_ready and (ready or not job.spec.replicas))
            phase = "Running" if running else "Pending"
    desired = 0 if phase in ("Succeeded", "Failed") else job.spec.replicas
    each = job.spec.simulators_per_replica
    current = revision(job, "worker", seen.image)
    host = names.head_host(namespace, name)
    return Status(
        phase=phase,
        observed_generation=seen.generation,
        env=job.spec.env.label,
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
            ready=head_ready,
            address=f"{host}:{names.RAY_PORT}",
            client_address=f"ray://{host}:{names.RAY_CLIENT_PORT}",
            resource=names.ray_resource(namespace, name),
            token_secret=names.token_secret(name),
        ),
        env_has_started=bool(previous.env_has_started or ready),
        faults=faults,
        replacements=replacements,
        collect=summary,
        conditions=_conditions(previous, verdicts, seen.generation, seen.now),
    )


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
    worst = min(obstacles, key=lambda obstacle: obstacle.passing)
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
