"""Loads a policy and calls it once, in a process of its own.

As in a runner, the policy has the main thread, and the kernel's timer ends it if it hangs.
"""

import contextlib
import faulthandler
import logging
import os
import pickle
import signal
import sys
import time
from dataclasses import dataclass, replace
from pathlib import Path

from gymfleet.episodes.batches import SpaceMismatch
from gymfleet.episodes.recording import Recording
from gymfleet.errors import FleetError, PolicyError
from gymfleet.leasing.tasks import TaskSpaces
from gymfleet.policies.action_bounds import ActionBounds
from gymfleet.policies.deadline import LOADING_FACTOR, Deadline, overrun
from gymfleet.policies.host import PolicyHost
from gymfleet.policies.interface import require_no_reset
from gymfleet.policies.loading import unpack
from gymfleet.policies.outage import PolicyUnavailable
from gymfleet.policies.served.process import ServerProcess
from gymfleet.policies.settings import pack_from_manifest
from gymfleet.process.children import Child, python_module
from gymfleet.process.scratch import scratch_folder
from gymfleet.process.signals import checkpoint
from gymfleet.spec.model import Spec
from gymfleet.spec.names import LOOPBACK
from gymfleet.spec.policy import PolicyFields

# A server with a url should be running already, so it gets little time to start.
_URL_SECONDS, _PAUSE_SECONDS = 5, 0.25


@dataclass(frozen=True)
class Outcome:
    """What the call showed."""

    seconds: float
    warnings: list[str]
    # The file of the policy's module, if it has one.
    file: str | None


@dataclass(frozen=True)
class PolicyTrial:
    """One policy, and the episode to ask it about."""

    spec: Spec
    fields: PolicyFields
    spaces: TaskSpaces
    episode: Recording

    def run(self) -> Outcome:
        """Raises FleetError if the policy fails, hangs or ends its process."""
        with scratch_folder() as folder:
            (folder / "trial").write_bytes(pickle.dumps((sys.path, self)))
            child = Child("policy", python_module(__name__, str(folder)))
            try:
                while child.running:
                    checkpoint()
                    child.wait(0.1)
            finally:
                child.stop()
            if not (folder / "outcome").exists():
                stack = (folder / "stack").read_text() if (folder / "stack").exists() else ""
                if child.process.returncode == -signal.SIGALRM:
                    raise overrun(self._seconds, stack)
                raise PolicyError(f"the policy's process {child.ending}", details=stack)
            outcome: Outcome | FleetError = pickle.loads((folder / "outcome").read_bytes())
        if isinstance(outcome, FleetError):
            raise outcome
        return outcome

    def run_here(self) -> Outcome | FleetError:
        try:
            with contextlib.ExitStack() as stack:
                return self._load_and_call(stack)
        except FleetError as error:
            return error
        except SpaceMismatch as error:
            return FleetError(str(error))

    @property
    def _seconds(self) -> float:
        server = self.fields.server
        return self.spec.health.policy_timeout_seconds + (server.timeout_seconds if server else 0)

    def _load_and_call(self, stack: contextlib.ExitStack) -> Outcome:
        server = self.fields.server
        host = PolicyHost()
        packed = pack_from_manifest(self.spec, self.fields, LOOPBACK)
        if server and packed.server:
            if server.command:
                host = ServerProcess(packed.server, server.command, server.port, Path.cwd())
                stack.callback(host.close)
            else:
                soon = min(packed.server.start_seconds, _URL_SECONDS)
                packed = replace(packed, server=replace(packed.server, start_seconds=soon))
        with Deadline(self._seconds * LOADING_FACTOR):
            policy = unpack(packed, self.spaces, env=self.spec.env.plain())
        require_no_reset(bool(self.fields.shared and policy.copies))
        while not self.episode.planned:
            host.tend({0})
            started = time.monotonic()
            try:
                with Deadline(self._seconds):
                    policy.choose([self.episode])
            except PolicyUnavailable:  # it turns into a PolicyError in time
                time.sleep(_PAUSE_SECONDS)
        seconds = time.monotonic() - started
        bounds = ActionBounds()
        bounds.check([replace(self.episode, actions=[it[0] for it in self.episode.planned])], self.spaces)
        module = sys.modules.get(self.fields.policy.rpartition(":")[0])
        warnings = [*policy.warnings.values(), *bounds.warnings.values()]
        return Outcome(seconds, warnings, getattr(module, "__file__", None))


def _main() -> None:
    folder = Path(sys.argv.pop())  # a policy may parse the arguments
    sys.path[:], trial = pickle.loads((folder / "trial").read_bytes())
    logging.disable()
    with (folder / "stack").open("w") as stack:
        faulthandler.enable(stack)
        faulthandler.register(signal.SIGALRM, stack, chain=True)
        outcome = trial.run_here()
    (folder / "outcome").write_bytes(pickle.dumps(outcome))
    os._exit(0)  # the policy may have left threads running


if __name__ == "__main__":
    _main()
