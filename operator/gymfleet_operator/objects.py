"""Kubernetes objects as plain dicts, and how to read them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from gymfleet.spec import names

Object = dict[str, Any]


@dataclass(frozen=True)
class Pod:
    body: Object

    @property
    def metadata(self) -> Object:
        return dict(self.body["metadata"])

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def role(self) -> str | None:
        return label_of(self.body, names.ROLE_LABEL)

    @property
    def revision(self) -> str | None:
        return label_of(self.body, names.REVISION_LABEL)

    @property
    def created(self) -> datetime:
        return datetime.fromisoformat(self.body["metadata"]["creationTimestamp"])

    @property
    def status(self) -> Object:
        return dict(self.body.get("status", {}))

    @property
    def terminating(self) -> bool:
        return "deletionTimestamp" in self.body["metadata"]

    def overdue(self, now: datetime) -> bool:
        """Whether it was deleted and has outlived its grace period, as on a node that is lost."""
        return self.terminating and now > datetime.fromisoformat(self.body["metadata"]["deletionTimestamp"])

    @property
    def ended(self) -> bool:
        return self.status.get("phase") in ("Succeeded", "Failed")

    @property
    def ready(self) -> bool:
        return not self.ended and self.condition("Ready").get("status") == "True"

    def ready_seconds(self, now: datetime) -> float:
        return self._unchanged_seconds(now) if self.ready else 0

    def unready_seconds(self, now: datetime) -> float:
        return 0 if self.ready else self._unchanged_seconds(now)

    @property
    def image(self) -> str | None:
        """As the job named it. Admission may have changed that of its containers."""
        image: str | None = self.body["metadata"].get("annotations", {}).get(names.IMAGE_ANNOTATION)
        return image

    @property
    def containers(self) -> list[Object]:
        """Their statuses, in the order in which they start."""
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
        return "running" in self.main_state or "terminated" in self.main_state

    @property
    def address(self) -> str | None:
        """Only while its main container runs: afterwards another pod may have it."""
        return self.status.get("podIP") if "running" in self.main_state else None

    @property
    def restarted(self) -> bool:
        return any(c.get("restartCount") for c in self.containers if c["name"] == self.role)

    def condition(self, kind: str) -> Object:
        return next((c for c in self.status.get("conditions", ()) if c["type"] == kind), {})

    def _unchanged_seconds(self, now: datetime) -> float:
        since = self.condition("Ready").get("lastTransitionTime")
        return (now - (datetime.fromisoformat(since) if since else self.created)).total_seconds()


def label_of(body: Object, name: str) -> str | None:
    """The value of an object's label, if it has that label."""
    value: str | None = body["metadata"].get("labels", {}).get(name)
    return value


def owner_of(body: Object) -> str | None:
    return next(
        (ref["uid"] for ref in body["metadata"].get("ownerReferences", ()) if ref.get("controller")), None
    )


def true_conditions(driver_job: Object) -> set[str]:
    return {c["type"] for c in driver_job.get("status", {}).get("conditions", ()) if c["status"] == "True"}


def describe_exit(terminated: Object, settings: str) -> str:
    """How a container ended."""
    if terminated.get("reason") == "OOMKilled":
        return f"ran out of memory; raise {settings}.resources.limits.memory"
    last_line = terminated.get("message", "").strip().rpartition("\n")[2]
    return f"exited with status {terminated.get('exitCode')}" + (f": {last_line}" if last_line else "")
