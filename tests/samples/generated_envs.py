"""Envs made up from a number: any space, arrays that all instances reuse, and infos that vary."""

import copy

import gymnasium
import numpy as np
from gymnasium import spaces

_BUFFERS = {}


def random_space(rng, storable, depth=0):
    def inner(count):
        return [random_space(rng, storable, depth + 1) for _ in range(count)]

    shape = tuple(rng.integers(1, 4, rng.integers(1, 3)).tolist())
    makers = [
        lambda: spaces.Box(-2, 3, shape, rng.choice([np.float32, np.float64])),
        lambda: spaces.Box(0, 100, shape, rng.choice([np.uint8, np.int64])),
        lambda: spaces.Box(-1, 1, (70, 70), np.float32),  # large arrays travel apart from the rest
        lambda: spaces.Discrete(5, start=-1),
        lambda: spaces.MultiDiscrete([3, 4]),
        lambda: spaces.MultiBinary(3),
        lambda: spaces.Text(4, charset="abé"),
    ]
    if depth < 2:
        makers += 3 * [
            lambda: spaces.Dict(dict(zip("ab", inner(2), strict=True))),
            lambda: spaces.Tuple(inner(2)),
        ]
    if depth < 2 and not storable:
        makers += 2 * [
            lambda: spaces.Sequence(*inner(1)),
            lambda: spaces.OneOf(inner(2)),
            lambda: spaces.Graph(spaces.Box(0, 1, (2,)), spaces.Discrete(3)),
        ]
    return makers[rng.integers(len(makers))]()


def in_shared_buffers(value, path=()):
    """The same value, in arrays and containers that the next call overwrites."""
    if isinstance(value, np.ndarray):
        buffer = _BUFFERS.setdefault((path, value.shape, value.dtype), value.copy())
        buffer[...] = value
        return buffer
    if isinstance(value, dict):
        parts = {key: in_shared_buffers(item, (*path, key)) for key, item in value.items()}
        (shared := _BUFFERS.setdefault((path, dict), {})).clear()
        shared.update(parts)
        return shared
    if isinstance(value, list | tuple):
        parts = [in_shared_buffers(item, (*path, at)) for at, item in enumerate(value)]
        if isinstance(value, list):
            (shared := _BUFFERS.setdefault((path, list), []))[:] = parts
            return shared
        return spaces.GraphInstance(*parts) if isinstance(value, spaces.GraphInstance) else tuple(parts)
    return value


class Generated(gymnasium.Env):
    """Minari can store those of an even `number`."""

    def __init__(self, number):
        rng = np.random.default_rng(number)
        self.observation_space, self.action_space = (random_space(rng, number % 2 == 0) for _ in range(2))
        self._sampled = copy.deepcopy(self.observation_space)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._result()

    def step(self, action):
        observation, info = self._result()
        ending = self.np_random.integers(8)
        return observation, self.np_random.normal(), ending == 0, ending == 1, info

    def _result(self):
        rng = self.np_random
        self._sampled.seed(int(rng.integers(2**31)))
        possible = {
            "cost": [0, 0.75, -3][rng.integers(3)],
            "hash": [7, 2**63 + 1, 2**53 + 1][rng.integers(3)],
            "physics": {"contacts": rng.random(2), "steps": int(rng.integers(9))},
            "forces": [rng.random(3), rng.random(3)],
            "name": "scene" + str(rng.integers(9)),
        }
        info = {key: value for key, value in possible.items() if rng.random() < 0.8}
        return in_shared_buffers((self._sampled.sample(), info))
