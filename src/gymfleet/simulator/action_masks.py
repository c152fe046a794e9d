"""Carries sb3-contrib's action masks to a sampler's policy, which cannot call the env."""

from __future__ import annotations

import inspect
from typing import Any

import gymnasium

from gymfleet.simulator.backends.engine import Env
from gymfleet.simulator.validity import RESET_PARTS, STEP_PARTS, valid_parts

# The info's key has the method's name, so an env's own `action_mask` stays beside it.
_METHOD = "action_masks"


def with_masks_in_info(env: Env) -> Env:
    """The env itself, unless it has an `action_masks()` that needs no argument."""
    try:
        inspect.signature(env.get_wrapper_attr(_METHOD)).bind()
    except (AttributeError, TypeError):
        return env
    except ValueError:  # native methods have no signature
        pass
    return _MasksInInfo(env)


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
