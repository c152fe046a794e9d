"""Fills a benchmark's preset into a manifest. What the user has written wins."""

import json
from pathlib import Path
from typing import Any

from gymfleet.spec.names import WORK_FIELDS
from gymfleet.wire.benchmark import Benchmark

Fields = dict[str, Any]

# `make generate` writes that file from simulator/benchmarks.
BENCHMARKS = {
    name: Benchmark(**fields)
    for name, fields in json.loads(Path(__file__).with_suffix(".json").read_text()).items()
}
# The maps whose entries are replaced one by one. Any other field is replaced whole.
_MAPS = ("kwargs", "resetOptions", "resetAttributes", "success")


def preset_of(env: Any) -> dict[str, Fields]:
    """The preset of the benchmark that an `env` names, by section. Validation refuses an unknown name."""
    name = env.get("benchmark") if isinstance(env, dict) else None
    return BENCHMARKS[name].spec if isinstance(name, str) and name in BENCHMARKS else {}


def why_unknown(name: str) -> str | None:
    """The error for a name that no benchmark has. It guesses none: nearest to libero/10 is another suite."""
    return (
        None
        if name in BENCHMARKS
        else f"no benchmark is called {name:.60}; there are {', '.join(BENCHMARKS)}"
    )


def task_names(benchmark: str) -> list[str]:
    return [task["name"] for task in BENCHMARKS[benchmark].spec["env"].get("tasks", ())]


def with_preset(spec: Fields) -> Fields:
    """The spec with its benchmark's fields. Filling them in a second time changes nothing."""
    filled = dict(spec)
    for section, preset in preset_of(spec.get("env")).items():
        written = spec.get(section, None if section == "evaluate" else {})
        if not isinstance(written, dict):
            continue
        if section == "evaluate":
            preset = _episodes_left_open(preset, spec)
        if section == "rendering" and not _draws(preset | written, spec):
            preset = {key: value for key, value in preset.items() if key != "mode"}
        filled[section] = _env_with(preset, written) if section == "env" else _merged(preset, written)
    return filled


def _episodes_left_open(preset: Fields, spec: Fields) -> Fields:
    """The preset's `evaluate`, without what the user's `seeds` or `seed` take the place of."""
    replaced = {"episodes", "firstSeed"} if spec["evaluate"].get("seeds") is not None else set()
    if spec.get("seed"):
        replaced.add("firstSeed")
    return {key: value for key, value in preset.items() if key not in replaced}


def _draws(rendering: Fields, spec: Fields) -> bool:
    """Whether the job needs frames. One that does not must also run where there is no OpenGL."""
    works = [work for field in WORK_FIELDS if isinstance(work := spec.get(field), dict)]
    asked = [rendering.get("width"), rendering.get("height"), *(work.get("videos") for work in works)]
    return rendering.get("observe", "state") != "state" or any(asked)


def _env_with(preset: Fields, written: Fields) -> Fields:
    """The fields of `env`. A task that the user lists gets the fields of the preset's task of that name."""
    env = _merged(preset, written)
    known = {task["name"]: _without(task, written) for task in preset.get("tasks", ())}
    tasks = written.get("tasks") or [{"name": name} for name in known]
    if known and isinstance(tasks, list) and all(isinstance(task, dict) for task in tasks):
        env["tasks"] = [_merged(known.get(str(task.get("name")), {}), task) for task in tasks]
    return env


def _merged(preset: Fields, written: Fields) -> Fields:
    merged = preset | {key: value for key, value in written.items() if value is not None or key not in preset}
    for key in _MAPS:
        if key in preset and isinstance(written.get(key), dict):
            merged[key] = preset[key] | written[key]
    return merged


def _without(task: Fields, env: Fields) -> Fields:
    """A preset's task without what the user has written for the whole env, which it would override."""
    if isinstance(env.get("kwargs"), dict) and (both := env["kwargs"].keys() & task.get("kwargs", {})):
        raise ValueError(
            f"env.kwargs.{min(both)} would make the benchmark's tasks play something other than their "
            f"names say; choose tasks with env.only, such as [{task['name']}]"
        )
    return {key: value for key, value in task.items() if key in ("name", "kwargs") or env.get(key) is None}
