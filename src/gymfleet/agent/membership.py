"""Keeps a worker in its Ray cluster."""

import logging
import threading
from collections.abc import Callable

from gymfleet.agent.backoff import Backoff
from gymfleet.host.ray_node import RayNode, is_listening

log = logging.getLogger(__name__)
_POLL_SECONDS = 0.1


class Membership:
    def __init__(self, head: str, start_node: Callable[[], RayNode]) -> None:
        self._head = head
        self._start_node = start_node
        self._node: RayNode | None = None
        self.obstacle = "joining Ray"
        self.failed = False

    @property
    def joined(self) -> bool:
        return self._node is not None and self._node.joined

    def run(self, stopping: threading.Event) -> None:
        backoff = Backoff()
        while not stopping.is_set():
            if not is_listening(self._head):
                self.obstacle = f"waiting for the Ray head at {self._head}"
                stopping.wait(5 * _POLL_SECONDS)
                continue
            if not self.failed:
                self.obstacle = "joining Ray"
            self._node = node = self._start_node()
            ever_joined = False
            while node.child.running and not stopping.wait(_POLL_SECONDS):
                ever_joined = ever_joined or node.joined
            node.stop()
            if stopping.is_set():
                return
            log.error("the Ray node %s", node.child.ending)
            self.failed = not ever_joined
            if ever_joined:
                backoff.reset()
            else:
                last_line = node.child.tail.strip().rpartition("\n")[2]
                self.obstacle = f"could not join Ray at {self._head}: {last_line}"
            stopping.wait(backoff.next_pause())
