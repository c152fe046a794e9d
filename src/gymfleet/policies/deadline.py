"""Ends a runner or a replica whose policy hangs, also in native code, and brings its stack to the sampler.

The kernel's timer and faulthandler need no GIL. The stack goes into a file, which a Ray task then fetches.
"""

import contextlib
import faulthandler
import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from gymfleet.errors import PolicyError
from gymfleet.leasing.tasks import TaskSpaces
from gymfleet.leasing.workers import ONCE
from gymfleet.policies.forks import take_forks_along
from gymfleet.policies.interface import LoadedPolicy
from gymfleet.policies.loading import extend_import_path, unpack
from gymfleet.policies.packing import Endpoint, PackedPolicy
from gymfleet.process.children import is_alive
from gymfleet.process.scratch import node_scratch
from gymfleet.spec import names
from gymfleet.wire.messages import Description

LOADING_FACTOR = 10
_FETCH_SECONDS = 30
_MAX_STACK = 8000


class Deadline:
    """A context for one call of a policy. When the time is up, SIGALRM ends the process."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def __enter__(self) -> None:
        signal.setitimer(signal.ITIMER_REAL, self._seconds)

    def __exit__(self, *_: object) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)


class TimedLoader:
    """Loads policies, with a deadline on the loading and on each call."""

    def __init__(self, client_paths: list[str]) -> None:
        self._client_paths = client_paths
        del sys.argv[1:]  # they are Ray's, and a policy may parse them
        _stack_file(0).parent.mkdir(exist_ok=True)
        for path in _stack_file(0).parent.glob("*.stack"):
            with contextlib.suppress(FileNotFoundError):
                if not (path.stat().st_size or is_alive(int(path.stem))):
                    path.unlink()
        self._stack = _stack_file(os.getpid()).open("w")
        # With `chain`, the signal then does what it does by default, and ends the process.
        faulthandler.register(signal.SIGALRM, self._stack, chain=True)

    def load(
        self, packed: PackedPolicy, spaces: TaskSpaces, description: Description, masked: bool = False
    ) -> LoadedPolicy:
        take_forks_along()
        extend_import_path(packed, self._client_paths)
        seconds = description.policy_seconds
        env = json.loads(description.job)["spec"]["env"]
        for_server = packed.server.call_seconds if packed.server else 0
        with Deadline(seconds * LOADING_FACTOR):
            return unpack(packed, spaces, masked, Deadline(seconds + for_server), env)


def location() -> tuple[str, int]:
    """This actor's node and process, where the stack of a policy that hung can be found."""
    return ray.get_runtime_context().get_node_id(), os.getpid()


def hang_of(location: Any, seconds: float, server: Endpoint | None = None) -> PolicyError | None:
    """The error for a dead actor, if it ran into its deadline. `location` refers to its `location()`."""
    try:
        node, pid = ray.get(location, timeout=0)
        strategy = NodeAffinitySchedulingStrategy(node, soft=False)
        fetching = ray.remote(**ONCE, scheduling_strategy=strategy)(_take_stack).remote(pid)
        stack = ray.get(fetching, timeout=_FETCH_SECONDS)
    except RayError:
        return None
    if stack and server:
        limit = f"{seconds + server.call_seconds:,g} s"
        return PolicyError(f"the adapter of {server.name} did not return within {limit}", details=stack)
    return overrun(seconds, stack) if stack else None


def overrun(seconds: float, stack: str) -> PolicyError:
    """The error for a policy that has run into its deadline."""
    return PolicyError(
        f"the policy did not return within {seconds:,g} s, or load within {seconds * LOADING_FACTOR:,g} s; "
        "if it is only slow, raise health.policyTimeoutSeconds",
        details=stack,
    )


def _stack_file(pid: int) -> Path:
    return node_scratch() / names.TEMPORARY_FOLDER / f"{pid}.stack"


def _take_stack(pid: int) -> str:
    with contextlib.suppress(FileNotFoundError):
        stack = _stack_file(pid).read_text(errors="replace")
        _stack_file(pid).unlink()
        return stack[-_MAX_STACK:]  # the main thread comes last
    return ""
