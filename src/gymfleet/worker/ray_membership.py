"""Keeps a worker in its Ray cluster, and drains it before it leaves."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from gymfleet.process.children import Child, is_alive, python_module
from gymfleet.process.waiting import backoff
from gymfleet.raycompat.error_text import is_about_the_token, version_mismatch, versions_in
from gymfleet.raycompat.node import RayNode, is_listening, resolve_if_listening

log = logging.getLogger(__name__)
_UNREACHABLE, _UNREACHABLE_SECONDS = "RayUnreachable", 30
_POLL_SECONDS, _HEAD_SECONDS = 0.1, 1.0
# A head that is busy may miss a connection or two.
_HEAD_MISSES = 3
_JOINING = "starting Ray"


class RayMembership:
    """Runs the worker's Ray node, and starts it again whenever it ends."""

    def __init__(self, head: str, start_node: Callable[..., RayNode]) -> None:
        self._head = head
        self._start_node = start_node
        self._node: RayNode | None = None
        self.node_id: str | None = None
        self.obstacle = _JOINING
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
                self.obstacle = _JOINING
            self._node = node = self._start_node(python=python)
            ever_joined = False
            while node.child.running and not stopping.wait(_POLL_SECONDS):
                if node.joined and not ever_joined:
                    ever_joined = True
                    self.node_id = node.read_id()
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
        """Waits for the head to listen, and returns its address in numbers, or None if told to stop."""
        since = time.monotonic()
        while not stopping.is_set():
            if address := resolve_if_listening(self._head):
                if self.failure == _UNREACHABLE:
                    self.failure = None
                return address
            self.obstacle = f"waiting for the Ray head at {self._head}"
            if time.monotonic() - since > _UNREACHABLE_SECONDS:
                self.failure = _UNREACHABLE
                self.obstacle = f"cannot reach the Ray head at {self._head}; check DNS and NetworkPolicies"
            stopping.wait(5 * _POLL_SECONDS)
        return None


def _refusal(said: str) -> tuple[str, str]:
    """The reason and the cause, from the output of a Ray node that could not join."""
    if versions := versions_in(said):
        return "RayVersionMismatch", version_mismatch("the head", versions[0], "this worker", versions[1])
    last_line = said.strip().rpartition("\n")[2]
    if is_about_the_token(last_line):
        return "RayTokenRefused", "the token was refused"
    return "RayFailed", last_line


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
            misses = 0 if head else misses + 1
            if misses >= _HEAD_MISSES:
                log.info("the Ray head has gone, so there is no work to wait for")
                break
            if head and not (notice or leaving.is_set() or holds_episodes()):
                remaining = str(deadline - time.monotonic())
                command = python_module("gymfleet.raycompat.gcs", head, node_id, remaining)
                notice = Child("drain", command, echo=False)
            ask_at = time.monotonic() + _HEAD_SECONDS
        hurry.wait(_POLL_SECONDS)
    if notice:
        notice.stop()
