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
        return dict(self.body["metadata"])

    @property
    def name(self) -> str:
        return str(self.body["metadata"]["name"])

    @property
    def role(self) -> str | None:
        """`head`, `watcher`, `worker`, `driver`, `policy`, `server` or `source`."""
        return label_of(self.body, names.ROLE_LABEL)

    @property
    def revision(self) -> str | None:
        """The hash of the settings that the pod was made from."""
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
        """Whether the pod was deleted and has outlived its grace period, as on a node that is lost."""
        return self.terminating and now > datetime.fromisoformat(self.body["metadata"]["deletionTimestamp"])

    def is_lost(self, now: datetime) -> bool:
        """Whether the pod is so long overdue that its kubelet must be gone, and it will never end."""
        return self.overdue(now - _LOST_AFTER) and not (self.ended or self.ready)

    @property
    def node(self) -> str | None:
        node: str | None = self.body.get("spec", {}).get("nodeName")
        return node

    @property
    def ended(self) -> bool:
        """Whether the pod has succeeded or failed, and will not run again."""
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
        """The image as the job named it. Admission may have changed the containers' own."""
        image: str | None = self.body["metadata"].get("annotations", {}).get(names.IMAGE_ANNOTATION)
        return image

    @property
    def containers(self) -> list[Object]:
        """The containers' statuses, in the order in which they start."""
        return [*self.status.get("initContainerStatuses", ()), *self.status.get("containerStatuses", ())]

    @property
    def main_status(self) -> Object:
        """The status of the main container, which is named after the pod's role."""
        return next((container for container in self.containers if container["name"] == self.role), {})

    @property
    def main_state(self) -> Object:
        return dict(self.main_status.get("state", {}))

    @property
    def placed(self) -> bool:
        """Whether the scheduler has given the pod a node."""
        return self.condition("PodScheduled").get("status") == "True"

    @property
    def started(self) -> bool:
        """Whether the main container runs or has exited."""
        return "running" in self.main_state or "terminated" in self.main_state

    @property
    def address(self) -> str | None:
        """The pod's IP, but only while its main container runs: afterwards another pod may have it."""
        return self.status.get("podIP") if "running" in self.main_state else None

    def condition(self, kind: str) -> Object:
        """The pod's condition of that type, or an empty dict."""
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
