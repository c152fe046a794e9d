"""Delay and noise, which stand between a policy and its env for one episode."""

import copy
from collections import deque
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from gymfleet.simulator.backends.engine import Env
from gymfleet.wire.spaces import Space

# The env's generator is seeded with the episode's seed alone, and the policy's with a 1 after it.
_STREAM = 2


class Noise:
    """Gaussian noise for one episode. Each step has its own generator, so a skipped step shifts nothing."""

    def __init__(self, space: Space, deviation: float, seed: int, number: int) -> None:
        self._space, self._deviation, self._words = space, deviation, [seed, _STREAM, number]
        self._step = 0

    def add(self, value: Any) -> Any:
        """A copy of the next step's value, with its noise. None stands for a step that nobody reads."""
        step = self._step
        self._step += 1
        if value is None:
            return None
        return self._noisy(self._space, value, np.random.default_rng([*self._words, step]))

    def _noisy(self, space: Space, value: Any, rng: np.random.Generator) -> Any:
        if isinstance(space, spaces.Dict):
            keys = [key for key in sorted(space.spaces, key=str) if key in value]
            return {**value, **{key: self._noisy(space[key], value[key], rng) for key in keys}}
        if isinstance(space, spaces.Tuple):
            return tuple(self._noisy(*pair, rng) for pair in zip(space.spaces, value, strict=True))
        if not (isinstance(space, spaces.Box) and takes_noise(space)):
            return value
        given = np.asarray(value)
        noise = rng.normal(0, self._deviation, given.shape)
        if _is_image(space):
            return np.clip(np.rint(given + 255 * noise), space.low, space.high).astype(np.uint8)
        # Some envs declare bounds that their own values ignore, and clipping would erase those values.
        was_inside = (space.low <= given) & (given <= space.high)
        noisy = np.where(was_inside, np.clip(given + noise, space.low, space.high), given + noise)
        return noisy.astype(given.dtype if given.dtype.kind == "f" else space.dtype)


def takes_noise(space: Space) -> bool:
    """Whether the space has real numbers or an image anywhere."""
    if isinstance(space, spaces.Dict):
        return any(map(takes_noise, space.spaces.values()))
    if isinstance(space, spaces.Tuple):
        return any(map(takes_noise, space.spaces))
    return isinstance(space, spaces.Box) and (np.dtype(space.dtype).kind == "f" or _is_image(space))


def _is_image(space: spaces.Box) -> bool:
    return bool(space.dtype == np.uint8 and len(space.shape) > 1 and space.high.min() == 255)


class NoisyActions(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Adds noise to each action of one episode."""

    def __init__(self, env: Env, noise: Noise) -> None:
        super().__init__(env)
        self._noise = noise

    def step(self, action: Any) -> Any:
        return self.env.step(self._noise.add(action))


class DelayedActions(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Carries out each action of one episode some steps late, and the first action until then.

    Zeros would send a robot whose actions are positions across the table.
    """

    def __init__(self, env: Env, steps: int) -> None:
        super().__init__(env)
        self._latest: deque[Any] = deque(maxlen=steps + 1)

    def step(self, action: Any) -> Any:
        # The action may lie in a buffer that the next request overwrites, and the env may change its own.
        self._latest.append(copy.deepcopy(action))
        return self.env.step(copy.deepcopy(self._latest[0]))
