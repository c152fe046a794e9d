"""Prints a Markdown table for each benchmark, and keeps each row's last measurement under runs/."""

import argparse
import dataclasses
import importlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.figure import HEADING, Figure
from benchmarks.options import OPTIONS
from benchmarks.pairs import say

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "runs/benchmarks"
# By name, the module that has a function of that name.
_LOCAL = {
    "rollouts": "rollouts",
    "vector_env": "vector",
    "agents": "agents",
    "chunks": "chunks",
    "verdict": "verdict",
    "libero": "libero",
    "checkpoints": "checkpoints",
    "start": "start",
    "features": "features",
    "shared": "shared",
    "frames": "frames",
    "rendering": "rendering",
    "recovery": "recovery",
    "ten_thousand": "stand_in_runners",
}
_IN_CLUSTER = {name: f"cluster.{name}" for name in ("startup", "soak")}
_MODULES = _LOCAL | _IN_CLUSTER


def stored(name: str) -> list[Figure]:
    path = RESULTS / f"{name}.json"
    return [Figure(**fields) for fields in json.loads(path.read_text())] if path.exists() else []


def _run(name: str) -> None:
    started, rows = time.monotonic(), []
    for figure in getattr(importlib.import_module(f"benchmarks.{_MODULES[name]}"), name)():
        say(figure.row())
        rows.append(figure.row())
        if OPTIONS.scale >= 1:
            _store(name, figure)
    print(f"\n{name}, in {time.monotonic() - started:.0f} s\n", HEADING, *rows, "", sep="\n", flush=True)


def _store(name: str, figure: Figure) -> None:
    """Replaces only the figure's own row, so that one env can be measured again."""
    others = [old for old in stored(name) if (old.work, old.against) != (figure.work, figure.against)]
    rows = [dataclasses.asdict(row) for row in (*others, figure)]
    (RESULTS / f"{name}.json").write_text(json.dumps(rows, indent=1))


def _run_here(names: list[str]) -> None:
    from tests.local.network import Network
    from tests.support import libero

    if "libero" in names:
        libero.installed()  # while there is still a route out
    network = Network()
    for name in names:
        _run(name)
    network.leave()


def _parsed() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(_MODULES)}; by default all")
    parser.add_argument(
        "--env", nargs="+", default=[], metavar="WORD", help="only envs so named, as `hopper`"
    )
    parser.add_argument(
        "--side",
        nargs="+",
        default=[],
        metavar="WORD",
        help="only these sides, as `sampler rllib` or `async`",
    )
    parser.add_argument("--pairs", type=int, default=OPTIONS.pairs, help="how many turns each side gets")
    parser.add_argument("--scale", type=float, default=OPTIONS.scale, help="a factor on a turn's length")
    parser.add_argument("--in-cluster", action="store_true", help="in a shell of the test cluster")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - _MODULES.keys():
        parser.error(f"there is no benchmark {min(unknown)}; choose from {', '.join(_MODULES)}")
    return arguments


def main() -> None:
    arguments = _parsed()
    chosen = arguments.names or list(_MODULES)
    OPTIONS.pairs, OPTIONS.scale = arguments.pairs, arguments.scale
    OPTIONS.envs, OPTIONS.sides = arguments.env, arguments.side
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
        inside += [f"--pairs={OPTIONS.pairs}", f"--scale={OPTIONS.scale}"]
        if status := subprocess.run([sys.executable, "-m", "tests.cluster.harness", *inside]).returncode:
            sys.exit(status)


if __name__ == "__main__":
    main()
