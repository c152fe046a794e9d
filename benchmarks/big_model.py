"""One slow model for many simulators: shared, served, and what sharing saves in memory."""

import contextlib
import functools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

import gymfleet
from benchmarks.figure import Figure
from benchmarks.fleets import launched
from benchmarks.options import OPTIONS
from benchmarks.pairs import interleaved
from gymfleet.raycompat.node import is_listening

_SETTLE_SECONDS, _SECONDS, _PORT, _RATE = 2, 5, 8765, "steps/s"
_MODEL = "benchmarks.slow_parts:load_model"
_PEER = [sys.executable, "-m", "benchmarks.vla_eval_peer"]
_EXAMPLE = Path(__file__).parents[1] / "examples/shared-policy.yaml"


class _Window(NamedTuple):
    """As the model itself has counted."""

    rows_per_second: float
    busy_percent: float


def shared() -> Iterator[Figure]:
    for cameras in (0, 2):
        with _fleet(32, cameras) as fleet:
            with (
                _with_model(fleet, 16, shared=True) as one_copy,
                _with_model(fleet, 16, shared=False) as each,
            ):
                ours, theirs = interleaved(one_copy, each)
            with _with_model(fleet, 32, shared=True) as measure:
                busy = [measure().busy_percent for _ in range(OPTIONS.pairs)]
        work = f"Shared, 16 simulators{_with(cameras)}"
        yield Figure(work, "A copy for each", _RATE, _rates(ours), _rates(theirs))
        yield Figure(f"The model is busy, 32 simulators{_with(cameras)}", "", "%", busy)
    with _fleet(32, 2) as fleet:
        yield Figure(
            f"The model is busy, 32 simulators{_with(2)}, in an evaluation",
            "",
            "%",
            _busy_while_evaluating(fleet, 32),
        )


def served() -> Iterator[Figure]:
    server = {"protocol": "vla-eval", "url": f"ws://127.0.0.1:{_PORT}"}
    with tempfile.TemporaryDirectory() as folder, _running([*_PEER, "serve", str(_PORT), folder]):
        while not is_listening(f"127.0.0.1:{_PORT}"):
            time.sleep(0.1)
        for cameras, formats in ((0, ["png"]), (2, ["png", "raw"])):
            with _fleet(16, cameras) as fleet, fleet.sampler(server=server) as sampler:
                ours, *theirs = interleaved(
                    _warmed_up(sampler, 16, folder),
                    *(functools.partial(_with_their_runner, folder, cameras, it) for it in formats),
                )
            for name, side in zip(formats, theirs, strict=True):
                against = "vla-eval's runner" + f", frames as {name}" * bool(cameras)
                yield Figure(
                    f"Served, 16 simulators{_with(cameras)}", against, _RATE, _rates(ours), _rates(side)
                )


def memory() -> Iterator[Figure]:
    """The proportional set size of all the fleet's processes."""

    def measure(fleet: gymfleet.Fleet, shared: bool) -> float:
        arguments = {"actions": int(fleet.action_space.n)}
        with fleet.sampler("cnn_policy:load", policy_kwargs=arguments, shared=shared, chunk=4) as sampler:
            fragments = sampler.fragments(4)
            _await_all(fleet.description.simulators_per_replica, fragments)
            return sum(p.memory_full_info().pss for p in psutil.Process().children(recursive=True)) / 2**20

    with gymfleet.launch(_EXAMPLE) as fleet:
        ours, theirs = interleaved(*(functools.partial(measure, fleet, it) for it in (True, False)))
    yield Figure("Memory of the fleet, shared", "A copy for each", "MiB", ours, theirs)


def _rates(windows: list[_Window]) -> list[float]:
    return [window.rows_per_second for window in windows]


def _with(cameras: int) -> str:
    return f", {cameras} cameras" if cameras else ""


def _fleet(simulators: int, cameras: int) -> contextlib.AbstractContextManager[gymfleet.Fleet]:
    env = {"factory": "benchmarks.slow_parts:SlowArm", "kwargs": {"cameras": cameras}}
    return launched(env=env, simulatorsPerReplica=simulators)


@contextlib.contextmanager
def _with_model(fleet: gymfleet.Fleet, simulators: int, shared: bool) -> Iterator[Callable[[], _Window]]:
    with (
        tempfile.TemporaryDirectory() as folder,
        fleet.sampler(_MODEL, policy_kwargs={"folder": folder}, shared=shared, envs=simulators) as sampler,
    ):
        if shared:
            yield _warmed_up(sampler, simulators, folder)
        else:  # its episodes would take over a minute
            _await_all(simulators, fragments := sampler.fragments(1))
            yield lambda: _measured(folder, lambda: next(fragments))
        assert len(Path(folder, "copies").read_text().split()) == (1 if shared else simulators)


def _busy_while_evaluating(fleet: gymfleet.Fleet, simulators: int) -> list[float]:
    """An evaluation keeps no frames. The windows end before its last episodes begin."""
    with tempfile.TemporaryDirectory() as folder:
        policy = {"policy": _MODEL, "policy_kwargs": {"folder": folder}, "shared": True}
        fleet.evaluate({"model": policy}, episodes=8 * simulators)
        end = time.monotonic() - 3 * _SECONDS
        starts = (end - _SECONDS * (number + 1) for number in range(OPTIONS.pairs))
        return [_window(folder, start).busy_percent for start in starts]


def _warmed_up(sampler: gymfleet.Sampler, simulators: int, folder: str) -> Callable[[], _Window]:
    """The first episodes are slower, while their processes get their memory from the system."""
    episodes = sampler.episodes(10**6)
    for _ in range(3 * simulators):
        next(episodes)
    return lambda: _measured(folder, lambda: next(episodes))


def _await_all(simulators: int, fragments: Iterator[gymfleet.Fragment]) -> None:
    """Until as many episodes are under way as there are simulators."""
    running: set[int] = set()
    while len(running) < simulators:
        fragment = next(fragments)
        (running.discard if fragment.terminated or fragment.truncated else running.add)(fragment.index)


def _with_their_runner(folder: str, cameras: int, image_format: str) -> _Window:
    with contextlib.ExitStack() as stack:
        command = [*_PEER, "run", str(_PORT), str(cameras), image_format]
        for shard in [stack.enter_context(_running(command)) for _ in range(16)]:
            assert shard.stdout
            shard.stdout.readline()
        return _measured(folder, lambda: time.sleep(0.1))


def _measured(folder: str, work: Callable[[], object]) -> _Window:
    """It begins once the other side's runners have finished their orders."""
    start = time.monotonic() + _SETTLE_SECONDS
    while time.monotonic() < start + _SECONDS:
        work()
    return _window(folder, start)


def _window(folder: str, start: float) -> _Window:
    calls = np.loadtxt(Path(folder, "calls"))
    calls = calls[(calls[:, 0] > start) & (calls[:, 0] < start + _SECONDS)]
    seconds = calls[-1, 0] - calls[0, 0]
    began, ended, rows = calls[:-1].T
    return _Window(float(rows.sum() / seconds), float(100 * (ended - began).sum() / seconds))


@contextlib.contextmanager
def _running(command: list[str]) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()
