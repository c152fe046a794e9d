"""Makes `env.maxEpisodeSteps` replace the time limits that an env was built with."""

import math
import sys
from typing import Any

from gymnasium.wrappers import TimeLimit

from gymfleet.simulator.backends.engine import Env
from gymfleet.simulator.layers import is_a, layers_of


def time_limits_of(env: Any) -> list[Any]:
    """Gymnasium's TimeLimit wrappers and the old gym's, outermost first."""
    return [it for it in layers_of(env) if is_a(it, "TimeLimit") and "_max_episode_steps" in vars(it)]


def time_limit_of(env: Env) -> int | None:
    """The lowest of the env's time limits, if it has any."""
    return min(filter(None, (limit._max_episode_steps for limit in time_limits_of(env))), default=None)


def limited(env: Env, steps: int) -> Env:
    """Gives a factory's env the job's limit. The env's own limits may count frames, not steps."""
    return _OnlyLimit(env, steps) if time_limits_of(env) else TimeLimit(env, steps)


def extend_inner_limits(env: Env, steps: int) -> None:
    """Raises the limits that an id's entry point has added to the job's, which `gymnasium.make` adds."""
    for limit in time_limits_of(env):
        limit._max_episode_steps = max(limit._max_episode_steps or steps, steps)


class _OnlyLimit(TimeLimit):  # type: ignore[type-arg]
    """Holds the inner limits back until the last step, where they fire so that a Monitor sees the end."""

    def __init__(self, env: Env, max_episode_steps: int) -> None:
        super().__init__(env, max_episode_steps)
        self._inner = time_limits_of(env)

    def reset(self, **kwargs: Any) -> Any:
        for limit in self._inner:
            limit._max_episode_steps = sys.maxsize
        return super().reset(**kwargs)

    def step(self, action: Any) -> Any:
        if self._elapsed_steps == self._max_episode_steps - 1 > 0:
            for limit in self._inner:
                frames_per_step = (limit._elapsed_steps or 0) / self._elapsed_steps
                limit._max_episode_steps = math.ceil(frames_per_step * self._max_episode_steps)
        return super().step(action)
