"""The main process of the pod of `spec.driver`: a Ray node, and the user's command beside it."""

import json
import os
import sys
import threading
from pathlib import Path

from gymfleet.errors import FleetError
from gymfleet.host.pod import SCRATCH, exit_status_of, install_requirements
from gymfleet.process.assignment import NodeResources, assigned_head
from gymfleet.process.children import describe_ending
from gymfleet.process.signals import stop_on_signals
from gymfleet.raycompat.node import RayNode, is_listening, is_same_head
from gymfleet.spec import names
from gymfleet.worker.driver_command import run_trainer

# The part of the pod's grace period that is kept for leaving Ray, since a SIGKILL would count as a failure.
_LEAVE_SECONDS = 5


def main() -> int:
    """Returns the exit status, which tells the Job whether to try again."""
    stopping = stop_on_signals()
    status = exit_status_of(lambda: _run(stopping))
    # A trainer that saves and exits with 0 when it is evicted has not finished.
    if status is None or (status and stopping.is_set()):
        return names.DRIVER_INTERRUPTED
    if status < 0 or status in (names.DRIVER_GAVE_UP, names.DRIVER_INTERRUPTED):
        print(f"the command {describe_ending(status)}", file=sys.stderr)
        return 1
    return status


def _run(stopping: threading.Event) -> int | None:
    """Returns the command's exit status, or None if the driver should start again."""
    folder = Path(os.environ[names.OUTPUT_VARIABLE])
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FleetError(f"cannot make {folder}: {error.strerror}", "spec.output") from None
    python = install_requirements(stopping)
    if not (node := _join(python, stopping)):
        return None
    try:
        status = run_trainer(
            json.loads(os.environ[names.COMMAND_VARIABLE]),
            python,
            Path.cwd(),
            os.environ | {"RAY_ADDRESS": assigned_head()} | names.ANY_PYTHON_PATCH,
            lambda: stopping.is_set() or not node.child.running,
            max(0, int(os.environ[names.GRACE_VARIABLE]) - _LEAVE_SECONDS),
        )
        if status == 0 or stopping.is_set():
            return status
        if not is_same_head(assigned_head(), node.session):
            print("the Ray head has gone, so the driver starts again", file=sys.stderr)
            return None
        if status is None:
            raise FleetError(f"the driver's own Ray node {node.child.ending}", details=node.child.tail)
        return status
    finally:
        node.stop()


def _join(python: str, stopping: threading.Event) -> RayNode | None:
    head, resources = assigned_head(), NodeResources.from_environment()
    print(f"joining Ray at {head}", file=sys.stderr)
    while not is_listening(head):
        if stopping.wait(0.5):
            return None
    gpus = int(os.environ[names.GPUS_VARIABLE])
    node = RayNode.for_trainer(head, SCRATCH, resources, os.environ[names.FLEET_VARIABLE], gpus, python)
    while node.child.running and not node.joined and not stopping.wait(0.1):
        pass
    if node.joined:
        return node
    node.stop()
    if stopping.is_set() or not is_listening(head):
        return None
    cause = node.child.tail.strip().rpartition("\n")[2]
    raise FleetError(f"could not join Ray at {head}: {cause}", details=node.child.tail)


if __name__ == "__main__":
    sys.exit(main())
