"""The seconds that each command and call takes on CartPole, with few episodes and with many."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import minari

from benchmarks.figure import Figure
from benchmarks.fleets import evaluated_steps, launched, manifest
from benchmarks.options import OPTIONS
from benchmarks.pairs import timed
from benchmarks.work import CARTPOLE
from gymfleet import Fleet

_FEW, _MANY = 10, 5000


def features() -> Iterator[Figure]:
    sizes = _FEW, OPTIONS.scaled(_MANY)
    few, many = (_from_commands(episodes) for episodes in sizes)
    with launched(**CARTPOLE.spec()) as fleet:
        _from_python(fleet, _FEW)
        few, many = few | _from_python(fleet, sizes[0]), many | _from_python(fleet, sizes[1])
    for name in few:
        yield Figure(f"{name}, {sizes[1]:,} episodes", str(_FEW), "s", [many[name]], [few[name]])


def _from_commands(episodes: int) -> dict[str, float]:
    spec = CARTPOLE.spec(rendering={"width": 128, "height": 128})
    policies = [{"name": "random", "policy": "random"}]
    with (
        manifest(**spec, collect={"episodes": episodes}) as collect,
        manifest(**spec, evaluate={"episodes": episodes, "policies": policies}) as evaluate,
    ):
        dataset, scores = collect.parent / "dataset", evaluate.parent / "scores"
        return {
            "`gymfleet run`, a dataset": _command("run", collect, "--output", dataset),
            "`gymfleet run`, an evaluation": _command("run", evaluate, "--output", scores),
            "`gymfleet compare`": _command("compare", dataset, scores),
            "`gymfleet film`": _command("film", dataset, "7"),
            "Reading every episode with Minari": timed(lambda: list(minari.MinariDataset(dataset / "data"))),
        }


def _from_python(fleet: Fleet, episodes: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        return {
            "`fleet.collect`": timed(lambda: fleet.collect(episodes=episodes, output=folder)),
            "`fleet.evaluate`": timed(lambda: evaluated_steps(fleet, {"random": "random"}, episodes)),
        }


def _command(*words: str | Path) -> float:
    return timed(
        lambda: subprocess.run(
            [Path(sys.executable).with_name("gymfleet"), *words], check=True, stdout=subprocess.DEVNULL
        )
    )
