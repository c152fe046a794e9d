"""Computes a job's status from what was observed."""

import contextlib
from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from pydantic import ValidationError

from gymfleet.spec import names
from gymfleet.spec.reports import DriverReport
from gymfleet.spec.status import Condition, Phase, RayStatus, Simulators, Status, Summary
from gymfleet_operator.manifests.common import revision, selector
from gymfleet_operator.observe import Observed
from gymfleet_operator.obstacles import Obstacle, death, find_obstacles

_MAX_MESSAGE = 1000
_HEAD_LOST = (
    "the Ray head was deleted, evicted or restarted, which a collect does not survive; create the job again, "
    "and use spec.ray.head to give the head more memory or a steadier node"
)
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
    if not previous.finished:
        ending = _ending(seen)
        summary = (ending or seen.driver_report or DriverReport()).summary
        if not job.spec.collect or (previous.collect and previous.collect.episodes > summary.episodes):
            summary = previous.collect
        if ending:
            phase, verdicts = "Failed" if ending.error else "Succeeded", _ended(ending)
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
        collect=summary,
        conditions=_conditions(previous, verdicts, seen.generation, seen.now),
    )


def invalid_status(previous: Status, problem: str, generation: int, now: datetime) -> Status:
    """For a spec that the CRD let through and the model refuses. Its pods are left as they are."""
    verdicts = {} if previous.finished else _unfinished([Obstacle("InvalidSpec", problem)], "")
    return previous.model_copy(
        update={
            "phase": previous.phase or "Pending",
            "observed_generation": generation,
            "conditions": _conditions(previous, verdicts, generation, now),
        }
    )


def _ending(seen: Observed) -> DriverReport | None:
    """The result of `collect`, if any yet. It goes by the driver's own container, not by its sidecars."""
    for pod in seen.with_role("driver"):
        if terminated := pod.main_state.get("terminated"):
            with contextlib.suppress(ValidationError):
                return DriverReport.model_validate_json(terminated.get("message", ""))
            # Ray ends a client that has lost its head, and leaves it no time to report.
            same_head = any(h.created <= pod.created and not h.restarted for h in seen.with_role("head"))
            if terminated.get("exitCode") == 1 and not same_head:
                return DriverReport(error=_HEAD_LOST)
            return DriverReport(
                error=pod.status.get("message") or f"the driver {death(terminated, 'driver')}"
            )
    if seen.driver_job and seen.owns(seen.driver_job):
        for condition in seen.driver_job.get("status", {}).get("conditions", ()):
            if condition["status"] == "True" and condition["type"] == "Failed":
                return DriverReport(
                    error="the driver's pod was deleted or evicted, or failed before it started"
                )
            if condition["status"] == "True" and condition["type"] == "Complete":
                lost = "the driver's pod was removed before its final summary was read"
                summary = seen.previous.collect or Summary()
                assert seen.job.spec.collect
                final = {"episodes": seen.job.spec.collect.episodes, "warnings": [*summary.warnings, lost]}
                return DriverReport(summary=summary.model_copy(update=final))
    return None


def _ended(ending: DriverReport) -> dict[str, Verdict]:
    over = (False, "Finished", "the job has ended")
    verdicts = {"Ready": over, "Progressing": over, "Degraded": over}
    if ending.error:
        return verdicts | {"Failed": (True, "CollectFailed", ending.error)}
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


def timestamp(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")
