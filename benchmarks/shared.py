"""One slow model for many simulators: shared, or with a copy for each."""

import contextlib
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import gymfleet
from benchmarks.figure import RATE, Figure
from benchmarks.fleets import launched
from benchmarks.options import OPTIONS
from benchmarks.pairs import Measure, interleaved

_SIMULATORS, _SETTLE_SECONDS, _SECONDS = 16, 2, 4
_MODEL = "benchmarks.slow_parts:load_model"


def shared() -> Iterator[Figure]:
    with (
        launched(
            env={"factory": "benchmarks.slow_parts:SlowArm"}, simulatorsPerReplica=2 * _SIMULATORS
        ) as fleet,
        _with_model(fleet, shared=True) as one_copy,
        _with_model(fleet, shared=False) as each,
    ):
        ours, theirs = interleaved(one_copy, each)
    yield Figure(f"A shared model, {_SIMULATORS} simulators", "A copy for each", RATE, ours, theirs)


@contextlib.contextmanager
def _with_model(fleet: gymfleet.Fleet, shared: bool) -> Iterator[Measure]:
    with (
        tempfile.TemporaryDirectory() as folder,
        fleet.sampler(_MODEL, policy_kwargs={"folder": folder}, shared=shared, envs=_SIMULATORS) as sampler,
    ):
        if shared:
            deliveries: Iterator[object] = sampler.episodes(10**6)
            for _ in range(2 * _SIMULATORS):
                next(deliveries)
        else:  # a whole episode would take over a minute
            deliveries = fragments = sampler.fragments(1)
            _await_all(_SIMULATORS, fragments)
        yield lambda: _rate(folder, deliveries)
        assert len(Path(folder, "copies").read_text().split()) == (1 if shared else _SIMULATORS)


def _await_all(simulators: int, fragments: Iterator[gymfleet.Fragment]) -> None:
    """Waits until as many episodes are under way as there are simulators."""
    running: set[int] = set()
    while len(running) < simulators:
        fragment = next(fragments)
        (running.discard if fragment.terminated or fragment.truncated else running.add)(fragment.index)


def _rate(folder: str, deliveries: Iterator[object]) -> float:
    """Counts the rows in the model's own log, from when the other side has finished its orders."""
    start = time.monotonic() + _SETTLE_SECONDS
    while time.monotonic() < start + _SECONDS * OPTIONS.scale:
        next(deliveries)
    calls = np.loadtxt(Path(folder, "calls"))
    began, rows = calls[calls[:, 0] > start].T
    return float(rows[:-1].sum() / (began[-1] - began[0]))
