"""What the chart tells the operator."""

from collections.abc import Sequence
from dataclasses import dataclass

from gymfleet.spec.status import Pinned
from gymfleet_operator.manifests.access import Peers


@dataclass(frozen=True)
class Settings:
    """The operator's flags."""

    # For jobs that are created from now on.
    defaults: Pinned
    # None at all means every namespace.
    namespaces: Sequence[str] = ()
    lease: str | None = None
    # The name of its ClusterRole, or with `namespaces` of its Role in each.
    role: str | None = None
    # Without these, jobs get no NetworkPolicy.
    peers: Peers | None = None
