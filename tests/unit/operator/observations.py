"""Builds what the operator would observe."""

import itertools
from datetime import UTC, datetime, timedelta

from gymfleet.spec.reports import FaultTally, RayReport, SimulatorReport, WorkerReport
from gymfleet.spec.status import FaultBrief, Pinned, Status
from gymfleet_operator.manifests.access import head_service
from gymfleet_operator.manifests.driver import driver_job
from gymfleet_operator.manifests.metadata import revision
from gymfleet_operator.objects import Pod
from gymfleet_operator.observing.state import Observed
from gymfleet_operator.planning.actions import Create
from gymfleet_operator.planning.plan import plan
from tests.support.jobs import make_job

NOW = datetime(2030, 1, 1, tzinfo=UTC)
METADATA = {"namespace": "team", "name": "job", "uid": "0123456789", "generation": 1, "resourceVersion": "7"}
RUNNING = {"running": {"startedAt": "then"}}
_numbers = itertools.count()


def observed(**spec):
    """A job for which nothing exists yet."""
    return Observed(make_job(**spec), METADATA.copy(), Status(), Pinned(image="worker:1"), NOW)


def settled(**spec):
    """A job whose parts all exist and are ready."""
    seen = observed(**spec)
    seen.service = head_service(seen.job)
    add_pod(seen, seen.job.spec.ray.role)
    for _ in range(seen.job.spec.replicas):
        add_pod(seen, "worker")
    if seen.job.spec.work:
        seen.driver_job = driver_job(seen.job, seen.pinned)
        seen.driver_job["metadata"]["uid"] = "driver-job"
        add_pod(seen, "driver")
    return seen


def add_pod(seen, role, *, name=None, ready=True, age=60, state=RUNNING, **status):
    name = name or f"{role}-{next(_numbers)}"
    labels = {"gymfleet.dev/role": role, "gymfleet.dev/revision": revision(seen.job, role, seen.image)}
    created = (NOW - timedelta(seconds=age)).isoformat()
    status = {
        "phase": "Running",
        "conditions": [{"type": "Ready", "status": str(ready)}],
        "containerStatuses": [{"name": role, "image": seen.image, "state": state}],
    } | status
    metadata = {"name": name, "uid": name, "labels": labels, "creationTimestamp": created}
    metadata["annotations"] = {"gymfleet.dev/image": seen.image}
    seen.pods.append(Pod({"metadata": metadata, "status": status}))


def add_worker(seen, name, idle, leases=0, **details):
    """One that has joined Ray, and has had no work for `idle` seconds."""
    add_pod(seen, "worker", name=name, **details)
    simulators = [SimulatorReport(state="leased")] * leases
    seen.worker_reports[name] = WorkerReport(ready=True, ray_node=name, simulators=simulators)
    seen.ray_report = seen.ray_report or RayReport(fresh=True)
    seen.ray_report.idle_seconds[name] = idle


def replace_pod(seen, role, **details):
    seen.pods.remove(seen.with_role(role)[0])
    add_pod(seen, role, **{"name": "odd", "ready": False} | details)
    return seen


def steps(seen):
    return [f"+{a.part}" if isinstance(a, Create) else f"-{a.metadata['name']}" for a in plan(seen)]


def add_fault(seen, pod):
    """The pod reports a new fault. Returns its id."""
    brief = FaultBrief(id="20300101-000000-0123456789", time="now", kind="crash", message="")
    seen.tallies[pod.name] = FaultTally(counts={"crash": 1}, latest=[brief])
    return brief.id


def names(seen, *roles):
    return [f"-{pod.name}" for role in roles for pod in seen.with_role(role)]


def holding(status):
    return {condition.type for condition in status.conditions if condition.status == "True"}
