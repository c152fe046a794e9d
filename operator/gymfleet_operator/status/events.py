"""The Events that `kubectl describe` shows."""

from dataclasses import dataclass
from datetime import datetime

from gymfleet.spec import names
from gymfleet.spec.status import Status, timestamp
from gymfleet_operator.objects import Object
from gymfleet_operator.observing.state import new_faults

_WARNING_CONDITIONS = ("Degraded", "ScalingLimited", "Failed")
# The most faults that get an Event in one pass. The status counts them all.
_FAULT_EVENTS = 3


@dataclass(frozen=True)
class Event:
    """Something to tell the user about a job."""

    reason: str
    message: str
    warning: bool = False


def status_events(before: Status, after: Status) -> list[Event]:
    """An Event for each new fault, and each condition that has become true or has a new reason."""
    held = {(c.type, c.reason) for c in before.conditions if c.status == "True"}
    faults = [
        Event("Fault", f"{fault.kind} in {fault.pod}: {fault.message} (report {fault.id})", warning=True)
        for fault in new_faults(before, after.faults)[-_FAULT_EVENTS:]
    ]
    return faults + [
        Event(c.reason, c.message, c.type in _WARNING_CONDITIONS)
        for c in after.conditions
        if c.status == "True" and c.type != "Progressing" and (c.type, c.reason) not in held
    ]


def event_manifest(event: Event, job_metadata: Object, now: datetime) -> Object:
    """The Kubernetes object for an Event about that job."""
    identity = {key: job_metadata[key] for key in ("namespace", "name", "uid")}
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"namespace": identity["namespace"], "generateName": f"{identity['name']}-"},
        "involvedObject": {"apiVersion": names.API_VERSION, "kind": names.KIND, **identity},
        "type": "Warning" if event.warning else "Normal",
        "reason": event.reason,
        "message": event.message,
        "source": {"component": "gymfleet-operator"},
        "firstTimestamp": timestamp(now),
        "lastTimestamp": timestamp(now),
        "count": 1,
    }
