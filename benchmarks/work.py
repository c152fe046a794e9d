"""The envs and the policy that both sides of a comparison get."""

import itertools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from benchmarks.pairs import PROCESSES

_HIDDEN = 64


@dataclass(frozen=True)
class Work:
    name: str
    env: dict[str, Any]
    module: str

    def make(self, **settings: Any) -> gymnasium.Env[Any, Any]:
        with warnings.catch_warnings(action="ignore"):
            env_id, kwargs = f"{self.module}:{self.env['id']}", self.env.get("kwargs", {})
            return gymnasium.make(env_id, disable_env_checker=True, **kwargs, **settings)

    def spec(self, **settings: Any) -> dict[str, Any]:
        return {"env": self.env, "simulatorsPerReplica": PROCESSES, **settings}


CARTPOLE = Work("CartPole", {"id": "CartPole-v1"}, "gymnasium")
HOPPER = Work("Hopper", {"type": "mujoco", "id": "Hopper-v5"}, "gymnasium")
METAWORLD = Work(
    "Meta-World reach",
    {"type": "mujoco", "id": "Meta-World/goal_observable", "kwargs": {"env_name": "reach-v3", "seed": 0}},
    "metaworld",
)
PANDA = Work("PandaReach", {"type": "pybullet", "id": "PandaReach-v3", "imports": ["panda_gym"]}, "panda_gym")
BREAKOUT = Work("Breakout", {"type": "atari", "id": "ALE/Breakout-v5"}, "ale_py")
PANDA_SLIDE = Work("PandaSlide", PANDA.env | {"id": "PandaSlide-v3"}, "panda_gym")
# Never profile on these two. They show whether what was gained on the others holds elsewhere.
HUMANOID = Work("Humanoid", {"type": "mujoco", "id": "Humanoid-v5"}, "gymnasium")
SPACE_INVADERS = Work("Space Invaders", {"type": "atari", "id": "ALE/SpaceInvaders-v5"}, "ale_py")


class Mlp:
    """Two hidden layers of 64 with fixed random weights, and noise: a policy at the start of training."""

    def __init__(self, observation_space: Any, action_space: Any) -> None:
        self._discrete = isinstance(action_space, gymnasium.spaces.Discrete)
        self._bound = 1.0 if self._discrete else float(action_space.high.min())
        sizes = [
            gymnasium.spaces.flatdim(observation_space),
            _HIDDEN,
            _HIDDEN,
            gymnasium.spaces.flatdim(action_space),
        ]
        self._rng = rng = np.random.default_rng(0)
        self._weights = [
            rng.normal(0, inputs**-0.5, (inputs, outputs)).astype(np.float32)
            for inputs, outputs in itertools.pairwise(sizes)
        ]

    def __call__(self, observations: Any) -> NDArray[Any]:
        layer = (
            np.hstack([observations[k] for k in sorted(observations)])
            if isinstance(observations, dict)
            else observations
        )
        for weights in self._weights:
            layer = np.tanh(layer @ weights)
        noisy = layer + self._rng.standard_normal(layer.shape, np.float32)
        actions: NDArray[Any] = (
            noisy.argmax(axis=1)
            if self._discrete
            else noisy.clip(-self._bound, self._bound).astype(np.float32)
        )
        return actions


def policy_for(observation_space: Any, action_space: Any) -> Callable[[Any], Any]:
    """Frames get random actions, so that a network does not hide what carrying them costs."""
    if len(observation_space.shape or ()) == 3:
        return lambda frames: np.random.randint(action_space.n, size=len(frames))
    return Mlp(observation_space, action_space)
