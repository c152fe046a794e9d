"""What Ray has no public call for, about actors and tasks."""

import contextlib
import re
from typing import Any

import ray
from ray.exceptions import ActorDiedError, OutOfMemoryError, RayError
from ray.experimental.internal_kv import _internal_kv_put

from gymfleet.raycompat import shared

# The variables of an actor that all others wait for. By default Ray lowers its processes' priority.
FULL_PRIORITY = {"RAY_worker_niceness": "0"}
_NODE_DEATH = re.compile(r"node (has died|died|was terminated)", re.IGNORECASE)
_DELETED = re.compile(r"terminated expectedly|received SIGTERM", re.IGNORECASE)
_OUT_OF_MEMORY = re.compile(r"(running low on|out of) memory", re.IGNORECASE)


def was_told_to_stop(error: Exception) -> bool:
    """Whether an actor ended because its node was stopped, as when its pod is deleted."""
    return bool(_DELETED.search(str(error)))


def cause_of_death(error: Exception) -> str:
    """Why an actor died, in a few words. Ray's own text is a page of guesses."""
    if isinstance(error, OutOfMemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return "it ran out of memory"
    if died_by_itself(error):
        return "it crashed, or was killed, as the kernel does when memory runs out"
    return "its whole container ended, as happens when that runs out of memory"


def died_by_itself(error: Exception) -> bool:
    """Whether an actor's process ended while its node lived. Only the error's text says so."""
    return isinstance(error, ActorDiedError) and not _NODE_DEATH.search(str(error))


def end_actor(actor: Any) -> None:
    """Kills an actor. Ray refuses a handle from a closed connection, whose actor is gone anyway."""
    with contextlib.suppress(RayError, ValueError, ConnectionError):
        if ray.is_initialized():
            ray.kill(actor)


def await_any(calls: list[Any], seconds: float) -> bool:
    """Waits until a call has an answer or the head is lost. Returns False if neither happens in time."""
    with shared.unless_lost(shared.generation()):
        return bool(ray.wait(calls, timeout=seconds)[0])
    return True


def own_resources() -> dict[str, float]:
    """What this process holds as an actor or a task. Ray raises if a driver asks."""
    context = ray.get_runtime_context()
    return dict(context.get_assigned_resources()) if context.worker.mode == ray.WORKER_MODE else {}


def store_value(namespace: bytes, key: str, value: str) -> None:
    """Puts a value into the head's key-value store, where `Gcs.value` reads it."""
    _internal_kv_put(key.encode(), value.encode(), namespace=namespace)
