"""`fleet.env`"""

import copy
from typing import Any

import gymnasium
import numpy as np

from gymfleet.episodes.batches import stack, unstack
from gymfleet.leasing.fault_history import FaultHistory, HasFaultHistory
from gymfleet.leasing.provider import SimulatorProvider
from gymfleet.leasing.tasks import for_lockstep, spaces_of
from gymfleet.vector import attributes
from gymfleet.vector.slots import Slots, checked_start
from gymfleet.wire.attributes import Changes


class FleetEnv(gymnasium.Env[Any, Any], HasFaultHistory):
    """One env, which takes a simulator when first used. A copy takes its own, and has no episode."""

    def __init__(
        self, provider: SimulatorProvider, wait_timeout: float | None, task: str | None = None
    ) -> None:
        self._provider, self._wait_timeout, self._task = provider, wait_timeout, task
        description = for_lockstep(provider.description(wait_timeout), task)
        self.observation_space, self.action_space = spaces_of(description)
        self.metadata = dict(description.metadata)
        self.render_mode = description.render_mode
        self._start_afresh()

    @property
    def np_random(self) -> np.random.Generator:
        return super().np_random

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        """The env in the simulator gets a copy."""
        self._np_random, self._np_random_seed = generator, -1
        attributes.put(self._slots, "np_random", {0: generator})

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        start = checked_start(seed, options)
        super().reset(seed=start[0])
        observation, info = self._slots.reset({0: start})[0]
        # The original stays as it is, to be given again after a fault.
        return copy.deepcopy(observation), info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        batch = stack(self.action_space, [action], "the action")
        stepped, _ = self._slots.step(unstack(self.action_space, batch, 1, "the action"), [], restart=False)
        observation, reward, terminated, truncated, info = stepped[0]
        return copy.deepcopy(observation), reward, terminated, truncated, info

    def render(self) -> Any:
        return attributes.call(self._slots, [0], "render", (), {})[0]

    def has_wrapper_attr(self, name: str) -> bool:
        return hasattr(self, name) or attributes.has(self._slots, [0], name)

    def get_wrapper_attr(self, name: str) -> Any:
        """This object's attribute, or else that of the env in the simulator."""
        return getattr(self, name) if hasattr(self, name) else attributes.get(self._slots, [0], name)[0]

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        if not (force or self.has_wrapper_attr(name)):
            return False
        if hasattr(self, name):
            setattr(self, name, value)
        else:
            attributes.put(self._slots, name, {0: value})
        return True

    def close(self) -> None:
        """Gives the simulator back. A later reset takes another."""
        self._slots.close()

    def __getstate__(self) -> tuple[dict[str, Any], Changes]:
        own = {name: value for name, value in vars(self).items() if name not in ("_slots", "_history")}
        return own, self._slots.changes(0)

    def __setstate__(self, state: tuple[dict[str, Any], Changes]) -> None:
        vars(self).update(state[0])
        self._start_afresh()
        self._slots.inherit(0, state[1])

    def _start_afresh(self) -> None:
        self._history = FaultHistory()
        description = for_lockstep(self._provider.description(self._wait_timeout), self._task)
        self._slots = Slots(self._provider, description, 1, self._wait_timeout, self._history)
        self._provider.users.add(self)
