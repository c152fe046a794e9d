"""An episode while it runs."""

import functools
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gymfleet.client.batches import stack
from gymfleet.client.episode import Episode
from gymfleet.wire.spaces import Space


@dataclass
class Recording:
    index: int
    seed: int
    slot: int
    observations: list[Any] = field(default_factory=list)
    actions: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    infos: list[dict[Any, Any]] = field(default_factory=list)

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        # The env's own generator is seeded with `seed` alone; the second word sets this one apart.
        return np.random.default_rng([self.seed, 1])

    def finish(
        self, observation_space: Space, action_space: Space, terminated: bool, truncated: bool
    ) -> Episode:
        return Episode(
            self.index,
            self.seed,
            stack(observation_space, self.observations, "the observation"),
            stack(action_space, self.actions, "the action"),
            np.array(self.rewards, np.float64),
            terminated,
            truncated,
            self.infos,
        )
