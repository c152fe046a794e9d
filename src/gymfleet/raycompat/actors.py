"""What Ray has no public call for, about actors and tasks."""

import contextlib
import re
from typing import Any

import ray
from ray.exceptions import ActorDiedError, RayError
from ray.experimental.internal_kv import _internal_kv_put

_NODE_DEATH = re.compile(r"node (has died|died|was terminated)", re.IGNORECASE)


def died_by_itself(error: Exception) -> bool:
    """Whether an actor's process ended while its node lived. Only the error's text says so."""
    return isinstance(error, ActorDiedError) and not _NODE_DEATH.search(str(error))


def end_actor(actor: Any) -> None:
    """A handle from a connection that has since been closed is refused, and its actor is gone anyway."""
    with contextlib.suppress(RayError, ValueError):
        if ray.is_initialized():
            ray.kill(actor)


def own_resources() -> dict[str, float]:
    """What this process holds as an actor or a task. Ray raises if a driver asks."""
    context = ray.get_runtime_context()
    return dict(context.get_assigned_resources()) if context.worker.mode == ray.WORKER_MODE else {}


def store_value(namespace: bytes, key: str, value: str) -> None:
    """Into the head's key-value store, where `Gcs.value` reads it."""
    _internal_kv_put(key.encode(), value.encode(), namespace=namespace)
