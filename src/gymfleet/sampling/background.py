"""A sampler's part for simulators that call in. They call at any time, so it works in a thread of its own."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from gymfleet.errors import FleetError
from gymfleet.leasing.fault_history import FaultHistory
from gymfleet.leasing.workers import Workers, placement, require_recipe_somewhere
from gymfleet.policies.calling import PackedPolicy
from gymfleet.policies.deadline import hang_of
from gymfleet.process.waiting import Wait
from gymfleet.sampling.gateway import Haul, Responder
from gymfleet.sampling.schedule import MAX_BUFFERED_BYTES
from gymfleet.spec.faults import Fault
from gymfleet.wire.messages import Description

# The second call is already waiting when the first returns, so that clients never wait for this process.
_CALLS_IN_FLIGHT = 2
_TEND_SECONDS, _RESIZE_SECONDS, _UPDATE_SECONDS, _CLOSE_SECONDS = 0.2, 1.0, 60.0, 5.0
_MAX_DEATHS_IN_A_ROW = 5


@dataclass(eq=False)
class _Post:
    actor: Any
    whereabouts: Any
    # Each with its policy version.
    calls: deque[tuple[Any, int]] = field(default_factory=deque)
    sent_version: int | None = None
    version: int | None = None
    gateway: str | None = None
    leased: bool = False


class Intake:
    """A gateway keeps an episode until it is delivered, so one that a sampler leaves goes to the next."""

    def __init__(
        self, workers: Workers, description: Description, gpus: float, version: int, policy: PackedPolicy
    ) -> None:
        self._workers, self._recipe_hash = workers, description.recipe_hash
        self._policy_seconds = description.policy_seconds
        self._actors = ray.remote(**placement(workers.resource, self._recipe_hash), num_gpus=gpus)(Responder)
        self._policy = version, ray.put((version, policy))
        self._posts: list[_Post] = []
        self._changed = threading.Condition()
        self._episodes: deque[tuple[str, int, bytes]] = deque()
        self._buffered = self._deaths = 0
        # By gateway, the last number that has come, and the last that has been delivered.
        self._arrived: dict[str, int] = {}
        self._delivered: dict[str, int] = {}
        self._faults: deque[Fault] = deque(maxlen=100)
        self._warnings: dict[str, str] = {}
        self._error: BaseException | None = None
        self._waiting = ""
        self._closing = threading.Event()
        self.working_since: float | None = None
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def next_episode(self, history: FaultHistory, wait: Wait, require_wanted: Callable[[], None]) -> bytes:
        """While a gateway is leased it waits without a limit: clients come when they will."""
        while True:
            require_wanted()
            history.note_warnings(dict(self._warnings))
            while self._faults:
                history.note_fault(self._faults.popleft())
            with self._changed:
                if (
                    self._changed.wait_for(lambda: self._episodes or self._error, _TEND_SECONDS)
                    and not self._faults
                ):
                    if error := self._error:
                        self._error = None if self._thread.is_alive() else error
                        raise error
                    gateway, number, episode = self._episodes.popleft()
                    self._delivered[gateway] = number
                    self._buffered -= len(episode)
                    history.note_warnings(dict(self._warnings))
                    return episode
            if any(post.leased for post in self._posts):
                wait.reset()
            wait.check(lambda: self._workers.shortage(self._waiting))

    def update(self, version: int, policy: PackedPolicy) -> None:
        """Returns once every gateway that is being served has it."""
        self._policy = version, ray.put((version, policy))
        with self._changed:
            self._changed.wait_for(
                lambda: all(post.version == version for post in self._posts if post.leased), _UPDATE_SECONDS
            )

    def close(self) -> None:
        self._closing.set()
        self._thread.join(_CLOSE_SECONDS)
        posts, self._posts = self._posts, []
        if ray.is_initialized():
            if last := [
                post.actor.serve.remote(None, self._delivered, False) for post in posts if post.leased
            ]:
                ray.wait(last, num_returns=len(last), timeout=_CLOSE_SECONDS)
            for post in posts:
                ray.kill(post.actor)

    def _work(self) -> None:
        resize_at = 0.0
        try:
            # A call to Ray after its shutdown would start a new cluster.
            while not self._closing.is_set() and ray.is_initialized():
                if time.monotonic() > resize_at:
                    self._resize()
                    resize_at = time.monotonic() + _RESIZE_SECONDS
                for post in self._posts:
                    while len(post.calls) < (_CALLS_IN_FLIGHT if post.leased else 1):
                        self._call(post)
                posts = {post.calls[0][0]: post for post in self._posts}
                if not posts:
                    self._closing.wait(_TEND_SECONDS)
                elif ray.wait(list(posts), timeout=_TEND_SECONDS)[0]:
                    for call in ray.wait(list(posts), num_returns=len(posts), timeout=0)[0]:
                        self._hear(posts[call])
            raise FleetError("this sampler's connection to Ray has ended")
        except Exception as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()

    def _resize(self) -> None:
        if not any(post.leased for post in self._posts):
            require_recipe_somewhere(self._workers.resource, self._recipe_hash)
        wanted = max(1, self._workers.simulators())
        for post in [post for post in self._posts if post.version is None][
            : max(0, len(self._posts) - wanted)
        ]:
            self._dismiss(post)
        while len(self._posts) < wanted:
            actor = self._actors.remote(self._recipe_hash, self._workers.client_paths)
            self._posts = [*self._posts, _Post(actor, actor.whereabouts.remote())]

    def _call(self, post: _Post) -> None:
        version, policy = self._policy
        delivered = {gateway: self._delivered.get(gateway, 0) for gateway in filter(None, [post.gateway])}
        has_room = self._buffered < MAX_BUFFERED_BYTES
        call = post.actor.serve.remote(None if post.sent_version == version else policy, delivered, has_room)
        post.calls.append((call, version))
        post.sent_version = version

    def _hear(self, post: _Post) -> None:
        call, version = post.calls.popleft()
        try:
            haul: Haul = ray.get(call)
        except RayTaskError:
            raise
        except RayError as error:
            self._dismiss(post)
            self._deaths += 1
            haul = Haul(waiting="a runner was lost, with its worker or by itself")
            haul.faults = [Fault(kind="lost", message=str(haul.waiting), traceback=str(error))] * post.leased
            haul.error = hang_of(post.whereabouts, self._policy_seconds)
            if not haul.error and self._deaths >= _MAX_DEATHS_IN_A_ROW * max(1, len(self._posts)):
                self._deaths = 0
                haul.error = FleetError(
                    "runners keep dying; the policy may crash its process", details=str(error)
                )
        with self._changed:
            post.leased, post.version, post.gateway = not haul.waiting, version, haul.gateway or post.gateway
            self._enter(haul)
            self._changed.notify_all()
        if haul.leaving:
            self._dismiss(post)

    def _enter(self, haul: Haul) -> None:
        self._faults += haul.faults
        self._warnings = self._warnings | haul.warnings
        self._error, self._waiting = self._error or haul.error, haul.waiting or ""
        if haul.gateway:
            self.working_since = self.working_since or time.monotonic()
            # After a runner is replaced, those that were not yet delivered come again.
            for number, episode in haul.episodes.items():
                if number > self._arrived.get(haul.gateway, 0):
                    self._arrived[haul.gateway], self._deaths = number, 0
                    self._episodes.append((haul.gateway, number, episode))
                    self._buffered += len(episode)

    def _dismiss(self, post: _Post) -> None:
        self._posts = [other for other in self._posts if other is not post]
        with contextlib.suppress(RayError):
            ray.kill(post.actor)
