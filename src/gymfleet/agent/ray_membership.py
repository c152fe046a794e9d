"""Keeps a worker in its Ray cluster."""

import logging
import threading
import time
from collections.abc import Callable

from gymfleet.process.backoff import backoff
from gymfleet.raycompat.error_text import is_about_the_token, version_mismatch, versions_in
from gymfleet.raycompat.node import RayNode, resolve_if_listening

log = logging.getLogger(__name__)
_POLL_SECONDS = 0.1
_UNREACHABLE, _UNREACHABLE_SECONDS = "RayUnreachable", 30


class RayMembership:
    def __init__(self, head: str, start_node: Callable[[str], RayNode]) -> None:
        self._head = head
        self._start_node = start_node
        self._node: RayNode | None = None
        self.node_id: str | None = None
        self.obstacle = "joining Ray"
        self.failure: str | None = None
        """The reason that the worker gives for not being ready, if waiting is not enough."""

    @property
    def joined(self) -> bool:
        return self._node is not None and self._node.joined

    def run(
        self, python: str, stopping: threading.Event, drain: Callable[[RayNode, list[str]], None]
    ) -> None:
        failures = 0
        while address := self._await_head(stopping):
            if not self.failure:
                self.obstacle = "joining Ray"
            self._node = node = self._start_node(python)
            ever_joined = False
            while node.child.running and not stopping.wait(_POLL_SECONDS):
                if node.joined and not ever_joined:
                    ever_joined, self.node_id = True, node.read_id()
            if stopping.is_set():
                # A node that is drained may take the cluster's DNS with it.
                drain(node, [address, self._head])
            self.node_id = None
            node.stop()
            if stopping.is_set():
                return
            log.error("the Ray node %s", node.child.ending)
            if ever_joined:
                self.failure, failures = None, 0
            else:
                self.failure, cause = _refusal(node.child.tail)
                self.obstacle = f"could not join Ray at {self._head}: {cause}"
            failures += 1
            stopping.wait(backoff(failures))

    def _await_head(self, stopping: threading.Event) -> str | None:
        """Its address in numbers."""
        since = time.monotonic()
        while not stopping.is_set():
            if address := resolve_if_listening(self._head):
                self.failure = None if self.failure == _UNREACHABLE else self.failure
                return address
            self.obstacle = f"waiting for the Ray head at {self._head}"
            if time.monotonic() - since > _UNREACHABLE_SECONDS:
                self.failure = _UNREACHABLE
                self.obstacle = f"cannot reach the Ray head at {self._head}; check DNS and NetworkPolicies"
            stopping.wait(5 * _POLL_SECONDS)
        return None


def _refusal(said: str) -> tuple[str, str]:
    """The reason and the cause."""
    if versions := versions_in(said):
        return "RayVersionMismatch", version_mismatch("the head", versions[0], "this worker", versions[1])
    last_line = said.strip().rpartition("\n")[2]
    if is_about_the_token(last_line):
        return "RayTokenRefused", "the token was refused"
    return "RayFailed", last_line
