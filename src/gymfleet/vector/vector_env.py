"""`fleet.vector_env`"""

import contextlib
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from gymnasium.error import ClosedEnvironmentError, ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from gymfleet.episodes.batches import stack, unstack
from gymfleet.leasing.arguments import whole_number
from gymfleet.leasing.fault_history import FaultHistory, HasFaultHistory, OnFault
from gymfleet.leasing.provider import SimulatorProvider
from gymfleet.leasing.tasks import for_lockstep, require_autoreset_mode, spaces_of
from gymfleet.vector import attributes
from gymfleet.vector.infos import batch_alike, make_room
from gymfleet.vector.slots import Row, Slots, Start, Truncation, checked_start

_NO_OUTCOME = [0.0, False, False]


class FleetVectorEnv(VectorEnv[Any, Any, Any], HasFaultHistory):
    """Steps as Gymnasium's SyncVectorEnv does, and holds its simulators until it is closed."""

    closed = True  # until __init__ has succeeded

    def __init__(
        self,
        provider: SimulatorProvider,
        num_envs: int,
        autoreset_mode: AutoresetMode | str,
        wait_timeout: float | None,
        on_fault: OnFault | None = None,
        task: str | None = None,
    ) -> None:
        self.num_envs = whole_number("num_envs", num_envs, 1)
        self.autoreset_mode = _mode(autoreset_mode)
        description = for_lockstep(provider.description(wait_timeout), task)
        require_autoreset_mode(description, self.autoreset_mode)
        self.single_observation_space, self.single_action_space = spaces_of(description)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.metadata = description.metadata | {"autoreset_mode": self.autoreset_mode}
        self.render_mode = description.render_mode
        self._history = FaultHistory(on_fault)
        self._slots = Slots(provider, description, self.num_envs, wait_timeout, self._history)
        self._all = range(self.num_envs)
        self._ended: list[int] = []
        # False while a call is under way: if that is interrupted, some envs have moved and some have not.
        self._in_step = False
        self._slots.prepare(self._all)
        self.closed = False
        provider.users.add(self)

    @property
    def slots(self) -> Slots:
        if self.closed:
            raise ClosedEnvironmentError("this vector env is closed")
        return self._slots

    @property  # type: ignore[misc]
    def np_random(self) -> Any:
        return self.get_attr("np_random")

    @property
    def np_random_seed(self) -> Any:
        return self.get_attr("np_random_seed")

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Resets the envs. One seed becomes consecutive ones, and `options` may hold a `reset_mask`."""
        options = checked_start(None, options)[1]
        which = self._masked(options.pop("reset_mask")) if options and "reset_mask" in options else self._all
        seeds = self._seeds(seed)
        rows = self.reset_each({slot: (seeds[slot], options) for slot in which})
        infos: dict[str, Any] = {}
        for slot in which:
            self._add_info(infos, rows[slot][1], slot)
        return self.batched_observations(), infos

    def reset_each(self, starts: dict[int, Start]) -> dict[int, Row]:
        """Resets these envs, and returns each one's own result, for adapters."""
        if len(starts) < self.num_envs and not self._in_step:
            raise ResetNeeded("reset all envs before resetting only some")
        self.slots.prepare(starts)
        self._in_step = False
        rows = self._slots.reset(starts)
        self._ended = [slot for slot in self._ended if slot not in starts]
        self._in_step = True
        return rows

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Steps the envs. A fault truncates those of its simulator, with `fault` in their info."""
        rows, restarts = self.step_each(actions)
        # An env that was only reset has no reward, and has not ended.
        outcomes = [rows[slot][1:-1] or _NO_OUTCOME for slot in self._all]
        rewards, terminations, truncations = map(np.array, zip(*outcomes, strict=True), (float, bool, bool))
        return self.batched_observations(), rewards, terminations, truncations, self._infos(rows, restarts)

    def step_each(self, actions: Any) -> tuple[dict[int, Row], dict[int, Row]]:
        """Steps for adapters. Returns each env's own result, and those of the resets in the same step."""
        slots = self.slots
        if not self._in_step:
            raise ResetNeeded("call reset() before step(), and again after a call that was interrupted")
        if self._ended and self.autoreset_mode is AutoresetMode.DISABLED:
            raise ResetNeeded(
                f"the episodes of the envs {self._ended} have ended; reset them with a reset_mask"
            )
        each = unstack(self.single_action_space, actions, self.num_envs, "the action batch")
        if self._ended:
            slots.prepare(self._ended)
        self._in_step = False
        restart = self.autoreset_mode is AutoresetMode.SAME_STEP
        stepped, begun = slots.step(each, self._ended, restart)
        if not restart:
            self._ended = sorted([slot for slot, row in stepped.items() if row[2] or row[3]])
        self._in_step = True
        return (stepped, begun) if restart else (stepped | begun, {})

    def batched_observations(self) -> Any:
        return stack(self.single_observation_space, self._slots.observations(), "the observation", cast=True)

    def render(self) -> tuple[Any, ...]:
        return self.call("render")

    def call(self, name: str, /, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Calls a method, or reads an attribute, of each env in its simulator."""
        return tuple(attributes.call(self.slots, self._all, name, args, kwargs))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        return self.call(name)

    def set_attr(self, name: str, values: Any) -> None:
        """A list or a tuple has a value for each env. Anything else is for all."""
        if not isinstance(values, list | tuple):
            values = [values] * self.num_envs
        if len(values) != self.num_envs:
            raise ValueError(f"{len(values)} values were given for {self.num_envs} envs")
        attributes.put(self.slots, name, dict(enumerate(values)))

    def close_extras(self, **_: Any) -> None:
        self._slots.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a vector env holds simulators, and cannot be copied; copy the fleet or a fleet.env()"
        )

    def _add_info(self, vector_infos: dict[str, Any], env_info: dict[str, Any], env_num: int) -> Any:
        for key, value in env_info.items():
            if key != "final_obs":
                make_room(vector_infos, key, value, self.num_envs)
        return super()._add_info(vector_infos, env_info, env_num)

    def _infos(self, rows: dict[int, Row], restarts: dict[int, Row]) -> dict[str, Any]:
        each = [rows[slot][-1] for slot in self._all]
        infos: dict[str, Any] = {}
        for slot in sorted(restarts):
            row = rows[slot]
            self._add_info(infos, {"final_obs": row[0], "final_info": row[-1]}, slot)
            each[slot] = restarts[slot][1] | (_why(row[-1]) if isinstance(row, Truncation) else {})
        if not any(each):
            return infos
        if (batch := batch_alike(each)) is not None:
            return infos | batch
        for slot, info in enumerate(each):
            self._add_info(infos, info, slot)
        return infos

    def _seeds(self, seed: Any) -> list[int | None]:
        if isinstance(seed, list | tuple) or np.ndim(seed) == 1:
            if len(seed) != self.num_envs:
                raise ValueError(f"{len(seed)} seeds were given for {self.num_envs} envs")
            return [checked_start(each, None)[0] for each in seed]
        first = checked_start(seed, None)[0]
        return [None if first is None else first + slot for slot in self._all]

    def _masked(self, mask: Any) -> list[int]:
        if not (isinstance(mask, np.ndarray) and mask.dtype == np.bool_):
            raise TypeError(f"reset_mask must be a numpy array of bool, not {mask!r:.60}")
        if mask.shape != (self.num_envs,) or not mask.any():
            raise ValueError(
                f"reset_mask must have shape ({self.num_envs},) and hold a True, not {mask!r:.60}"
            )
        return [int(slot) for slot in np.flatnonzero(mask)]


def _why(truncation: dict[str, Any]) -> dict[str, Any]:
    """A truncation's info without its task, since the next episode's info names its own."""
    return {key: value for key, value in truncation.items() if key != "task"}


def _mode(given: AutoresetMode | str) -> AutoresetMode:
    with contextlib.suppress(ValueError):
        return AutoresetMode(given)
    choices = ", ".join(repr(mode.value) for mode in AutoresetMode)
    raise ValueError(f"autoreset_mode must be an AutoresetMode or one of {choices}, not {given!r:.60}")
