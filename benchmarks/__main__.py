"""`python -m benchmarks [NAME ...]` prints a Markdown table, and keeps every measurement under runs/."""

import argparse
import dataclasses
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

# Before numpy is loaded, and for every process on either side.
os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))
ROOT = Path(__file__).parents[1]
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (str(ROOT), os.environ.get("PYTHONPATH"))))


def main() -> None:
    from benchmarks import recovery, rendering, throughput
    from benchmarks.pairs import HEADING, Figure, say

    groups: list[Callable[[], Iterator[Figure]]] = [
        throughput.sampler,
        throughput.vector_env,
        rendering.rendering,
        throughput.collect,
        recovery.recovery,
    ]
    by_name = {group.__name__: group for group in groups}
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(by_name)}; by default all")
    chosen = parser.parse_args().names or list(by_name)
    if unknown := set(chosen) - by_name.keys():
        parser.error(f"there is no benchmark {min(unknown)}")
    (folder := ROOT / "runs/benchmarks").mkdir(parents=True, exist_ok=True)
    rows = [HEADING]
    for name in chosen:
        figures = []
        for figure in by_name[name]():
            say(figure.row())
            figures.append(dataclasses.asdict(figure))
            rows.append(figure.row())
        (folder / f"{name}.json").write_text(json.dumps(figures, indent=1))
    print("\n".join(rows))


if __name__ == "__main__":
    main()
