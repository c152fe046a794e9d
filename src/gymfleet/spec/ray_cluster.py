"""`spec.ray`"""

from typing import Annotated, Literal

from pydantic import Field

from gymfleet.spec import patterns
from gymfleet.spec.base import Model, ObjectName, Rule, at_most_one, needs
from gymfleet.spec.pods import PodSettings


class Head(PodSettings):
    """The job's own Ray head."""

    dashboard: bool = False
    """Run Ray's dashboard on port 8265, which `ray job submit` needs. On a cluster only."""


class Ray(Model):
    """The Ray cluster that the workers join."""

    address: Annotated[str, Field(pattern=patterns.HOST_AND_PORT, max_length=260)] | None = None
    """Join the Ray head at this `host:port` instead of starting one. On a cluster only."""
    cluster: Annotated[str, Field(pattern=patterns.JOB_NAME, max_length=54)] | None = None
    """Join the KubeRay RayCluster of this name in the job's namespace. On a cluster only."""
    token_secret: ObjectName | None = None
    """The Secret whose key `auth_token` holds that cluster's token. With `cluster`, by default the one that
    KubeRay uses."""
    auth: Literal["token", "kubernetes", "none"] | None = None
    """How that cluster admits nodes: by its token, by their service account, or without asking. By default
    `token`, or with `cluster` what its `authOptions` say."""
    service_account_name: ObjectName | None = None
    """The service account with which pods join in the mode `kubernetes`. By default, that of the
    RayCluster's own pods."""
    head: Head = Head()
    """The pod of the job's Ray head, whose container is named `head`. With `address` or `cluster`, the pod
    that watches that head, whose container is named `watcher`."""

    rules = (
        at_most_one("address", "cluster"),
        Rule(
            "address needs tokenSecret",
            "!has(self.address) || has(self.tokenSecret) || (has(self.auth) && self.auth != 'token')",
            lambda ray: not ray.address or bool(ray.token_secret) or not ray.uses_secret,
        ),
        needs("auth", "address", "cluster", more="; a job's own head always has a token"),
        Rule(
            "auth: kubernetes and serviceAccountName need cluster",
            "has(self.cluster) || "
            "!(has(self.serviceAccountName) || (has(self.auth) && self.auth == 'kubernetes'))",
            lambda ray: bool(ray.cluster) or not (ray.service_account_name or ray.auth == "kubernetes"),
        ),
        needs("tokenSecret", "address", "cluster", more="; a job's own head gets a generated token"),
        Rule(
            "head.dashboard is for a job's own head; leave it out with address or cluster",
            "!self.head.dashboard || !(has(self.address) || has(self.cluster))",
            lambda ray: not (ray.head.dashboard and ray.foreign),
        ),
    )

    @property
    def foreign(self) -> bool:
        """Whether the job joins a head that it does not own."""
        return bool(self.address or self.cluster)

    @property
    def uses_secret(self) -> bool:
        """Whether pods get Ray's token from a Secret."""
        return self.auth in (None, "token")

    @property
    def role(self) -> Literal["head", "watcher"]:
        """The role of the pod that reports on the Ray cluster."""
        return "watcher" if self.foreign else "head"
