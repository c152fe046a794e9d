"""From a job's spec to what a simulator is told."""

import hashlib
import json

from gymfleet.spec.model import Spec
from gymfleet.wire.messages import Recipe


def recipe_for(spec: Spec) -> Recipe:
    env = spec.env
    return Recipe(
        type=env.type,
        id=env.id,
        factory=env.factory,
        imports=env.imports,
        kwargs=_sorted(env.kwargs),
        max_episode_steps=env.max_episode_steps,
        wrappers=[(wrapper.factory, _sorted(wrapper.kwargs)) for wrapper in env.wrappers],
        rendering_mode=spec.rendering.mode,
        observe=spec.rendering.observe,
        envs=spec.envs_per_simulator,
    )


def recipe_hash(spec: Spec) -> str:
    """Changes when episodes would, or the size of a batch."""
    parts = [spec.env.plain(), spec.rendering.plain(), spec.seed, spec.envs_per_simulator]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def _sorted(kwargs: dict[str, object]) -> dict[str, object]:
    """The API server sorts the keys of maps, so a local run must as well."""
    ordered: dict[str, object] = json.loads(json.dumps(kwargs, sort_keys=True))
    return ordered
