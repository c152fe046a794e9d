"""Carries sb3-contrib's action masks to a sampler's policy, which cannot call the env."""

from typing import Any

import gymnasium

from gymfleet.simulator.arguments import accepts
from gymfleet.simulator.backends.engine import Env
from gymfleet.simulator.validity import RESET_PARTS, STEP_PARTS, valid_parts

# The info's key has the method's name, so an env's own `action_mask` stays beside it.
_METHOD = "action_masks"


def with_masks_in_info(env: Env) -> Env:
    """Wraps an env whose `action_masks()` needs no argument, and returns any other env as it is."""
    try:
        method = env.get_wrapper_attr(_METHOD)
    except AttributeError:
        return env
    return _MasksInInfo(env) if accepts(method, 0) else env


class _MasksInInfo(gymnasium.Wrapper[Any, Any, Any, Any]):
    def reset(self, **kwargs: Any) -> Any:
        observation, info = valid_parts(self.env.reset(**kwargs), RESET_PARTS)
        return observation, self._with_mask(info)

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = valid_parts(self.env.step(action), STEP_PARTS)
        if not (terminated or truncated):  # sb3-contrib asks no ended env, so one may be unable to answer
            info = self._with_mask(info)
        return observation, reward, terminated, truncated, info

    def _with_mask(self, info: Any) -> Any:
        return {**info, _METHOD: self.env.get_wrapper_attr(_METHOD)()}
