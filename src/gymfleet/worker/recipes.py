"""Turns a job's spec into what a simulator is told."""

import hashlib
import json
import os
from dataclasses import replace

from gymfleet.process.threads import thread_counts
from gymfleet.spec.benchmarks import BENCHMARKS
from gymfleet.spec.env import External
from gymfleet.spec.model import Spec
from gymfleet.wire.messages import Recipe


def simulator_environment(cpus: int) -> dict[str, str]:
    """The variables of a simulator that may use that many CPUs."""
    # A fixed hash seed keeps the order of sets, and all that follows from it, the same everywhere.
    return {"PYTHONHASHSEED": "0", **os.environ, **thread_counts(cpus)}


def recipe_for(spec: Spec) -> Recipe:
    """What every simulator of this job is to build."""
    env, rendering = spec.env, spec.rendering
    settings = (env.external or External()) if env.can.calls_in else env.unity
    recipe = Recipe(
        type=env.type,
        id=env.id,
        factory=env.factory,
        imports=env.imports,
        kwargs=_sorted(env.kwargs),
        max_episode_steps=env.max_episode_steps,
        wrappers=[(wrapper.factory, _sorted(wrapper.kwargs)) for wrapper in env.wrappers],
        rendering_mode=rendering.mode,
        observe=rendering.observe,
        envs=spec.envs_per_simulator,
        out_of_space=spec.health.out_of_space,
        probe_seconds=spec.health.probe_period_seconds,
        recycle_episodes=spec.health.recycle.after_episodes,
        recycle_bytes=spec.health.recycle.memory_bytes,
        seed=spec.seed,
        tasks=[(task.name, task.id, _sorted(task.kwargs)) for task in env.tasks],
        task_limits={task.name: task.max_episode_steps for task in env.tasks if task.max_episode_steps},
        cameras=rendering.cameras or [],
        width=rendering.width,
        height=rendering.height,
        fast=rendering.quality == "fast",
        allow_flat_frames=rendering.allow_flat_frames,
        videos=spec.videos,
        videos_field=f"spec.{spec.work_field}.videos",
        resets={task: list(map(_sorted, both)) for task, both in env.resets.items()},
        gpus=rendering.gpus,
        settings=settings.model_dump() if settings else {},
        start_seconds=spec.health.start_timeout_seconds,
        step_seconds=spec.health.step_timeout_seconds,
    )
    return _of_benchmark(recipe, env.benchmark) if env.benchmark else recipe


def _of_benchmark(recipe: Recipe, name: str) -> Recipe:
    """The recipe with the benchmark's env, which draws the frames that are observed by itself."""
    benchmark = BENCHMARKS[name]
    view = {field: getattr(recipe, field) for field in ("observe", "cameras", "width", "height")}
    return replace(
        recipe,
        benchmark=name,
        factory=benchmark.factory,
        packages=benchmark.packages,
        view=view,
        observe="state",
        cameras=[],
    )


def recipe_hash(spec: Spec, source_hash: str | None) -> str:
    """A hash that changes when the job's episodes would, or the size of a batch."""
    parts = [spec.env.plain(), spec.rendering.what_decides_frames(), spec.seed, spec.envs_per_simulator]
    parts += [spec.source and spec.source.plain(), spec.health.out_of_space == "clip", source_hash]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def _sorted(kwargs: dict[str, object]) -> dict[str, object]:
    """Sorts the keys of all maps, since the API server does, and a local run must agree with it."""
    ordered: dict[str, object] = json.loads(json.dumps(kwargs, sort_keys=True))
    return ordered
