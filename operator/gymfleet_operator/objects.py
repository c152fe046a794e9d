"""Kubernetes objects as plain dicts, and how to read them."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from gymfleet.spec import names

Object = dict[str, Any]
_LOST_AFTER = timedelta(seconds=15)


@dataclass(frozen=True)
class Pod:
    """A pod as the API server gave it, with answers to what the operator asks of it."""

    body: Object

    @property
    def metadata(self) -> Object:
        """A copy of its metadata."""
        return dict(self.body["metadata"])

    @property
    def name(self) -> str:
        """Its name."""
        return str(self.body["metadata"]["name"])

    @property
    def role(self) -> str | None:
        """`head`, `watcher`, `worker`, `driver`, `policy`, `server` or `source`."""
        return label_of(self.body, names.ROLE_LABEL)

    @property
    def revision(self) -> str | None:
        """The hash of the settings that it was made from."""
        return label_of(self.body, names.REVISION_LABEL)

    @property
    def created(self) -> datetime:
        """When it was created."""
        return datetime.fromisoformat(self.body["metadata"]["creationTimestamp"])

    @property
    def status(self) -> Object:
        """A copy of its status."""
        return dict(self.body.get("status", {}))

    @property
    def terminating(self) -> bool:
        """Whether it is being deleted."""
        return "deletionTimestamp" in self.body["metadata"]

    def overdue(self, now: datetime) -> bool:
        """Whether it was deleted and has outlived its grace period, as on a node that is lost."""
        return self.terminating and now > datetime.fromisoformat(self.body["metadata"]["deletionTimestamp"])

    def is_lost(self, now: datetime) -> bool:
        """Whether it is so long overdue that its kubelet must be gone. Nothing else would ever end it."""
        return self.overdue(now - _LOST_AFTER) and not (self.ended or self.ready)

    @property
    def node(self) -> str | None:
        """The name of its node, once it has one."""
        node: str | None = self.body.get("spec", {}).get("nodeName")
        return node

    @property
    def ended(self) -> bool:
        """Whether it has succeeded or failed, and will not run again."""
        return self.status.get("phase") in ("Succeeded", "Failed")

    @property
    def ready(self) -> bool:
        """Whether it is Ready and has not ended."""
        return not self.ended and self.condition("Ready").get("status") == "True"

    def ready_seconds(self, now: datetime) -> float:
        """How long it has been ready, or 0 if it is not."""
        return self._unchanged_seconds(now) if self.ready else 0

    def unready_seconds(self, now: datetime) -> float:
        """How long it has not been ready, or 0 if it is."""
        return 0 if self.ready else self._unchanged_seconds(now)

    @property
    def image(self) -> str | None:
        """Its image as the job named it. Admission may have changed that of its containers."""
        image: str | None = self.body["metadata"].get("annotations", {}).get(names.IMAGE_ANNOTATION)
        return image

    @property
    def containers(self) -> list[Object]:
        """Its containers' statuses, in the order in which they start."""
        return [*self.status.get("initContainerStatuses", ()), *self.status.get("containerStatuses", ())]

    @property
    def main_state(self) -> Object:
        """The state of the container that is named after the pod's role."""
        return next((dict(c.get("state", {})) for c in self.containers if c["name"] == self.role), {})

    @property
    def placed(self) -> bool:
        """Whether it has a node."""
        return self.condition("PodScheduled").get("status") == "True"

    @property
    def started(self) -> bool:
        """Whether its main container runs or has exited."""
        return "running" in self.main_state or "terminated" in self.main_state

    @property
    def address(self) -> str | None:
        """Its IP, but only while its main container runs: afterwards another pod may have it."""
        return self.status.get("podIP") if "running" in self.main_state else None

    @property
    def restarted(self) -> bool:
        """Whether its main container has restarted."""
        return any(c.get("restartCount") for c in self.containers if c["name"] == self.role)

    def condition(self, kind: str) -> Object:
        """Its condition of that type, or an empty dict."""
        return next((c for c in self.status.get("conditions", ()) if c["type"] == kind), {})

    def _unchanged_seconds(self, now: datetime) -> float:
        since = self.condition("Ready").get("lastTransitionTime")
        return (now - (datetime.fromisoformat(since) if since else self.created)).total_seconds()


def label_of(body: Object, name: str) -> str | None:
    """The value of an object's label, if it has that label."""
    value: str | None = body["metadata"].get("labels", {}).get(name)
    return value


def owner_of(body: Object) -> str | None:
    """The UID of the object that controls this one, if any."""
    references = body["metadata"].get("ownerReferences", ())
    return next((each["uid"] for each in references if each.get("controller")), None)


def true_conditions(driver_job: Object) -> set[str]:
    """The types of a batch Job's conditions that are true."""
    return {c["type"] for c in driver_job.get("status", {}).get("conditions", ()) if c["status"] == "True"}


def describe_exit(terminated: Object, settings: str) -> str:
    """How a container ended, in words. `settings` is the field that sets its resources."""
    if terminated.get("reason") == "OOMKilled":
        return f"ran out of memory; raise {settings}.resources.limits.memory"
    last_line = terminated.get("message", "").strip().rpartition("\n")[2]
    return f"exited with status {terminated.get('exitCode')}" + (f": {last_line}" if last_line else "")
