"""What a sampler runs for its policy besides runners."""

from typing import Any

from gymfleet.leasing.holder import PortAccess
from gymfleet.policies.packing import PackedPolicy
from gymfleet.worker.file_digests import Inputs


class PolicyHost:
    """The base runs nothing, as for a policy beside each simulator, or a server that is already there."""

    inputs: Inputs | None = None
    """The files that the policy is made from, if runners cannot see those."""

    @property
    def obstacle(self) -> str:
        """Why runners are to get no work just now, if that is so."""
        return ""

    @property
    def calls(self) -> list[Any]:
        """Ray's references to answers that `tend` waits for."""
        return []

    def use(self, version: int, policy: PackedPolicy) -> PackedPolicy:
        """Takes a new version, and returns what runners are to load for it."""
        return policy

    def tend(self, versions: set[int]) -> None:
        """Starts and replaces what it runs. `versions` are those that runners may still ask."""

    def replica_for(self, runner: int) -> PortAccess | None:
        """The replica that the runner at this position is to ask."""
        return None

    def note(self, answered: bool, missed: bool, timed_out: str) -> None:
        """What a runner has reported of the policy. `timed_out` is the url of a server that did so."""

    def forget(self) -> None:
        """What it ran on Ray has gone with the head. It is given the latest version again."""

    def close(self) -> None:
        """Ends what it runs."""
