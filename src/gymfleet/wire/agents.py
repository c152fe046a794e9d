"""What both ends of a lease know about the rows of an env with several agents, and about action masks."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from gymfleet.wire.spaces import Space

# The key of a row's info that has [reward, terminated, truncated, info] for each agent in its observation.
AGENTS = "agents"
MASK = "action_mask"
# In the info of a Unity agent that is in a group.
GROUP_ID, GROUP_REWARD = "group_id", "group_reward"


def allowed_action(space: Space, observation: Any, info: Mapping[Any, Any]) -> Any:
    """A random action that keeps to the mask in the observation or the info, if either has one."""
    has_mask = isinstance(observation, Mapping) and MASK in observation
    mask = observation[MASK] if has_mask else info.get(MASK)
    return space.sample() if mask is None else space.sample(_laid_out(mask, space))


def random_action(space: Space, observation: Any, info: Mapping[Any, Any], has_agents: bool) -> Any:
    """A random action of a whole env. With agents, that is an allowed one for each that must act."""
    if not has_agents:
        return space.sample()
    assert isinstance(space, spaces.Dict)
    return {
        name: allowed_action(space[name], observation[name], own_info)
        for name, (_, terminated, truncated, own_info) in info[AGENTS].items()
        if not (terminated or truncated)
    }


def _laid_out(mask: Any, space: Space) -> Any:
    """The mask in the form that `sample` wants. Unity gives all of a space's branches in one array."""
    if isinstance(space, spaces.Dict):
        is_split = isinstance(mask, Mapping)
        return {key: _laid_out(mask.get(key) if is_split else mask, inner) for key, inner in space.items()}
    if mask is None:
        return None
    if isinstance(space, spaces.Tuple):
        return tuple(_laid_out(part, inner) for part, inner in zip(mask, space.spaces, strict=True))
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(np.split(np.hstack(mask).astype(np.int8), np.cumsum(space.nvec)[:-1]))
    return np.asarray(mask, np.int8) if isinstance(space, spaces.Discrete) else None
