"""Prints spec/benchmarks.json, from which `spec` and the operator read the benchmarks without numpy."""

import dataclasses
import importlib
import json
import pkgutil

from gymfleet.simulator import benchmarks


def render() -> str:
    """Every file's `BENCHMARKS` as JSON, one to a line."""
    files = (found.name for found in pkgutil.iter_modules(benchmarks.__path__) if found.name != "__main__")
    modules = (importlib.import_module(f"{benchmarks.__name__}.{name}") for name in files)
    lines = [
        f"{json.dumps(name)}: {json.dumps(dataclasses.asdict(benchmark))}"
        for module in modules
        for name, benchmark in getattr(module, "BENCHMARKS", {}).items()
    ]
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    print(render(), end="")
