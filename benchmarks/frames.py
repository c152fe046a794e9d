"""A `collect` of camera frames: how busy its simulators are while their episodes are written."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.figure import Figure
from benchmarks.fleets import launched
from benchmarks.options import OPTIONS
from gymfleet.spec.output import Format

_SIMULATORS, _EPISODES, _WINDOWS, _SETTLE_SECONDS = 16, 128, 3, 10
_FORMATS: dict[Format, str] = {"minari": "Minari", "lerobot": "LeRobot"}
_ENV = "benchmarks.slow_parts:UnevenCamera"


def frames() -> Iterator[Figure]:
    for kind, name in _FORMATS.items():
        yield Figure(f"Simulators are busy in a `collect` of frames, {name}", "", "%", _busy_percent(kind))


def _busy_percent(kind: Format) -> list[float]:
    """Returns the share of time inside `step` for each window. The last ends as the last episode begins."""
    with (
        tempfile.TemporaryDirectory() as log,
        tempfile.TemporaryDirectory() as output,
        launched(env={"factory": _ENV, "kwargs": {"log": log}}, simulatorsPerReplica=_SIMULATORS) as fleet,
    ):
        began = time.monotonic()
        fleet.collect(episodes=OPTIONS.scaled(_EPISODES), output=output, format=kind)
        logs = [np.loadtxt(path, ndmin=2) for path in Path(log).iterdir() if path.stat().st_size]
    logs = [own for steps in logs if len(own := steps[steps[:, 0] > began])]
    starts, ends, numbers = np.concatenate(logs).T
    settled = max(own[0, 0] for own in logs) + _SETTLE_SECONDS * OPTIONS.scale
    edges = np.linspace(settled, starts[numbers == 1].max(), _WINDOWS + 1)
    busy = np.histogram(starts, edges, weights=ends - starts)[0] / np.diff(edges) / _SIMULATORS
    return [100 * float(share) for share in busy]
