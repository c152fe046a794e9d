"""A worker's one way out: it takes no new work, and waits for what it has."""

import logging
import os
import threading
import time

from gymfleet.host.processes import Child, is_alive, python_module
from gymfleet.host.ray_node import RayNode, is_listening

log = logging.getLogger(__name__)
_POLL_SECONDS, _HEAD_SECONDS = 0.1, 1.0
# A head that is busy may miss a connection or two.
_HEAD_MISSES = 3


def drain(node: RayNode, head: str, seconds: float, leaving: threading.Event, hurry: threading.Event) -> None:
    """Returns once the node has no work, or has lost its head; or after `seconds`, or at `hurry`."""
    deadline = time.monotonic() + seconds
    raylet, node_id = node.raylet(), node.read_id()
    if not (raylet and node_id and seconds) or hurry.is_set() or not is_listening(head):
        return
    log.info("draining, for at most %g s", seconds)
    command = python_module("gymfleet.host.gcs", head, node_id, str(seconds))
    notice = Child("drain", command, echo=False, env=os.environ)
    misses, ask_at = 0, 0.0
    # Ray ends a draining node once it has no task, actor, reservation or object. Every lease is one of those.
    while is_alive(raylet.pid) and misses < _HEAD_MISSES and not hurry.wait(_POLL_SECONDS):
        if time.monotonic() > deadline:
            log.warning("stopping with work unfinished; to give it longer, raise drainSeconds")
            break
        # Only now, or a holder that moves could be placed here again.
        if not (notice.running or leaving.is_set()):
            leaving.set()
            if notice.process.returncode:
                log.error(
                    "could not tell Ray of the drain, so it goes on until its time is up: %s", notice.tail
                )
        if time.monotonic() > ask_at:
            misses = 0 if is_listening(head) else misses + 1
            ask_at = time.monotonic() + _HEAD_SECONDS
    notice.stop()
