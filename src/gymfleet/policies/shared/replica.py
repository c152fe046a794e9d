"""The Ray actor that holds one copy of a shared policy.

The policy loads and runs on the main thread, as signal handlers and some GUI and GPU libraries demand. Ray
needs that thread to begin any call, so the policy's work comes in short calls too.
"""

import contextlib
import gc
import os
import signal
import threading
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ray

from gymfleet.episodes.batches import SpaceMismatch
from gymfleet.episodes.recording import PickledState, Recording
from gymfleet.errors import EnvError, FleetError, PolicyError
from gymfleet.leasing.holder import PortAccess
from gymfleet.leasing.lease import worker_is_draining
from gymfleet.leasing.tasks import spaces_by_task
from gymfleet.policies.deadline import TimedLoader, location
from gymfleet.policies.input_watch import InputWatch, WatchedPaths
from gymfleet.policies.interface import LoadedPolicy, require_no_reset
from gymfleet.policies.shared.batching import Batching
from gymfleet.policies.shared.messages import Reply, Request
from gymfleet.policies.shared.port import ConnectedRunner, ReplicaPort
from gymfleet.wire.messages import Description
from gymfleet.worker.file_digests import Inputs

# The longest that a call of `work` begins new batches, and that it waits for one.
_SLICE_SECONDS, _IDLE_SECONDS = 0.1, 0.03
Batch = list[tuple[ConnectedRunner, list[Recording]]]


@dataclass(frozen=True)
class ReplicaSettings:
    """What is the same for all of a sampler's replicas."""

    description: Description
    max_batch: int
    client_paths: list[str]
    watched: WatchedPaths | None
    has_own_pod: bool = False


@dataclass(frozen=True)
class ReplicaState:
    """A replica's answer to `tend`."""

    access: PortAccess
    # Also those that failed to load. Whoever asks one of them gets its error.
    versions: set[int]
    calls: int
    leaving: bool
    inputs: Inputs | None


