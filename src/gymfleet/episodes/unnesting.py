"""Observations for Stable-Baselines3, which takes no dict inside a dict."""

from typing import Any

from gymnasium import spaces

_DICTS = (dict, spaces.Dict)


def unnested(value: Any) -> Any:
    """A space, an observation or a batch with one level of keys, such as `pixels/top`."""
    if not isinstance(value, _DICTS):
        return value
    parts = []
    for key, part in value.items():
        if isinstance(part, _DICTS):
            parts += [(f"{key}/{name}", inner) for name, inner in unnested(part).items()]
        else:
            parts.append((key, part))
    return spaces.Dict(parts) if isinstance(value, spaces.Dict) else dict(parts)
