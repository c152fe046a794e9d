"""Keeps track, in a runner or a replica, of the files that episodes are made from."""

import os
from contextlib import AbstractContextManager
from dataclasses import dataclass

from gymfleet.leasing.lease import LeasedSimulator
from gymfleet.process.assignment import node_scratch
from gymfleet.wire.files import UsedFiles
from gymfleet.wire.messages import Files, ListFiles
from gymfleet.worker.file_digests import MISSING, Inputs, digests_nearby, digests_of_used


@dataclass(frozen=True)
class WatchedPaths:
    """Texts of the manifest that may be paths, and the files that earlier episodes were made from."""

    of_env: list[str]
    of_policy: list[str]
    known: list[str]

    def digests(self) -> dict[str, str]:
        return digests_nearby(self.of_env, self.of_policy, self.known)


class InputWatch:
    """Keeps digests of the files that a runner's env and policy use. Make it before the policy loads."""

    def __init__(self, watched: WatchedPaths) -> None:
        self._nearby = watched.digests()
        self._policy_files = UsedFiles()
        self._simulator: LeasedSimulator | None = None
        self._of_policy: dict[str, str] = {}
        self._of_simulator: dict[str, str] = {}

    def look(self, simulator: LeasedSimulator) -> Inputs | None:
        """None if nothing is new."""
        answer = simulator.ask(ListFiles())
        assert isinstance(answer, Files)
        is_new, self._simulator = simulator is not self._simulator, simulator
        of_simulator = digests_of_used(answer.paths, node_scratch())
        of_policy = _newly_used(self._policy_files)
        self._nearby = _without(self._nearby, {*answer.written, *self._policy_files.take_written()})
        if not (is_new or of_simulator or of_policy):
            return None
        self._of_simulator = ({} if is_new else self._of_simulator) | of_simulator
        self._of_policy |= of_policy
        return Inputs(self._of_policy | self._of_simulator, self._nearby)

    def paused(self) -> AbstractContextManager[None]:
        """What the runner opens meanwhile is not the policy's."""
        return self._policy_files.paused()


class PolicyFiles:
    """The same for a shared policy's replica, which may have files that workers lack."""

    def __init__(self, watched: WatchedPaths) -> None:
        nearby = watched.digests()
        self.inputs = Inputs({}, {path: digest for path, digest in nearby.items() if digest != MISSING})
        self._files = UsedFiles()

    def look(self) -> None:
        nearby = _without(self.inputs.nearby, set(self._files.take_written()))
        self.inputs = Inputs(self.inputs.used | _newly_used(self._files), nearby)


def _without(digests: dict[str, str], written: set[str]) -> dict[str, str]:
    """What a run generates is no input."""
    return {p: it for p, it in digests.items() if os.path.abspath(p) not in written} if written else digests


def _newly_used(files: UsedFiles) -> dict[str, str]:
    digests = digests_of_used(files.take_new(), node_scratch())
    files.skip_new()  # those that were just read for their digests
    return digests
