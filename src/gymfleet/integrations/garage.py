"""garage on a fleet."""

import copy
import math
import warnings
from typing import Any

import akro
import numpy as np
from garage import Environment, EnvSpec, EnvStep, StepType
from garage.experiment import deterministic
from garage.sampler import DefaultWorker, FragmentWorker, InProgressEpisode
from gymnasium import spaces

from gymfleet.client.fleet import Fleet, Timeout, require_fleet
from gymfleet.errors import UsageError
from gymfleet.integrations.infos import blank
from gymfleet.wire.spaces import Space


class FleetEnv(Environment):  # type: ignore[misc]
    """A garage Environment on a fleet, with the arguments of `Fleet.env`.

    Each copy that garage's sampler makes for its workers takes a simulator of its own when first used.
    """

    _env: Any = None  # garage closes an env when it is collected, also one whose constructor raised

    def __init__(
        self,
        fleet: Fleet,
        max_episode_length: int | None = None,
        *,
        task: str | None = None,
        wait_timeout: Timeout = ...,
    ) -> None:
        require_fleet(fleet)
        self._env = fleet.env(task=task, wait_timeout=wait_timeout)
        description = fleet.description_for(task)
        self._spec = EnvSpec(
            _as_akro(self._env.observation_space),
            _as_akro(self._env.action_space),
            max_episode_length or description.max_episode_steps,
        )
        self._usual_info = description.step_info
        self._steps: int | None = None
        self._seeded = False

    @property
    def spec(self) -> Any:
        return self._spec

    @property
    def observation_space(self) -> Any:
        return self._spec.observation_space

    @property
    def action_space(self) -> Any:
        return self._spec.action_space

    @property
    def render_modes(self) -> list[str]:
        return [self._env.render_mode] if self._env.render_mode else []

    def reset(self) -> tuple[Any, dict[str, Any]]:
        # garage seeds each worker's global generator, and never an env.
        draw = not self._seeded and deterministic.get_seed() is not None
        observation, _ = self._env.reset(seed=int(np.random.randint(2**31)) if draw else None)
        self._steps, self._seeded = 0, True
        return observation, {}

    def step(self, action: Any) -> Any:
        if self._steps is None:
            raise RuntimeError("reset() must be called before step()")
        observation, reward, terminated, truncated, info = self._env.step(action)
        steps = self._steps + 1
        if terminated:
            kind = StepType.TERMINAL
        elif truncated or steps >= (self._spec.max_episode_length or math.inf):
            kind = StepType.TIMEOUT
        else:
            kind = StepType.FIRST if steps == 1 else StepType.MID
        self._steps = steps if kind in (StepType.FIRST, StepType.MID) else None
        return EnvStep(self._spec, action, reward, observation, self._even(info), kind)

    def render(self, mode: str) -> Any:
        self._validate_render_mode(mode)
        return self._env.render()

    def visualize(self) -> None:
        raise UsageError("a simulator has no window on this machine; use render() for its frames")

    def close(self) -> None:
        if self._env:
            self._env.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_env": copy.copy(self._env), "_steps": None, "_seeded": False}

    def _even(self, info: dict[str, Any]) -> dict[str, Any]:
        """Gives an info the usual keys, since garage stacks infos and needs the same ones at every step."""
        if odd := info.keys() - self._usual_info.keys() - {"fault", "recycled"}:
            warnings.warn(
                f"garage needs the same info keys at every step, so {sorted(odd)} are left out", stacklevel=1
            )
        even = {key: info[key] if key in info else blank(usual) for key, usual in self._usual_info.items()}
        return even | {"fault": info.get("fault", "")}


def _step_episode(worker: Any, step: Any = DefaultWorker.step_episode) -> bool:
    """Ends an episode at a timeout before the limit, such as a fault's, where garage would step on."""
    if step(worker):
        return True
    if not worker._env_steps[-1].last:
        return False
    worker._lengths.append(worker._eps_length)
    worker._last_observations.append(worker._prev_obs)
    return True


def _step_fragments(worker: Any, step: Any = FragmentWorker.step_episode) -> bool:
    """Does what `_step_episode` does, for the worker of off-policy algorithms, which has several envs."""
    completed = bool(step(worker))
    cut = [bool(each.step_types) and each.step_types[-1] == StepType.TIMEOUT for each in worker._fragments]
    for slot in np.flatnonzero(cut):
        worker._complete_fragments.append(worker._fragments[slot].to_batch())
        worker._fragments[slot], worker._episode_lengths[slot] = InProgressEpisode(worker._envs[slot]), 0
    if any(cut):
        worker.agent.reset(cut)
    return completed or any(cut)


# garage's classes are patched, because wrappers such as `normalize` pass on nothing but a step's type.
# A sampler's worker imports this module when it unpickles its env.
DefaultWorker.step_episode = _step_episode
FragmentWorker.step_episode = _step_fragments


def _as_akro(space: Space) -> Any:
    if isinstance(space, spaces.Box):
        return akro.Box(low=space.low, high=space.high, dtype=space.dtype)
    if isinstance(space, spaces.Discrete) and space.start == 0:
        return akro.Discrete(int(space.n))
    if isinstance(space, spaces.Dict):
        return akro.Dict({key: _as_akro(inner) for key, inner in space.spaces.items()})
    if isinstance(space, spaces.Tuple):
        return akro.Tuple([_as_akro(inner) for inner in space.spaces])
    raise UsageError(f"garage has no space like {space}; convert it with env.wrappers")