class Replica:
    """The actor that holds one copy of a shared policy, in the versions that its player names."""

    def __init__(self, settings: ReplicaSettings) -> None:
        self._description = settings.description
        self._loader = TimedLoader(settings.client_paths)
        self._watch = settings.watched and InputWatch(settings.watched, settings.has_own_pod)
        self._inputs: Inputs | None = None
        self._changed = threading.Condition()
        self._batching = Batching(settings.max_batch)
        self._wanted: dict[int, Any] = {}
        self._loaded: dict[int, LoadedPolicy | PolicyError] = {}
        self._calls = 0
        self._port = ReplicaPort(ray.util.get_node_ip_address(), self._add_request, self._remove_runner)
        self._itself = ray.get_runtime_context().current_actor
        # Whether a call of `work` is queued or running.
        self._is_working = False
        # Ray's handler would raise SystemExit inside the policy, which runners would take for its error.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        threading.Thread(target=self._listen, daemon=True).start()

    def location(self) -> tuple[str, int]:
        return location()

    def tend(self, policies: dict[int, Any]) -> ReplicaState:
        """`policies` has Ray's reference to each version. They load after this call, and delay the next."""
        with self._changed:
            self._wanted = policies
            self._queue_work()
        versions = self._loaded.keys() & policies.keys()
        return ReplicaState(self._port.access, versions, self._calls, worker_is_draining(), self._inputs)

    def work(self) -> None:
        """Loads and answers for a moment. The replica calls this on itself, and `tend` gets in between."""
        with _exit_on_error():
            if self._is_outdated():
                self._load()
            else:
                until = time.monotonic() + _SLICE_SECONDS
                while time.monotonic() < until and (batch := self._next_batch()):
                    self._answer(batch)
            with self._changed:
                self._is_working = False
                self._queue_work()

    def _queue_work(self) -> None:
        if not self._is_working and (self._batching.has_rows or self._is_outdated()):
            self._is_working = True
            self._itself.work.remote()

    def _add_request(self, runner: ConnectedRunner, request: Request) -> None:
        with self._changed:
            self._batching.add(runner, request.version, request.rows, time.monotonic())
            self._changed.notify_all()
            self._queue_work()

    def _remove_runner(self, runner: ConnectedRunner) -> None:
        with self._changed:
            self._batching.remove(runner)

    def _listen(self) -> None:
        with _exit_on_error():
            self._port.run()

    def _next_batch(self) -> Any:
        """None if no runner asks for a while."""
        with self._changed:
            self._changed.wait_for(lambda: self._batching.has_rows, _IDLE_SECONDS)
            started = time.monotonic()
            while self._batching.has_rows:
                now = time.monotonic()
                if not (pause := self._batching.pause(now, now - started)):
                    return self._batching.take()
                self._changed.wait(pause)
        return None

    def _is_outdated(self) -> bool:
        return self._wanted.keys() != self._loaded.keys()

    def _load(self) -> None:
        wanted = self._wanted
        self._loaded = {version: it for version, it in self._loaded.items() if version in wanted}
        for version in sorted(wanted.keys() - self._loaded.keys()):
            if self._calls:
                gc.collect()  # a model that was dropped may still hold the GPU's memory
            policy: LoadedPolicy | PolicyError
            try:
                spaces = spaces_by_task(self._description)
                policy = self._loader.load(ray.get(wanted[version]), spaces, self._description)
                require_no_reset(bool(policy.copies))
            except PolicyError as error:
                policy = error
            self._look()
            self._loaded = self._loaded | {version: policy}  # a new dict, since the port's thread reads it

    def _answer(self, batch: Batch) -> None:
        started, count = time.monotonic(), sum(len(rows) for _, rows in batch)
        policy = self._loaded.get(batch[0][0].version)
        error = policy if isinstance(policy, PolicyError) else _call(policy, batch) if policy else None
        self._calls += 1
        now, answered = time.monotonic(), []
        with self._changed:
            if policy and not error:
                self._batching.note_call(count, now - started)
            for runner, rows in batch:
                reply = runner.reply
                reply.warnings = dict(policy.warnings) if isinstance(policy, LoadedPolicy) else {}
                reply.planned += (row.planned for row in rows)
                reply.has_drawn += (row.has_drawn for row in rows)
                reply.seconds, reply.calls = reply.seconds + now - started, reply.calls + len(rows) / count
                if error or not policy:
                    runner.reply = Reply(error=error)
                    self._batching.remove(runner)
                if not runner.rows and not runner.writer.is_closing():
                    self._batching.note_answer(runner, now)
                    answered.append(runner)
        self._port.send_replies(answered)
        if self._calls & (self._calls - 1) == 0:  # ever more rarely
            self._look()

    def _look(self) -> None:
        if self._watch:
            self._inputs = self._watch.look() or self._inputs


def _call(policy: LoadedPolicy, batch: Batch) -> FleetError | None:
    rows = [row for _, part in batch for row in part]
    for row in rows:
        if isinstance(row.state, PickledState):
            row.state, row.rng = row.state.load()
    try:
        policy.choose(rows)
        for row in (row for runner, part in batch if not runner.plain_states for row in part):
            _pickle_state(row)
    except PolicyError as error:
        hint = "; lower shared.maxBatch, or give it more" * ("memory" in error.message.lower())
        return PolicyError(error.message + hint, error.field, error.details)
    except SpaceMismatch as error:
        return EnvError(str(error))
    return None


def _pickle_state(row: Recording) -> None:
    state = row.planned[0][2]
    if state is not None or row.has_used_rng:
        try:
            packed = PickledState(ray.cloudpickle.dumps((state, row.rng)))
        except Exception as error:
            raise PolicyError(
                f"a shared policy's state must be something that can be pickled: {error}"
            ) from None
        row.planned = [(action, extras, packed) for action, extras, _ in row.planned]


@contextlib.contextmanager
def _exit_on_error() -> Iterator[None]:
    """A replica that no longer listens or answers must not look alive."""
    try:
        yield
    except BaseException:
        traceback.print_exc()
        os._exit(1)
