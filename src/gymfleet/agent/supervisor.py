"""Keeps one simulator alive, and lends it out."""

import contextlib
import logging
import select
import socket
import threading
import time
from collections.abc import Mapping
from dataclasses import replace

from gymfleet.agent.backoff import Backoff
from gymfleet.host.processes import Child, python_module
from gymfleet.wire.channel import Channel
from gymfleet.wire.messages import Attach, Built, Failure, Message, Recipe, Released
from gymfleet.wire.values import WireError

log = logging.getLogger(__name__)
_CLOSE_SECONDS = 2


class _Ended(Exception):
    def __init__(self, failure: Failure | None) -> None:
        self.failure = failure


class Supervisor:
    """`changed` guards its state, and is shared by a pod's supervisors so that one can wait for any."""

    def __init__(
        self,
        name: str,
        recipe: Recipe,
        env: Mapping[str, str],
        start_timeout: float,
        changed: threading.Condition,
    ) -> None:
        self._name, self._recipe, self._env = name, recipe, env
        self._start_timeout = start_timeout
        self._changed = changed
        self._control: Channel | None = None
        self._holder: Channel | None = None
        self.built: Built | None = None
        # Why the latest attempt to start failed, until one succeeds.
        self.start_failure: Failure | None = None

    @property
    def working(self) -> bool:
        return self._control is not None

    @property
    def idle(self) -> bool:
        return self.working and self._holder is None

    def lend(self, holder: Channel) -> None:
        """Joins the holder to the simulator by a socket of their own. Call it with `changed` held."""
        assert self._control
        self._holder = holder
        near, far = socket.socketpair()
        with near, far:
            for channel, end in ((self._control, far), (holder, near)):
                # If either side has died, the other finds its end closed.
                with contextlib.suppress(OSError):
                    channel.send(Attach())
                    channel.send_socket(end)

    def run(self, stopping: threading.Event) -> None:
        backoff = Backoff()
        while not stopping.is_set():
            self._run_process(stopping)
            if self.start_failure:
                stopping.wait(backoff.next_pause())
            else:
                backoff.reset()

    def _run_process(self, stopping: threading.Event) -> None:
        near, far = socket.socketpair()
        with far:
            command = python_module("gymfleet.simulator", str(far.fileno()))
            child = Child(self._name, command, env=self._env, pass_fds=[far.fileno()])
        with Channel(near) as control:
            try:
                self._serve(child, control, stopping)
            except _Ended as ended:
                failure = ended.failure
            with self._changed:
                started, self._control = self.working, None
        if stopping.is_set():
            child.stop(_CLOSE_SECONDS)
            self._end_lease(None)
            return
        child.wait(_CLOSE_SECONDS)  # it is on its way out, closing its envs
        child.stop()
        failure = failure or Failure(f"the simulator {child.ending}")
        if not failure.field and not failure.details:
            failure = replace(failure, details=child.tail)
        log.error(
            "%s: %s", self._name, "\n".join(filter(None, (failure.field, failure.message, failure.details)))
        )
        self.start_failure = None if started else failure
        self._end_lease(failure)

    def _serve(self, child: Child, control: Channel, stopping: threading.Event) -> None:
        with contextlib.suppress(ConnectionError):
            control.send(self._recipe)
        built = self._next_message(child, control, stopping, time.monotonic() + self._start_timeout)
        assert isinstance(built, Built)
        log.info("%s is ready, as process %d", self._name, child.process.pid)
        with self._changed:
            self.built, self.start_failure, self._control = built, None, control
            self._changed.notify_all()
        while isinstance(self._next_message(child, control, stopping), Released):
            self._end_lease(None)
        raise _Ended(Failure("the simulator sent a message out of turn"))

    def _next_message(
        self, child: Child, control: Channel, stopping: threading.Event, deadline: float = float("inf")
    ) -> Message:
        # The process is watched as well as its socket, which a child of its own may be keeping open.
        poller = select.poll()
        poller.register(control.socket, select.POLLIN)
        while not poller.poll(200):
            if stopping.is_set() or not child.running:
                raise _Ended(None)
            if time.monotonic() > deadline:
                message = (
                    f"the env was not built, reset and stepped within {self._start_timeout:g} s; "
                    "if it is only slow, raise health.startTimeoutSeconds"
                )
                raise _Ended(Failure(message))
        try:
            received = control.receive()
        except (ConnectionError, WireError):
            raise _Ended(None) from None
        if isinstance(received, Failure):
            raise _Ended(received)
        return received

    def _end_lease(self, failure: Failure | None) -> None:
        with self._changed:
            holder, self._holder = self._holder, None
            self._changed.notify_all()
        if holder:
            with holder, contextlib.suppress(OSError):
                if failure:
                    holder.send(failure)
