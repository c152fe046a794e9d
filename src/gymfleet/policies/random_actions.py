"""The policy `random`."""

import copy
from collections.abc import Sequence
from typing import Any

from gymfleet.episodes.recording import Recording
from gymfleet.policies.interface import ONE_CALL, Effort, LoadedPolicy
from gymfleet.wire.agents import allowed_action
from gymfleet.wire.spaces import Space

_MOST_SLOTS = 1024


class RandomActions(LoadedPolicy):
    """Each episode's actions follow from its seed. If `masked`, they keep to its action masks."""

    def __init__(self, action_space: Space, masked: bool, chunk: int | None) -> None:
        self._action_space, self._masked = action_space, masked
        # A mask holds for one step.
        self._steps = range(1 if masked else chunk or 1)
        self._by_slot: dict[int, Space] = {}

    def choose(self, episodes: Sequence[Recording]) -> Effort:
        # Each episode that calls in has a slot of its own.
        if len(self._by_slot) > _MOST_SLOTS and not episodes[0].agent:
            self._by_slot.clear()
        for episode in episodes:
            if episode.is_new or episode.slot not in self._by_slot:
                if episode.slot not in self._by_slot:
                    self._by_slot[episode.slot] = copy.deepcopy(self._action_space)
                self._by_slot[episode.slot].seed(int(episode.rng.integers(2**63)))
            episode.planned = [(self._sample(episode), {}, None) for _ in self._steps]
        return ONE_CALL

    def _sample(self, episode: Recording) -> Any:
        space = self._by_slot[episode.slot]
        if self._masked:
            return allowed_action(space, episode.observations[-1], episode.infos[-1])
        return space.sample()
