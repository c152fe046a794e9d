"""The chain of wrappers around an env, and the envs of other APIs inside it."""

from typing import Any

import gymnasium

# Where wrappers and adapters keep what they wrap. The last two are shimmy's and PettingZoo's.
_INNER = ("env", "_env", "gym_env", "aec_env")


def wrappers_of(env: Any) -> list[Any]:
    """The env's Gymnasium wrappers, outermost first."""
    return [env, *wrappers_of(env.env)] if isinstance(env, gymnasium.Wrapper) else []


def layers_of(env: Any) -> list[Any]:
    """The env and everything steppable inside it, outermost first."""
    layers = [env]
    for layer in layers:
        held = [getattr(layer, "__dict__", {}).get(name) for name in _INNER]
        inner = next((it for it in held if hasattr(type(it), "step")), None)
        if inner is not None and not any(inner is seen for seen in layers):
            layers.append(inner)
    return layers


def is_a(layer: object, *names: str) -> bool:
    """Whether the layer's class or a base has one of these names. Libraries copy each other's wrappers."""
    return any(kind.__name__ in names for kind in type(layer).__mro__)
