"""One driver for 10,000 simulators. It and its calls through Ray are real, and the runners are not."""

import contextlib
import random
import re
import tempfile
import threading
import time
from array import array
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import ray

from benchmarks.figure import Figure
from benchmarks.fleets import launched
from benchmarks.options import OPTIONS
from benchmarks.pairs import in_a_new_process
from gymfleet.episodes.timing import Timing
from gymfleet.leasing.tasks import spaces_by_task
from gymfleet.leasing.workers import Workers
from gymfleet.runs.datasets.file_sink import FileSink
from gymfleet.sampling import pool
from gymfleet.sampling.orders import Order, Report
from gymfleet.sampling.runner_handle import RunnerHandle
from gymfleet.sampling.sinks import Receipt
from gymfleet.wire.messages import Description

_SIMULATORS, _EPISODES_EACH, _STEPS, _SETTLE_SECONDS = 10_000, 6, 200, 25
# An episode lasts from half of this to one and a half times it: 300 steps of 50 ms on average.
_MEAN_SECONDS = 15.0


class _StandIn:
    """What one runner would do. Like a real one, it moves only while it carries out an order."""

    def __init__(self, fleet: "_StandIns") -> None:
        self._fleet, self._queue = fleet, deque[int]()
        self._index: int | None = None
        self._left = self._free_at = 0.0
        self.advance = self

    def remote(self, order: Order, *others: object) -> Any:
        self._queue += order.indices
        started, seconds, ended, recalled = max(time.monotonic(), self._free_at), 0.0, [], []
        if order.recall:
            recalled, self._queue = list(self._queue), deque()
        while order.sink and (self._queue or self._index is not None) and seconds < order.sink.seconds:
            if self._index is None:
                self._index, self._left = self._queue.popleft(), _MEAN_SECONDS * random.uniform(0.5, 1.5)
                self._fleet.starts.append(started + seconds)
            stretch = min(self._left, order.sink.seconds - seconds + 1e-6)
            seconds, self._left = seconds + stretch, self._left - stretch
            if self._left <= 0:
                ended.append(self._index)
                self._index = None
        self._free_at = started + seconds
        self._fleet.stretches.extend((started, self._free_at))
        call = self._fleet.reporter.report.remote(order, seconds, ended, recalled, *others)
        self._fleet.due[call] = self._free_at
        return call


class _StandIns:
    """Each order is a real call to one actor, whose answer is held back until its runner would give it."""

    def __init__(self, description: Description) -> None:
        self.reporter: Any = ray.remote(num_cpus=0)(Reporter).remote(description)
        self.due: dict[Any, float] = {}
        # When each episode began, and when each stretch of work began and ended.
        self.starts, self.stretches = array("d"), array("d")
        self._wait = ray.wait

    def new_runner(self, *_: object) -> Any:
        return RunnerHandle(1, actor=_StandIn(self), location=None)

    def wait(self, calls: list[Any], num_returns: int = 1, timeout: float = 0) -> tuple[list[Any], list[Any]]:
        if calls[0] not in self.due:
            return self._wait(calls, num_returns=num_returns, timeout=timeout)  # type: ignore[no-any-return]
        time.sleep(max(0, min(timeout, min(map(self.due.__getitem__, calls)) - time.monotonic())))
        answered, now = self._wait(calls, num_returns=len(calls), timeout=0)[0], time.monotonic()
        ready = [call for call in answered if self.due[call] <= now]
        for call in ready if not timeout else ():
            del self.due[call]
        return ready, []


class Reporter:
    """It writes no file, and repeats one real episode's entry."""

    def __init__(self, description: Description) -> None:
        self._spaces = spaces_by_task(description)
        self._made: Any = None

    def report(
        self, order: Order, seconds: float, ended: list[int], recalled: list[int], *_: object
    ) -> Report:
        receipts = [self._receipt(order, index) for index in ended]
        return Report(
            receipts, seconds=seconds, timing=Timing(seconds, rows=1), width=1, handed_back=recalled
        )

    def _receipt(self, order: Order, index: int) -> Receipt:
        episode, (observed, actions) = order.numbering.episode(index), self._spaces[None]
        episode.truncated = True
        assert isinstance(order.sink, FileSink)
        if not self._made:
            episode.observations, episode.infos = [observed.low] * (_STEPS + 1), [{}] * (_STEPS + 1)  # type: ignore[attr-defined]
            episode.actions, episode.rewards = [actions.low] * _STEPS, [0.0] * _STEPS  # type: ignore[attr-defined]
            order.sink.take([episode], self._spaces)
            [(self._made, _)], _ = order.sink.finish()
        score = self._made.score._replace(number=index, seed=episode.seed)
        return Receipt(index, _STEPS, self._made._replace(attempt=index, score=score, at=index).to_bytes())


def ten_thousand() -> Iterator[Figure]:
    simulators = OPTIONS.scaled(_SIMULATORS)
    busy, milliseconds, peak = in_a_new_process(_measure, simulators)
    yield Figure(f"A `collect` keeps {simulators:,} stand-ins busy", "", "%", [busy])
    yield Figure("Its driver's CPU for an episode", "", "ms", [milliseconds])
    yield Figure("Its driver's peak memory", "", "MiB", [peak])


@contextlib.contextmanager
def _cpu_clock() -> Iterator[list[tuple[float, float]]]:
    """Yields a list that gets the time and this process's CPU time every second."""
    clock: list[tuple[float, float]] = []
    done = threading.Event()

    def read() -> None:
        while not done.wait(1):
            clock.append((time.monotonic(), time.process_time()))

    (thread := threading.Thread(target=read)).start()
    try:
        yield clock
    finally:
        done.set()
        thread.join()


def _measure(simulators: int) -> tuple[float, float, float]:
    """Measures from when the first episodes have ended, until one for each runner is left to begin."""
    with tempfile.TemporaryDirectory() as output, launched(env={"id": "Pendulum-v1"}) as fleet:
        stand_ins = _StandIns(fleet.description)
        with (
            mock.patch.object(pool.RunnerPool, "_new_runner", stand_ins.new_runner),
            mock.patch.object(pool, "end_actor", id),
            mock.patch.object(ray, "wait", stand_ins.wait),
            mock.patch.object(Workers, "simulators", return_value=simulators),
            _cpu_clock() as clock,
        ):
            episodes = simulators * _EPISODES_EACH
            assert fleet.collect(episodes=episodes, output=output)["episodes"] == episodes
    stretches, starts = np.reshape(stand_ins.stretches, (-1, 2)), np.array(stand_ins.starts)
    window = starts.min() + _SETTLE_SECONDS, np.sort(starts)[-simulators]
    seconds, begun = window[1] - window[0], ((starts > window[0]) & (starts <= window[1])).sum()
    busy = np.diff(stretches.clip(*window)).sum() / seconds / simulators
    [cpu] = np.diff(np.interp(window, *np.array(clock).T))
    return 100 * busy, 1000 * cpu / begun, _peak_mebibytes()


def _peak_mebibytes() -> float:
    # `getrusage` would give the parent's peak if that is higher, as it is after other benchmarks.
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) / 1024
