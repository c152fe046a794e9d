"""Ray allows a process one connection. Its fleets share that, and it is renewed when its head is lost.

Each new connection has a new generation. Actors and objects of an earlier one are gone.
"""

import contextlib
import functools
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import Any, ParamSpec, TypeVar

import grpc
import ray
from ray._private import auto_init_hook
from ray.core.generated import ray_client_pb2

from gymfleet.errors import FleetError, JobGone, RayUnreachable
from gymfleet.process.waiting import Wait

log = logging.getLogger("gymfleet")
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
# The `cluster` of fleets on this machine.
LAUNCHED = "launched"
Opener = Callable[[], AbstractContextManager[Any]]
_SILENT_SECONDS, _PING_SECONDS, _PAUSE_SECONDS = 20, 5, 1


class ClientWatch:
    """Pings a `ray://` head, and makes Ray's calls raise once it is lost. Ray's client may take ten minutes.

    Create it right after `ray.init`.
    """

    def __init__(self) -> None:
        self._client: Any = ray.util.client.ray.get_context().client_worker
        self._gave_up = False
        self._stopping = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    @property
    def is_lost(self) -> bool:
        """Whether the head is lost. The user's own `ray.shutdown()` is no loss."""
        return self._gave_up or self._client.data_client._last_exception is not None

    def turns_out_lost(self) -> bool:
        """Whether a lost head explains a failed call. Waits until the head answers or is given up."""
        while not (self.is_lost or self._client.closed or self._answers()):
            time.sleep(_PAUSE_SECONDS / 4)
        return self.is_lost

    def stop(self) -> None:
        self._stopping.set()

    def _watch(self) -> None:
        heard = time.monotonic()
        while not self._stopping.wait(_PAUSE_SECONDS) and not self._client.closed:
            if self._answers():
                heard = time.monotonic()
            elif self.is_lost or time.monotonic() - heard > _SILENT_SECONDS:
                self._gave_up = self._client._in_shutdown = True
                if channel := self._client.channel:
                    channel.close()
                return

    def _answers(self) -> bool:
        ping = ray_client_pb2.ClusterInfoRequest(type=ray_client_pb2.ClusterInfoType.PING)
        try:
            server = self._client.server
            return bool(
                server and server.ClusterInfo(ping, timeout=_PING_SECONDS, metadata=self._client.metadata)
            )
        except (grpc.RpcError, ValueError):  # the second is for a channel that is being replaced
            return False


class Connection:
    """This process's connection to the Ray cluster `cluster`. `opener` connects, and yields `details`."""

    def __init__(self, cluster: str, opener: Opener) -> None:
        self.cluster = cluster
        # For each open fleet, how it would connect and how long it would wait.
        self.fleets: list[tuple[Opener, float | None]] = []
        self.watch: ClientWatch | None = None
        self._session = ExitStack()
        self._open(opener)

    @property
    def is_lost(self) -> bool:
        return bool(self.watch and self.watch.is_lost and not was_forked_after_connecting())

    def renew(self) -> None:
        log.warning("gymfleet: the Ray head at %s is lost; waiting for the next one", self.cluster)
        self.close()
        openers = [opener for opener, _ in self.fleets]
        timeouts = [timeout for _, timeout in self.fleets]
        wait = Wait(max(timeouts, key=lambda seconds: math.inf if seconds is None else seconds), logged=True)
        while True:
            try:
                self._open(openers[0])
                return
            except FleetError as error:
                cause = f"the Ray head at {self.cluster} has gone: {error.message}"
                if isinstance(error, JobGone):
                    del openers[0]
            if not openers:
                raise RayUnreachable(cause)
            wait.check(lambda: cause)  # noqa: B023
            time.sleep(1)

    def close(self) -> None:
        self._session.close()

    def _open(self, opener: Opener) -> None:
        global _generation, _connected_in
        _connected_in = os.getpid()
        self.details = self._session.enter_context(opener())
        _generation += 1
        # A process that is a Ray node itself is ended by Ray when its head goes, so it needs no watch.
        if ray.util.client.ray.is_connected():
            self.watch = ClientWatch()
            self._session.callback(self.watch.stop)


lock = threading.RLock()
_current: Connection | None = None
_generation = 0
_may_start_ray = True
# The id of the process that last connected.
_connected_in: int | None = None


def current() -> Connection | None:
    """The connection that open fleets have made, if there is one."""
    return _current


def was_forked_after_connecting() -> bool:
    """Whether this process is a fork of one that had connected. Ray hangs here, even after a close."""
    return _connected_in not in (None, os.getpid())


@contextlib.contextmanager
def holding(cluster: str, opener: Opener, timeout: float | None) -> Iterator[Connection]:
    """Connects, unless another fleet has. The caller has checked that it is the same cluster."""
    global _current, _may_start_ray
    with lock:
        if not _current:
            _current = Connection(cluster, opener)
            # Otherwise a call to Ray between two heads would start a cluster here.
            _may_start_ray = auto_init_hook.enable_auto_connect
            auto_init_hook.enable_auto_connect = False
        connection = _current
        connection.fleets.append((opener, timeout))
    try:
        yield connection
    finally:
        with lock:
            connection.fleets.remove((opener, timeout))
            if not connection.fleets:
                _current = None
                auto_init_hook.enable_auto_connect = _may_start_ray
                connection.close()


def await_head() -> int:
    """Connects to the next head if this one is lost. Returns the generation."""
    if _current and _current.is_lost:
        with lock:
            if _current and _current.is_lost:
                _current.renew()
    return _generation


def generation() -> int:
    """The present connection's generation. Unlike `await_head` this never waits, so the head may be lost."""
    return _generation


def is_current(earlier: int) -> bool:
    """Whether what was made in that generation still exists. Never waits."""
    return earlier == _generation and not (_current and _current.is_lost)


@contextlib.contextmanager
def unless_lost(earlier: int) -> Iterator[None]:
    """Drops an error that comes from losing that generation's head. Ray's client raises many kinds."""
    try:
        yield
    except FleetError:
        raise
    except Exception:
        watch = _current and _current.watch
        if is_current(earlier) and not (watch and watch.turns_out_lost()):
            raise


def repeated_if_lost(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorates a function so that it starts over with the next head if this one is lost."""

    @functools.wraps(function)
    def repeating(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        while True:
            with unless_lost(await_head()):
                return function(*args, **kwargs)

    return repeating


def is_connected() -> bool:
    """Whether this process uses Ray. That includes the time between a lost head and the next."""
    return bool(_current and _current.is_lost) or ray.is_initialized()


def was_shut_down() -> bool:
    """Whether the user's `ray.shutdown()` has ended a connection that this process's fleets hold."""
    return _current is not None and not was_forked_after_connecting() and not is_connected()
