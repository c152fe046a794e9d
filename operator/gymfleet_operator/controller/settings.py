"""What the chart tells the operator."""

from collections.abc import Sequence
from dataclasses import dataclass

from gymfleet.spec.status import Pinned
from gymfleet_operator.manifests.access import Peers


@dataclass(frozen=True)
class Settings:
    """The operator's flags."""

    # The defaults that new jobs get.
    defaults: Pinned
    # The namespaces to watch. Empty means all.
    namespaces: Sequence[str] = ()
    lease: str | None = None
    # The name of the operator's ClusterRole, or with `namespaces` of its Role in each.
    role: str | None = None
    # Who may reach jobs' pods. With None, jobs get no NetworkPolicy.
    peers: Peers | None = None
