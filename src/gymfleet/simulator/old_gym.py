"""Runs envs that were written for `gym` through shimmy, if the job's code has imported gym."""

import functools
import inspect
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any

from gymfleet.simulator.problems import RecipeError


def registration(name: str) -> Any:
    """gym's EnvSpec for that id, if it has one."""
    registry = getattr(sys.modules.get("gym.envs.registration"), "registry", {})
    return getattr(registry, "env_specs", registry).get(name)


def converted(env: Any) -> Any:
    """Wraps a gym env as a Gymnasium env. Anything else is returned as it is."""
    gym_env: Any = getattr(sys.modules.get("gym"), "Env", ())
    if not isinstance(env, gym_env):
        return env
    shimmy = _shimmy_for_gym()
    if _has_the_last_api(env):
        result = shimmy.GymV26CompatibilityV0(env=env)
    else:
        if not hasattr(env, "seed"):
            env.seed = lambda seed=None: None
        result = shimmy.GymV21CompatibilityV0(env=env)
        # Given a render mode, shimmy would draw at every step.
        result.render = lambda: env.render(mode="rgb_array")
    result.spec = None  # Gymnasium's wrappers cannot read gym's spec
    return result


@functools.cache
def _shimmy_for_gym() -> Any:
    """Loads this one module, since the package imports dm_control too, which an env's old numpy can break."""
    package = find_spec("shimmy")
    spec = package and PathFinder.find_spec(
        "shimmy.openai_gym_compatibility", package.submodule_search_locations
    )
    if not (spec and spec.loader):
        raise RecipeError("spec.env.requirements", "the env is one of gym's, so add shimmy")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _has_the_last_api(env: Any) -> bool:
    """Whether the env has gym 0.26's API, whose reset() takes a seed and also returns an info."""
    version = tuple(int(part) for part in sys.modules["gym"].__version__.split(".")[:2])
    parameters = inspect.signature(env.unwrapped.reset).parameters
    takes_seed = "seed" in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return version >= (0, 26) and takes_seed and "return_info" not in parameters
