"""A `collect` of camera frames: how busy its simulators are, and what it costs its driver."""

import contextlib
import math
import multiprocessing
import resource
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import psutil

from benchmarks.figure import Figure
from benchmarks.fleets import launched
from benchmarks.slow_parts import FRAME
from gymfleet.runs.folder import Folder
from gymfleet.spec.output import Format

_SIMULATORS, _EPISODES, _WINDOWS, _SETTLE_SECONDS = 16, 560, 3, 30
_FORMATS: dict[Format, str] = {"minari": "Minari", "lerobot": "LeRobot"}
_ENV = "benchmarks.slow_parts:UnevenCamera"


class _Run(NamedTuple):
    """The first two have a value for each window."""

    busy_percent: list[float]
    seconds_a_gigabyte: list[float]
    whole_seconds_a_gigabyte: float
    peak_mebibytes: float


def frames() -> Iterator[Figure]:
    for kind, name in _FORMATS.items():
        for direct, how in ((True, "workers write"), (False, "the driver copies")):
            run = in_a_new_process(_uneven_episodes, kind, direct)
            yield Figure(f"{name}, {how}: simulators are busy", "", "%", run.busy_percent)
            yield Figure(f"{name}, {how}: the driver's CPU", "", "s/GB", run.seconds_a_gigabyte)
            yield Figure(
                f"{name}, {how}: the same, with start and end", "", "s/GB", [run.whole_seconds_a_gigabyte]
            )
            yield Figure(f"{name}, {how}: the driver's peak memory", "", "MiB", [run.peak_mebibytes])
        rise = in_a_new_process(_long_episode, kind)
        yield Figure(f"{name}, one episode of 5,000 frames: the most that a process grows", "", "MiB", [rise])


def in_a_new_process(measure: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def _through_the_driver() -> contextlib.AbstractContextManager[Any]:
    """As with a ReadWriteOnce claim."""
    return mock.patch.object(Folder, "for_workers", None)


@contextlib.contextmanager
def sampling(take: Callable[[], object], seconds: float) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            take()

    (thread := threading.Thread(target=repeat)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _uneven_episodes(kind: Format, direct: bool) -> _Run:
    """The windows end as the last episode begins."""
    clock: list[tuple[float, float]] = []
    with (
        tempfile.TemporaryDirectory() as log,
        tempfile.TemporaryDirectory() as output,
        launched(env={"factory": _ENV, "kwargs": {"log": log}}, simulatorsPerReplica=_SIMULATORS) as fleet,
        contextlib.nullcontext() if direct else _through_the_driver(),
    ):
        began, cpu = time.monotonic(), time.process_time()
        with sampling(lambda: clock.append((time.monotonic(), time.process_time())), 1):
            total = fleet.collect(
                episodes=_EPISODES if direct else _EPISODES // 2, output=output, format=kind
            )["steps"]
        cpu = time.process_time() - cpu
        logs = [np.loadtxt(path, ndmin=2) for path in Path(log).iterdir() if path.stat().st_size]
    logs = [own for steps in logs if len(own := steps[steps[:, 0] > began])]
    starts, ends, numbers = np.concatenate(logs).T
    edges = np.linspace(
        max(own[0, 0] for own in logs) + _SETTLE_SECONDS, starts[numbers == 1].max(), _WINDOWS + 1
    )
    busy = np.histogram(starts, edges, weights=ends - starts)[0] / np.diff(edges) / _SIMULATORS
    gigabytes = math.prod(FRAME) / 1e9
    spent = np.diff(np.interp(edges, *np.array(clock).T)) / (np.histogram(starts, edges)[0] * gigabytes)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return _Run((100 * busy).tolist(), spent.tolist(), cpu / (total * gigabytes), peak)


def _long_episode(kind: Format) -> float:
    """From each process's size at the episode's tenth step. Its file goes through the driver."""
    first, peak = dict[int, int](), dict[int, int]()
    with (
        tempfile.TemporaryDirectory() as log,
        tempfile.TemporaryDirectory() as output,
        launched(env={"factory": _ENV, "kwargs": {"log": log, "seconds": 0.002, "steps": 5000}}) as fleet,
        _through_the_driver(),
    ):

        def logged() -> int:
            return sum(path.stat().st_size for path in Path(log).iterdir())

        def look() -> None:
            for process in (
                (psutil.Process(), *psutil.Process().children(recursive=True))
                if logged() > before + 400
                else ()
            ):
                with contextlib.suppress(psutil.NoSuchProcess):
                    size = process.memory_info().rss
                    peak[process.pid] = max(size, peak.get(process.pid, first.setdefault(process.pid, size)))

        before = logged()
        with sampling(look, 0.05):
            fleet.collect(episodes=1, output=output, format=kind)
    return max(peak[pid] - first[pid] for pid in peak) / 2**20
