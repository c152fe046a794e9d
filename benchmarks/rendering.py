"""Frames a second with `quality: fast`, and without."""

import contextlib
from collections.abc import Iterator
from typing import Any

from benchmarks.figure import Figure
from benchmarks.fleets import manifest
from benchmarks.pairs import Measure, interleaved, rate_of
from benchmarks.work import PANDA
from gymfleet.cli.diagnose.simulator import start_simulator
from gymfleet.spec.load import load
from gymfleet.wire.lease_messages import Render, Reset

_SECONDS = 1.5
_CHEETAH = {"type": "mujoco", "id": "HalfCheetah-v5"}


def rendering() -> Iterator[Figure]:
    for name, env, mode in (("MuJoCo", _CHEETAH, "egl"), ("pybullet", PANDA.env, "none")):
        with _frames(env, mode, "fast") as fast, _frames(env, mode, "default") as default:
            ours, theirs = interleaved(fast, default)
        yield Figure(f"`quality: fast`, {name} in mode `{mode}`", "`default`", "frames/s", ours, theirs)


@contextlib.contextmanager
def _frames(env: dict[str, Any], mode: str, quality: str) -> Iterator[Measure]:
    settings = {"mode": mode, "quality": quality, "observe": "pixels", "width": 84, "height": 84}
    with manifest(env=env, rendering=settings) as path, start_simulator(load(path).job) as bench:
        bench.simulator.run(Reset([0], [0]))

        def draw(frames: int) -> int:
            for _ in range(frames):
                [[frame]] = bench.simulator.run(Render([0]))
                assert frame is not None
            return frames

        yield rate_of(draw, _SECONDS)
