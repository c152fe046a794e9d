"""Stable-Baselines3 on a fleet."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.vec_env import VecEnv

from gymfleet.client.fleet import Fleet, Timeout, require_fleet
from gymfleet.episodes.unnesting import unnested
from gymfleet.integrations.infos import blank
from gymfleet.integrations.sb3_callback import FleetEvalCallback
from gymfleet.leasing.fault_history import OnFault
from gymfleet.vector import attributes
from gymfleet.vector.slots import Truncation, checked_start

__all__ = ["FleetEvalCallback", "FleetVecEnv"]
Indices = int | Sequence[int] | None


class FleetVecEnv(VecEnv):  # type: ignore[misc]
    """A Stable-Baselines3 VecEnv on a fleet, with the arguments of `Fleet.vector_env`.

    Example::

        PPO("MlpPolicy", FleetVecEnv(fleet, 16)).learn(100_000)

    It steps as DummyVecEnv does. To SB3 a fault is a time limit, so it bootstraps over one. SB3 takes no dict
    inside a dict, so keys are joined, as in `pixels/top`.
    """

    def __init__(
        self,
        fleet: Fleet,
        num_envs: int,
        *,
        task: str | None = None,
        wait_timeout: Timeout = ...,
        on_fault: OnFault | None = None,
    ) -> None:
        require_fleet(fleet)
        self.vector_env = envs = fleet.vector_env(
            num_envs,
            task=task,
            autoreset_mode=AutoresetMode.SAME_STEP,
            wait_timeout=wait_timeout,
            on_fault=on_fault,
        )
        super().__init__(envs.num_envs, unnested(envs.single_observation_space), envs.single_action_space)
        description = fleet.description_for(task)
        self.metadata = description.metadata | self.metadata  # type: ignore[has-type]
        self._actions: Any = None
        # VecMonitor reads its `info_keywords` when an episode ends, so a cut one repeats its last info.
        self._blank_info = blank(description.step_info)
        self._last_infos = [self._blank_info] * self.num_envs

    def reset(self) -> Any:
        starts = [
            checked_start(seed, options or None)
            for seed, options in zip(self._seeds, self._options, strict=True)
        ]
        rows = self.vector_env.reset_each(dict(enumerate(starts)))
        self.reset_infos = [rows[slot][1] for slot in range(self.num_envs)]
        self._last_infos = [self._blank_info] * self.num_envs
        self._reset_seeds()
        self._reset_options()
        return unnested(self.vector_env.batched_observations())

    def step_async(self, actions: Any) -> None:
        # SB3 samples these as floats.
        if isinstance(self.action_space, spaces.MultiBinary) and np.isin(actions, (0, 1)).all():
            actions = np.asarray(actions, self.action_space.dtype)
        self._actions = actions

    def step_wait(self) -> tuple[Any, Any, Any, list[dict[str, Any]]]:
        rows, restarts = self.vector_env.step_each(self._actions)
        rewards, dones, infos = np.zeros(self.num_envs, np.float32), np.zeros(self.num_envs, bool), []
        for slot in range(self.num_envs):
            observation, rewards[slot], terminated, truncated, info = rows[slot]
            if isinstance(rows[slot], Truncation):
                info = self._last_infos[slot] | info
            self._last_infos[slot] = self._blank_info if slot in restarts else dict(info)
            info["TimeLimit.truncated"] = truncated and not terminated
            if slot in restarts:
                dones[slot], info["terminal_observation"] = True, unnested(observation)
                self.reset_infos[slot] = restarts[slot][1]
            infos.append(info)
        return unnested(self.vector_env.batched_observations()), rewards, dones, infos

    def get_images(self) -> Sequence[Any]:
        return self.vector_env.render()

    def has_attr(self, attr_name: str) -> bool:
        return attributes.has(self.vector_env.slots, self._which(None), attr_name)

    def get_attr(self, attr_name: str, indices: Indices = None) -> list[Any]:
        return attributes.get(self.vector_env.slots, self._which(indices), attr_name)

    def set_attr(self, attr_name: str, value: Any, indices: Indices = None) -> None:
        attributes.put(self.vector_env.slots, attr_name, dict.fromkeys(self._which(indices), value))

    def env_method(self, method_name: str, *args: Any, indices: Indices = None, **kwargs: Any) -> list[Any]:
        return attributes.call(self.vector_env.slots, self._which(indices), method_name, args, kwargs)

    def env_is_wrapped(self, wrapper_class: type, indices: Indices = None) -> list[bool]:
        return attributes.is_wrapped(self.vector_env.slots, self._which(indices), wrapper_class)

    def close(self) -> None:
        self.vector_env.close()

    def _which(self, indices: Indices) -> list[int]:
        return [range(self.num_envs)[index] for index in self._get_indices(indices)]
