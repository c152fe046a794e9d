"""`python -m benchmarks [NAME ...]` prints a Markdown table, and keeps every measurement under runs/."""

import argparse
import dataclasses
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

from benchmarks.figure import HEADING, Figure
from benchmarks.pairs import say

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "runs/benchmarks"
# By name, the module that has a function of that name.
_LOCAL = {
    "sampler": "throughput",
    "vector_env": "throughput",
    "rendering": "rendering",
    "collect": "throughput",
    "frames": "frames",
    "ten_thousand": "stand_in_runners",
    "recovery": "recovery",
    "growth": "growth",
    "head": "head_memory",
    "shared": "big_model",
    "served": "big_model",
    "memory": "big_model",
    "evaluate": "evaluation",
    "many_episodes": "evaluation",
}
_IN_CLUSTER = {name: f"cluster.{name}" for name in ("startup", "crowd", "delay", "soak")}
_MODULES = _LOCAL | _IN_CLUSTER


def stored(name: str) -> list[Figure]:
    return [Figure(**fields) for fields in json.loads((RESULTS / f"{name}.json").read_text())]


def _run(name: str) -> None:
    figures = []
    for figure in getattr(importlib.import_module(f"benchmarks.{_MODULES[name]}"), name)():
        say(figure.row())
        figures.append(dataclasses.asdict(figure))
    (RESULTS / f"{name}.json").write_text(json.dumps(figures, indent=1))


def _run_here(names: list[str]) -> None:
    from tests.local.network import Network

    network = Network()
    for name in names:
        _run(name)
    network.leave()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(_MODULES)}; by default all")
    parser.add_argument("--in-cluster", action="store_true", help="in a shell of the test cluster")
    arguments = parser.parse_args()
    chosen = arguments.names or list(_MODULES)
    if unknown := set(chosen) - _MODULES.keys():
        parser.error(f"there is no benchmark {min(unknown)}; choose from {', '.join(_MODULES)}")
    # Before numpy is loaded, and for every process on either side.
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))
    RESULTS.mkdir(parents=True, exist_ok=True)
    if arguments.in_cluster:
        for name in chosen:
            _run(name)
        return
    _run_here([name for name in chosen if name in _LOCAL])
    if names := [name for name in chosen if name in _IN_CLUSTER]:
        inside = [sys.executable, "-m", "benchmarks", "--in-cluster", *names]
        if status := subprocess.run([sys.executable, "-m", "tests.cluster.harness", *inside]).returncode:
            sys.exit(status)
    print(HEADING, *(figure.row() for name in chosen for figure in stored(name)), sep="\n")


if __name__ == "__main__":
    main()
