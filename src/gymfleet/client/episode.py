"""What a sampler delivers."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Episode:
    """One whole episode of `len(episode)` steps.

    `observations` and `infos` begin with the reset's, so they hold one more. Arrays are stacked along a first
    axis, inside the dicts and tuples of their space, with the dtypes that the env and the policy gave them.
    """

    index: int
    seed: int
    observations: Any = field(repr=False)
    actions: Any = field(repr=False)
    rewards: NDArray[np.float64] = field(repr=False)
    terminated: bool
    truncated: bool
    infos: list[dict[Any, Any]] = field(repr=False)

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def total_reward(self) -> float:
        return float(self.rewards.sum())

    @property
    def success(self) -> bool | None:
        """`info["is_success"]` at the last step, or else `info["success"]` at any, or else None."""
        if (last := self.infos[-1].get("is_success")) is not None:
            return bool(np.all(last))
        flags = [info["success"] for info in self.infos[1:] if info.get("success") is not None]
        return any(np.all(flag) for flag in flags) if flags else None


@dataclass(frozen=True)
class Fault:
    """Something that interrupted episodes. They ran again from their seeds."""

    kind: Literal["crash", "exception", "lost"]
    message: str
    episodes: tuple[int, ...]
    details: str = ""
