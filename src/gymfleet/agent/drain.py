"""A worker's one way out: it takes no new work, and waits for what it has."""

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence

from gymfleet.process.children import Child, is_alive, python_module
from gymfleet.raycompat.node import RayNode, is_listening

log = logging.getLogger(__name__)
_POLL_SECONDS, _HEAD_SECONDS = 0.1, 1.0
# A head that is busy may miss a connection or two.
_HEAD_MISSES = 3


def drain(
    node: RayNode,
    heads: Sequence[str],
    seconds: float,
    leaving: threading.Event,
    hurry: threading.Event,
    holds_episodes: Callable[[], bool],
) -> None:
    """Returns once the node has no work, or has lost its head; or after `seconds`, or at `hurry`.

    `heads` are the addresses at which the head may be. While a gateway `holds_episodes`, Ray is not told,
    so that a sampler can still come for them.
    """
    deadline = time.monotonic() + seconds
    raylet, node_id = node.raylet(), node.read_id()
    if not (raylet and node_id and seconds) or hurry.is_set():
        return
    log.info("draining, for at most %g s", seconds)
    notice: Child | None = None
    misses, ask_at = 0, 0.0
    # Ray ends a draining node once it has no task, actor, reservation or object. Every lease is one of those.
    while is_alive(raylet.pid) and not hurry.is_set():
        if time.monotonic() > deadline:
            log.warning("stopping with work unfinished; to give it longer, raise drainSeconds")
            break
        if notice and not notice.running:
            if notice.process.returncode:
                log.warning("could not tell Ray of the drain: %s", notice.tail.strip().rpartition("\n")[2])
            else:
                leaving.set()  # only now, or a holder that moves could be placed here again
            notice.stop()
            notice = None
        if time.monotonic() > ask_at:
            head = next(filter(is_listening, heads), None)
            if (misses := 0 if head else misses + 1) >= _HEAD_MISSES:
                log.info("the Ray head has gone, so there is no work to wait for")
                break
            if head and not (notice or leaving.is_set() or holds_episodes()):
                command = python_module(
                    "gymfleet.raycompat.gcs", head, node_id, str(deadline - time.monotonic())
                )
                notice = Child("drain", command, echo=False, env=os.environ)
            ask_at = time.monotonic() + _HEAD_SECONDS
        hurry.wait(_POLL_SECONDS)
    if notice:
        notice.stop()
